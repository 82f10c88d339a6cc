"""A run's result, as a caller gets it."""

import shlex
from datetime import datetime

import msgspec
from msgspec import Struct

from gateway.calls import paging
from gateway.calls.call import Call
from shared.base.clock import to_datetime
from shared.base.limits import PAGE_BYTES
from shared.base.money import usd
from shared.installation.invocation import solar
from shared.store import Tx
from shared.tasks import funding
from shared.tasks.endings import BranchChanges, CheckEnding, CostBasis, ModelUsage, Outcome, Verdict, Writes
from shared.tasks.inbox import Attended
from shared.tasks.model import Attention, Task
from shared.tasks.runs import runs
from shared.tasks.runs.runs import Run
from shared.tasks.states import Status


class RefusedHost(Struct):
    host: str
    # This runs the task on, with all its refused hosts allowed.
    command: str


class RunResult(Struct, kw_only=True):
    """One run's answer, a page at a time."""

    text: str
    next_cursor: str | None
    outcome: Outcome
    # The fallback that had this run, if the task's own provider did not.
    fallback: str | None
    # What Solar itself found of a worktree's work, or that the agent has a question.
    verdict: Verdict | None
    verdict_notes: list[str]
    check: CheckEnding | None
    question: str | None
    # For a task with rivals, the one whose work is best.
    recommended_task_id: str | None
    cost_usd: float | None
    cost_basis: CostBasis | None
    # The cost of all the task's runs so far, including the runs of its reviewers.
    task_cost_usd: float | None
    budget_usd: float | None
    attempt: int
    # A recurring task's earlier results that had not been read or landed when this one came.
    earlier_attempts: list[int]
    started_at: datetime
    ended_at: datetime
    exit_code: int | None
    error_code: str | None
    error: str | None
    truncated: bool
    usage: list[ModelUsage]
    denied_tool_calls: list[str]
    refused_hosts: list[RefusedHost]
    # Why a sandboxed run was not sealed, if it was not.
    not_sealed: str | None
    worktree: BranchChanges | None
    writes: Writes | None


def result_of(
    tx: Tx, task: Task, call: Call, attempt: int | None = None, cursor: str | None = None
) -> RunResult | None:
    """Return a page of a run's result, or None if the run has not ended. The default is the task's current result."""
    start = 0
    if cursor is not None:
        attempt, start = paging.decode_cursor(cursor, tuple[int, int])
    run = runs.of_task(tx, task, attempt) if attempt else runs.current(tx, task)
    if run is None or run.outcome is None or run.ended_at is None:
        return None
    if task.attention is Attention.UNREAD and run.attempt == task.result_attempt:
        call.attended.append(Attended.of(task, Attention.UNREAD))
    report = run.known_report
    chunks = runs.result_chunks(tx, run, start, paging.CHUNKS_PER_PAGE + 1)
    findings = msgspec.json.encode((report.verdict_notes, report.check, report.question))
    page, next_cursor = paging.text_page(chunks, run.attempt, PAGE_BYTES - len(findings))
    return RunResult(
        text=page,
        next_cursor=next_cursor,
        outcome=run.outcome,
        fallback=report.fallback,
        verdict=report.verdict,
        verdict_notes=report.verdict_notes,
        check=report.check,
        question=report.question,
        recommended_task_id=report.recommended_task_id,
        cost_usd=usd(report.cost_nanodollars),
        cost_basis=report.cost_basis,
        task_cost_usd=usd(funding.cost_with_reviewers(tx, task)) if task.cap_nanodollars else None,
        budget_usd=usd(report.cap_nanodollars),
        attempt=run.attempt,
        earlier_attempts=[earlier.attempt for earlier in runs.passed_over(tx, run)],
        started_at=to_datetime(run.started_at),
        ended_at=to_datetime(run.ended_at),
        exit_code=report.exit_code,
        error_code=report.error_code,
        error=report.error,
        truncated=report.truncated,
        usage=report.usage,
        denied_tool_calls=report.denied_tool_calls,
        refused_hosts=_refused_hosts(task, run, report.refused_hosts),
        not_sealed=report.not_sealed,
        worktree=report.worktree,
        writes=report.writes,
    )


def _refused_hosts(task: Task, run: Run, refused: list[str]) -> list[RefusedHost]:
    if not refused:
        return []
    allowed = task.known_spec.allowed_hosts(sandboxed=task.sandboxed)
    option = shlex.join(["--hosts", ",".join([*allowed, *refused])])
    task_id = task.id[:8]
    if task.status is Status.QUEUED and not task.needs_answer:
        command = f"{solar()} task update {task_id} {option} && {solar()} task approve {task_id}"
    elif run.conversation_id is not None:
        command = (
            f"{solar()} task create 'Go on. More hosts are allowed now.' --continues-task-id {task_id} {option} --queue"
        )
    else:
        steps = (f"return-to-draft {task_id}", f"update {task_id} {option}", f"approve {task_id}")
        command = " && ".join(f"{solar()} task {step}" for step in steps)
    return [RefusedHost(host, command) for host in refused]
