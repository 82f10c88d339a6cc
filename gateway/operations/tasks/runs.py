"""The operator's reads of a task's runs: the list of them, and a run's log from its end backwards."""

import codecs
import os
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Self

from msgspec import Struct

from gateway.calls import paging
from gateway.calls.arguments import Arguments
from gateway.calls.call import Call
from gateway.operations import declare
from gateway.operations.fields import Cursor, Id, PageLimit, between
from shared.base.clock import to_datetime
from shared.base.errors import Code
from shared.base.limits import KIB
from shared.base.money import usd
from shared.landing.work import StoredWork
from shared.processes import locks
from shared.store import Filter, Store, Tx
from shared.tasks import funding, rows
from shared.tasks.endings import Outcome, Verdict
from shared.tasks.model import Task
from shared.tasks.runs import metering, runs

_EXCERPT_CHARS = 120
_TAIL_BYTES = 64 * KIB


class ListRuns(Arguments, frozen=True, kw_only=True):
    task_id: Id
    limit: PageLimit = 10
    cursor: Cursor | None = None


class RunSummary(Struct):
    attempt: int
    trace_id: str
    started_at: datetime
    ended_at: datetime | None
    outcome: Outcome | None
    # While the run goes on, this is its cost so far.
    cost_usd: float | None
    # The beginning of the run's error, or else of its result.
    excerpt: str

    @classmethod
    def of(cls, tx: Tx, run: runs.Run) -> Self:
        report = run.known_report
        allowance = None if run.ended_at else metering.get_allowance(tx, run.id)
        cost = allowance.spent if allowance else report.cost_nanodollars
        text = report.error or "".join(chunk for _, chunk in runs.result_chunks(tx, run, 0, 1))
        return cls(
            attempt=run.attempt,
            trace_id=run.id,
            started_at=to_datetime(run.started_at),
            ended_at=to_datetime(run.ended_at),
            outcome=run.outcome,
            cost_usd=usd(cost),
            excerpt=text.strip()[:_EXCERPT_CHARS],
        )


class RunList(Struct):
    runs: list[RunSummary]
    next_cursor: str | None
    # The cost of all the task's runs, including the runs of its subtasks.
    cost_usd: float
    # Whether the task has a run that has not ended, although the process in charge of it has died.
    is_abandoned: bool
    # Whether its runs have left work to review: a branch, or changes that could not be committed.
    has_work: bool
    has_rivals: bool


@declare.read("task.runs", refusals=rows.FIND_REFUSALS, roles=declare.OPERATOR_ONLY)
def list_runs(tx: Tx, args: ListRuns, call: Call) -> RunList:
    """List a task's runs, newest first, each with how it ended and what it cost."""
    task = rows.find(tx, args.task_id, call.visibility)
    before = paging.decode_cursor(args.cursor, int) if args.cursor else None
    where = Filter().add("task_id = ?", task.id).add("attempt < ?", before)
    newest = runs.RUNS.all(tx, f"{where} ORDER BY attempt DESC LIMIT ?", *where.parameters, args.limit + 1)
    page, next_cursor = paging.page(newest, args.limit, lambda run: RunSummary.of(tx, run), lambda run: run.attempt)
    cost_usd = usd(funding.cost_with_reviewers(tx, task))
    return RunList(
        page, next_cursor, cost_usd, _is_abandoned(tx, task, call), _has_work(tx, task), bool(task.known_spec.rivals)
    )


def _has_work(tx: Tx, task: Task) -> bool:
    if not task.known_spec.worktree:
        return False
    work = StoredWork.of(tx, task)
    if work.changes is None:
        # A run that was lost in a crash may have left a branch, and no report.
        return work.run is not None and work.run.outcome is Outcome.UNKNOWN
    return work.branch is not None or work.report.verdict is Verdict.INCOMPLETE


def _is_abandoned(tx: Tx, task: Task, call: Call) -> bool:
    run = runs.of_task(tx, task)
    if run is None or run.ended_at is not None:
        return False
    if run.machine == tx.machine:
        return not locks.may_be_alive(call.home, run.owner)
    # Another machine's locks cannot be seen from here, but its worker's lease can.
    return run.lane is runs.RunMode.POOL and not call.has_worker(run.machine)


class ReadTail(Arguments, frozen=True, kw_only=True):
    task_id: Id
    attempt: Annotated[int, between(1, 1_000_000, "Which run.")]
    before: Annotated[int, between(1, 2**40, "Read up to this byte of the log, such as an earlier `start`.")] | None = (
        None
    )


def _find_run(tx: Tx, args: ReadTail, call: Call) -> tuple[Task, runs.Run]:
    task = rows.find(tx, args.task_id, call.visibility)
    run = runs.of_task(tx, task, args.attempt)
    assert run is not None
    return task, run


class RunTail(Struct):
    run: RunSummary
    text: str
    # The byte of the log at which the text begins. Unless it is 0, there is earlier output.
    start: int


@declare.async_read("task.tail", refusals=(*rows.FIND_REFUSALS, Code.RUN_NOT_FOUND), roles=declare.OPERATOR_ONLY)
async def tail_run(store: Store, args: ReadTail, call: Call) -> RunTail:
    """Read the end of what a run has written so far."""
    return await store.read(_read_tail, args, call)


def _read_tail(tx: Tx, args: ReadTail, call: Call) -> RunTail:
    _, run = _find_run(tx, args, call)
    if run.machine != tx.machine:
        return RunTail(RunSummary.of(tx, run), f"[The log is on {run.machine}, where the task ran.]", start=0)
    start = 0
    data = b""
    # There is no log if the run has written nothing, or if its log has been cleared away.
    with suppress(FileNotFoundError), call.home.run_log(run.id).open("rb") as log:
        size = log.seek(0, os.SEEK_END)
        end = min(size, args.before or size)
        start = log.seek(max(0, end - _TAIL_BYTES))
        data = log.read(end - start)
    # The first line is probably incomplete, so it is left to the page before, unless it is all that there is.
    _, _, whole_lines = data.partition(b"\n")
    if start and whole_lines:
        start += len(data) - len(whole_lines)
        data = whole_lines
    text, _ = codecs.utf_8_decode(data, "replace", False)
    return RunTail(RunSummary.of(tx, run), text, start)
