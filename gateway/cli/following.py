"""Following a task from a terminal: its consent, its log as that is written, and its ending."""

import os
import sys

import anyio

from gateway.calls.call import Request
from gateway.cli import consent, render, task_display
from gateway.cli.session import CliSession
from gateway.operations.approvals import ApprovalDecision, ApprovalDetail
from gateway.operations.tasks.reads import WaitResult
from gateway.operations.tasks.views import LogView, StatusView
from shared.base import limits
from shared.base.errors import Exit
from shared.installation.invocation import solar
from shared.tasks.states import UNDER_WAY, Status
from shared.tasks.summary import TaskState

_LOOK_SECONDS = 0.25


async def ask_for_consent(session: CliSession, task: TaskState) -> TaskState:
    """If the task waits for consent and there is a terminal, ask there. Return the task as that leaves it."""
    if not (task.awaiting_approval and sys.stdin.isatty()):
        return task
    form = await session.call("approval.show", ApprovalDetail, id=task.task_id)
    is_allowed = await consent.confirm(form.content, "Approve it?")
    if not is_allowed:
        session.exit_status = Exit.DENIED
    operation = "approval.grant" if is_allowed else "approval.deny"
    await session.call(operation, ApprovalDecision, id=form.id, digest=form.digest)
    return await session.call("task.get", StatusView, task_id=task.task_id, view="status")


async def until_steered(session: CliSession, task: TaskState) -> TaskState:
    """Wait until a run that a reply is stopping has ended, and the next one waits for consent or has begun."""
    version = task.row_version
    while task.row_version <= version + 1 and task.status in UNDER_WAY and task.worker_running:
        await anyio.sleep(_LOOK_SECONDS)
        request = Request(operation="task.get", arguments={"task_id": task.task_id, "view": "status"}, is_repeat=True)
        task = await session.send(request, StatusView)
    return task


async def print_log(session: CliSession, task_id: str, attempt: str | None = None, *, to_stderr: bool = False) -> None:
    """Print a run's log as it is written, with its cost whenever that grows. By default, go on with any next run."""
    cursor = None
    shown_cost = 0.0
    shown_attempt = None
    has_explained_wait = False
    is_repeat = False
    while True:
        arguments: dict[str, object] = {"task_id": task_id, "view": "log", "attempt": attempt, "cursor": cursor}
        request = Request(operation="task.get", arguments=arguments, is_repeat=is_repeat)
        page = await session.send(request, LogView)
        is_repeat = True
        if cursor is None and attempt is None:
            # While a task is queued, its latest log belongs to an earlier run.
            if page.status is Status.QUEUED and not (page.needs_answer and shown_attempt is None):
                has_result = shown_attempt is not None and page.next_run_at is not None
                if has_result or page.needs_answer or (page.awaiting_approval and to_stderr):
                    return
                if not has_explained_wait and not page.worker_running and not session.wants_json:
                    render.line(f"It waits for a worker. Start one with `{solar()} worker run`.", to_stderr=True)
                    has_explained_wait = True
                await anyio.sleep(_LOOK_SECONDS)
                continue
            if page.attempt == shown_attempt:
                return
            shown_attempt = page.attempt
            shown_cost = 0.0
        if page.text and to_stderr:
            render.write(page.text, to_stderr=True)
        elif page.text:
            session.show(task_display.show_view, page)
        cursor = page.next_cursor
        if cursor is None and attempt is not None:
            return
        if cursor is not None and not page.text:
            if (page.cost_usd or 0) > shown_cost and not session.wants_json:
                shown_cost = page.cost_usd or 0
                render.line(f"[{render.usd(shown_cost)} so far]", to_stderr=True)
            await anyio.sleep(_LOOK_SECONDS)


async def wait(session: CliSession, task_id: str, timeout_seconds: int | None = None) -> WaitResult:
    """Wait for a task's result, and set the exit status, which is 0 only if the task completed."""
    seconds_left = timeout_seconds or float("inf")
    after_attempt = None
    while True:
        seconds = min(seconds_left, limits.WAIT_SECONDS)
        waited = await session.call(
            "task.wait", WaitResult, task_id=task_id, timeout_seconds=seconds, after_attempt=after_attempt
        )
        seconds_left -= seconds
        if seconds_left <= 0 or waited.waited or waited.status not in UNDER_WAY or waited.awaiting_approval:
            break
        after_attempt = waited.after_attempt
    if waited.result is None or waited.result.error_code or waited.needs_answer:
        session.exit_status = session.exit_status or Exit.FAILED
    return waited


async def to_the_end(session: CliSession, task: TaskState) -> None:
    """Show a task's steps as they happen, and then how it ended."""
    if task.status in UNDER_WAY and not session.wants_json:
        render.line(f"Task {task.task_id[:8]}. Ctrl-C stops following it, and it goes on.", to_stderr=True)
        if not task.runs_on:
            await print_log(session, task.task_id, to_stderr=True)
    waited = await wait(session, task.task_id)
    if session.wants_json or waited.result is None:
        session.show(task_display.show_state, waited)
        return
    # The log has just shown the answer, on standard error.
    if task.runs_on or not os.path.samestat(os.fstat(1), os.fstat(2)):
        render.line(waited.result.text)
    task_display.show_changes(waited.result)
    task_display.show_ending(waited.result, waited)
