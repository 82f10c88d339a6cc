"""A run's result, as a caller gets it."""

from datetime import datetime

from msgspec import Struct

from gateway.calls import paging
from shared.base.clock import to_datetime
from shared.base.money import usd
from shared.store import Tx
from shared.tasks import funding
from shared.tasks.endings import BranchChanges, CostBasis, ModelUsage, Outcome, Writes
from shared.tasks.model import Task
from shared.tasks.runs import runs


class RunResult(Struct, kw_only=True):
    """One run's answer, a page at a time."""

    text: str
    next_cursor: str | None
    outcome: Outcome
    cost_usd: float | None
    cost_basis: CostBasis | None
    # The cost of all the task's runs so far, including the runs of its reviewers.
    task_cost_usd: float | None
    budget_usd: float | None
    attempt: int
    started_at: datetime
    ended_at: datetime
    exit_code: int | None
    error_code: str | None
    error: str | None
    truncated: bool
    usage: list[ModelUsage]
    denied_tool_calls: list[str]
    worktree: BranchChanges | None
    writes: Writes | None


def result_of(tx: Tx, task: Task, attempt: int | None = None, cursor: str | None = None) -> RunResult | None:
    """Return a page of a run's result, or None if the run has not ended. The default is the task's current result."""
    start = 0
    if cursor is not None:
        attempt, start = paging.decode_cursor(cursor, tuple[int, int])
    run = runs.of_task(tx, task, attempt) if attempt else runs.current(tx, task)
    if run is None or run.outcome is None or run.ended_at is None:
        return None
    chunks = runs.result_chunks(tx, run, start, paging.CHUNKS_PER_PAGE + 1)
    page, next_cursor = paging.text_page(chunks, run.attempt)
    report = run.known_report
    return RunResult(
        text=page,
        next_cursor=next_cursor,
        outcome=run.outcome,
        cost_usd=usd(report.cost_nanodollars),
        cost_basis=report.cost_basis,
        task_cost_usd=usd(funding.cost_with_reviewers(tx, task)) if task.cap_nanodollars else None,
        budget_usd=usd(report.cap_nanodollars),
        attempt=run.attempt,
        started_at=to_datetime(run.started_at),
        ended_at=to_datetime(run.ended_at),
        exit_code=report.exit_code,
        error_code=report.error_code,
        error=report.error,
        truncated=report.truncated,
        usage=report.usage,
        denied_tool_calls=report.denied_tool_calls,
        worktree=report.worktree,
        writes=report.writes,
    )
