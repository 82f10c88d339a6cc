"""The `solar task` commands for a task's work: diff, rivals, reply, land and discard."""

import sys
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import click

from gateway.cli import diff_display, fields, following, render, task_display, task_options
from gateway.cli.do import wait_option
from gateway.cli.options import SolarCommand
from gateway.cli.session import CliSession, CommandRefused, in_session
from gateway.operations.tasks.diff import DiffView, ReadDiff
from gateway.operations.tasks.landing import LandTask, TaskDiscarded, TaskLanded
from gateway.operations.tasks.replies import TaskReplied
from gateway.operations.tasks.rivals import Contest, RivalWork
from gateway.operations.tasks.runs import RunList, RunTail
from shared.installation.invocation import solar
from shared.landing.leftovers import KEPT_DAYS
from shared.landing.records import LandingMethod
from shared.tasks import log_lines
from shared.tasks.states import Status
from shared.tasks.summary import TaskState

T = TypeVar("T")

_LOG_LINES_SHOWN = 20
_LAST_STEPS = tuple(f"{log_lines.STEP}{name}" for name in ("landing:", "git push", "gh pr create"))
_LANDED_AS = {
    LandingMethod.FAST_FORWARD: "landed on {onto}, as {commit}.",
    LandingMethod.MERGE: "was merged into {onto}, as {commit}.",
    LandingMethod.SQUASH: "landed on {onto}, as the one commit {commit}.",
    LandingMethod.UNCOMMITTED: "landed in your checkout, as uncommitted changes.",
    LandingMethod.ALREADY_THERE: "was already on {onto}.",
    LandingMethod.PULL_REQUEST: "was pushed, and has a pull request into {onto}: {url}",
}

task_ids_argument = click.argument("task_ids", metavar="ID...", nargs=-1, required=True)


async def for_each_task(
    session: CliSession, task_ids: tuple[str, ...], act: Callable[[str], Awaitable[T]], show: Callable[[T], None]
) -> None:
    """Act on each task in turn, and stop at the first refusal.

    --json prints one envelope, that of the last task, whose data has the others' under `earlier`.
    """
    if len(task_ids) > 1:
        if click.get_current_context().params.get("operation_id"):
            raise click.UsageError("--operation-id is for one ID, since each is a call of its own.")
        # A mistyped id is reported before anything has been done.
        task_ids = tuple(dict.fromkeys([await _full_id(session, task_id) for task_id in task_ids]))
    results: list[T] = []
    for number, task_id in enumerate(task_ids):
        try:
            results.append(await act(task_id))
        except CommandRefused:
            if len(task_ids) > 1 and not session.wants_json:
                untouched = " ".join(other[:8] for other in task_ids[number + 1 :])
                rest = f" These were not tried: {untouched}." if untouched else ""
                render.line(f"It stopped at task {task_id[:8]}.{rest}", to_stderr=True)
            raise
        if not session.wants_json:
            show(results[-1])
    if session.wants_json:
        if len(results) > 1:
            session.add_to_data("earlier", results[:-1])
        session.show(show, results[-1])


async def _full_id(session: CliSession, task_id: str) -> str:
    try:
        return (await session.call("task.get", TaskState, task_id=task_id)).task_id
    except CommandRefused:
        if not session.wants_json:
            render.line(f"Nothing was done, because of the id {task_id}.", to_stderr=True)
        raise


@click.command(cls=SolarCommand, params=fields.options_for(ReadDiff, without=("task_id",)))
@click.argument("task_id", metavar="ID")
@in_session
async def diff(session: CliSession, /, **values: Any) -> None:
    """Show all that landing a task would bring, and point out the files that deserve a second look."""
    show_page = diff_display.show_stat if values["stat"] else diff_display.show_patches
    first_page = page = await session.call("task.diff", DiffView, **values)
    session.show(show_page, page)
    if session.wants_json:
        return
    while page.next_cursor is not None:
        page = await session.call("task.diff", DiffView, **values | {"cursor": page.next_cursor})
        show_page(page)
    diff_display.show_summary(first_page)


@click.command(cls=SolarCommand)
@click.argument("task_id", metavar="ID")
@in_session
async def rivals(session: CliSession, task_id: str) -> None:
    """Compare the rivals of a task, and show which one is recommended and why."""
    session.show(_show_rivals, await session.call("task.rivals", Contest, task_id=task_id))


def _show_rivals(contest: Contest) -> None:
    if not contest.rivals:
        render.line("Its rivals have not started.")
        return
    render.table(("id", "verdict", "size", "cost", "agent"), map(_rival_row, contest.rivals))
    if contest.reasons:
        render.line(f"\n{contest.reasons.strip()}")
    for rival in contest.rivals:
        if rival.is_recommended and rival.status is Status.COMPLETED:
            render.line(
                f"\nNext: {solar()} task diff {rival.task_id[:8]}, then {solar()} task land {rival.task_id[:8]}"
            )


def _rival_row(rival: RivalWork) -> tuple[str, ...]:
    size = rival.size.in_words() if rival.size else ""
    agent = f"{rival.agent} (recommended)" if rival.is_recommended else rival.agent
    return rival.task_id[:8], rival.verdict or rival.status, size, render.usd(rival.cost_usd), agent


@click.command(cls=SolarCommand, params=[fields.OPERATION_ID])
@click.argument("task_id", metavar="ID")
@click.argument("text")
@wait_option
@in_session
async def reply(session: CliSession, task_id: str, text: str, wait: bool, operation_id: str | None) -> None:
    """Answer a task's question, ask it for more, or steer its running agent. - as TEXT reads standard input.

    It goes on in the same conversation and on the same branch.
    """
    request = task_options.request("task.reply", {"task_id": task_id}, operation_id)
    request.arguments["text"] = task_options.read_text(text)
    replied = await session.send(request, TaskReplied)
    task: TaskState = replied
    if replied.status is Status.ACTIVE and (wait or (replied.needs_consent and sys.stdin.isatty())):
        task = await following.until_steered(session, task)
    task = await following.ask_for_consent(session, task)
    if wait:
        await following.to_the_end(session, task)
    else:
        session.show(task_display.show_state, task)


@click.command(
    cls=SolarCommand,
    params=[*fields.options_for(LandTask, without=("task_id", "expected_row_version")), fields.OPERATION_ID],
)
@task_ids_argument
@in_session
async def land(session: CliSession, /, task_ids: tuple[str, ...], operation_id: str | None, **values: Any) -> None:
    """Bring each task's work onto the branch that it came from, one after another.

    If that branch has moved, the check first runs again on the combined result. A conflict or a failure changes
    nothing. None of your uncommitted, untracked or ignored files is overwritten, and no hook runs.
    """
    if "" in values.values():
        raise click.UsageError(f"An option was given no value: {fields.EMPTY_VALUE_MESSAGE}")

    async def land_one(task_id: str) -> TaskLanded:
        try:
            request = task_options.request("task.land", values | {"task_id": task_id}, operation_id)
            return await session.send(request, TaskLanded)
        except CommandRefused as refused:
            error = refused.envelope.error
            if error and "task logs" in error.hint and not session.wants_json:
                await _show_end_of_log(session, task_id)
            raise

    await for_each_task(session, task_ids, land_one, _show_landed)


async def _show_end_of_log(session: CliSession, task_id: str) -> None:
    runs = await session.call("task.runs", RunList, task_id=task_id, limit=1)
    tail = await session.call("task.tail", RunTail, task_id=task_id, attempt=runs.runs[0].attempt)
    lines = tail.text.splitlines()[-_LOG_LINES_SHOWN:]
    last_step = max((number for number, line in enumerate(lines) if line.startswith(_LAST_STEPS)), default=0)
    render.line("\n".join(lines[last_step:]), to_stderr=True)


def _show_landed(landed: TaskLanded) -> None:
    commit = (landed.landed_commit or "")[:12]
    outcome = _LANDED_AS[landed.method].format(onto=landed.onto, commit=commit, url=landed.pull_request_url)
    lines = [f"Task {landed.task_id[:8]} {outcome}"]
    if landed.checked_again:
        lines.append("The check passed on the combined result.")
    if landed.also_landed:
        lines.append(f"With it landed: {' '.join(task_id[:8] for task_id in landed.also_landed)}.")
    render.line(" ".join([*lines, *landed.notes]))


@click.command(cls=SolarCommand, params=[fields.OPERATION_ID])
@task_ids_argument
@in_session
async def discard(session: CliSession, task_ids: tuple[str, ...], operation_id: str | None) -> None:
    """Archive each task, and drop its branch and its copy. Its tip stays under refs/solar/discarded/ for 30 days."""

    async def discard_one(task_id: str) -> TaskDiscarded:
        request = task_options.request("task.discard", {"task_id": task_id}, operation_id)
        return await session.send(request, TaskDiscarded)

    await for_each_task(session, task_ids, discard_one, _show_discarded)


def _show_discarded(discarded: TaskDiscarded) -> None:
    kept = f" For {KEPT_DAYS} days its commits are still under {discarded.kept_under}." if discarded.kept_under else ""
    render.line(" ".join([f"Task {discarded.task_id[:8]} is discarded.{kept}", *discarded.notes]))
