"""Runs: each attempt at a task is its own row, so its bookkeeping never changes the task's version."""

from enum import StrEnum
from typing import Any

import msgspec
from msgspec import Struct

from shared.base import ids
from shared.base.clock import Instant
from shared.base.errors import Code, Refusal
from shared.base.values import as_json
from shared.records.context import RuleContext
from shared.store import Filter, Record, Table, Tx
from shared.store.salvage import salvage
from shared.tasks import dependencies, funding, rows, task_audit
from shared.tasks.endings import Checkpoint, Ending, Outcome, RunReport
from shared.tasks.model import Task
from shared.tasks.runs import after_run, metering, result_upload, usage_limits
from shared.tasks.spec import Continuation, split_agent
from shared.tasks.states import Event

_MOST_PASSED_OVER = 100


class RunMode(StrEnum):
    POOL = "pool"
    # The run is the child of a `solar run` command, and takes no place in the pool.
    FOREGROUND = "foreground"


class Claim(Struct, frozen=True):
    """The right to carry out one run. Every write about the run must present it."""

    run_id: str
    token: str
    # The fallback that carries the run out, if the task's own provider does not.
    fallback: str | None = None


class Run(Record, frozen=True):
    id: str
    task_id: str
    attempt: int
    workspace: str
    lane: RunMode
    machine: str
    owner: str
    claim_token: str
    started_at: Instant
    pid: int | None = None
    process_start_time: str | None = None
    conversation_id: str | None = None
    progress: str | None = None
    ended_at: Instant | None = None
    outcome: Outcome | None = None
    report_json: str | None = None
    # Another machine gave the run up as lost, and its own machine has yet to check that none of its processes remain.
    left_behind: bool = False

    @property
    def claim(self) -> Claim:
        return Claim(self.id, self.claim_token, self.fallback)

    @property
    def fallback(self) -> str | None:
        return self.known_report.fallback

    @property
    def report(self) -> RunReport:
        return msgspec.json.decode(self.report_json or "{}", type=RunReport)

    @property
    def known_report(self) -> RunReport:
        """The report, or a note that it cannot be read. Use it to show a run, never to build on the run's work."""
        try:
            return self.report
        except msgspec.DecodeError:
            error = "The report of this run is damaged, or only a newer version of Solar can read it."
            return RunReport(error_code="report_unreadable", error=error)


def _salvage_run(row: tuple[Any, ...]) -> Run:
    values, _ = salvage(Run, row, {"lane": RunMode.POOL, "outcome": Outcome.UNKNOWN, "report_json": "unreadable"})
    return Run(**values)


RUNS = Table("runs", Run, salvage=_salvage_run)


def begin(
    tx: Tx,
    task: Task,
    mode: RunMode,
    owner: str,
    grant: funding.Grant | None,
    context: RuleContext,
    fallback: str | None = None,
) -> tuple[Task, Claim]:
    """Make a task active, open a run for it, and hold the run's grant."""
    occurrence = task.pending_occurrence or task.last_occurrence_at
    runs_on = task.spec.destination(task.machine)
    task = rows.move(tx, task, Event.CLAIMED, context, last_occurrence_at=occurrence, runs_on=runs_on)
    attempt = tx.value("SELECT COALESCE(MAX(attempt), 0) + 1 FROM runs WHERE task_id = ?", task.id)
    run = Run(
        id=context.trace_id,
        task_id=task.id,
        attempt=attempt,
        workspace=task.workspace,
        lane=mode,
        machine=tx.machine,
        owner=owner,
        claim_token=ids.random_id(),
        started_at=context.now,
        report_json=as_json(RunReport(fallback=fallback)) if fallback else None,
    )
    RUNS.insert(tx, run)
    if grant is not None:
        funding.hold_grant(tx, task.as_run_by(fallback), run.id, attempt, grant, context.now)
    return task, run.claim


def claimed_task(tx: Tx, claim: Claim) -> Task:
    return rows.get(tx, require_held(tx, claim).task_id)


def attach(
    tx: Tx, claim: Claim, pid: int, start_time: str | None, now: Instant, *, replaces: int | None = None
) -> Task:
    """Record the run's process, and return its task. The process may be released only once this has committed.

    `replaces` is the process that the run had before, if this one is its agent's second turn or its check.
    """
    run = require_held(tx, claim)
    if run.pid not in (replaces, pid):
        raise Refusal(Code.CLAIM_LOST)
    RUNS.update(tx, run, pid=pid, process_start_time=start_time)
    return rows.get(tx, run.task_id)


def record_progress(tx: Tx, claim: Claim, checkpoint: Checkpoint, now: Instant) -> None:
    RUNS.update(tx, require_held(tx, claim), **msgspec.structs.asdict(checkpoint))


def finish(tx: Tx, claim: Claim, ending: Ending, now: Instant) -> None:
    """End a run and move its task. If the run was already given up as lost, only add what is now known about it."""
    if tx.machine and RUNS.first(tx, "WHERE id = ?", claim.run_id) is None:
        return  # Another machine found that the run had not begun, and handed it back.
    run = _run_for_claim(tx, claim)
    ending = msgspec.structs.replace(ending, report=msgspec.structs.replace(ending.report, fallback=run.fallback))
    checkpoint_columns = msgspec.structs.asdict(ending.checkpoint) if ending.checkpoint else {}
    result_upload.store_rest(tx, run.id, ending.result)
    if run.ended_at is not None:
        if ending.outcome is not Outcome.UNKNOWN or (run.left_behind and ending.calls is not None):
            # The error that was recorded when the run was given up stays.
            recorded = run.known_report
            report = msgspec.structs.replace(ending.report, error_code=recorded.error_code, error=recorded.error)
            report = metering.settle(tx, run.id, ending.calls, report, now)
            RUNS.update(tx, run, report_json=as_json(report), **checkpoint_columns)
        RUNS.update(tx, run, left_behind=False)
        return
    if run.pid is None and run.lane is RunMode.POOL and ending.report.error_code == str(Code.RESTART_REQUIRED):
        hand_back(tx, claim, "Solar was upgraded before this run had begun.", {}, now)
        return
    calls = ending.calls
    if calls is None and not run.pid:
        # No agent is released before its pid is recorded, so a run without a pid has used nothing.
        calls = []
    report = metering.settle(tx, run.id, calls, ending.report, now)
    task = rows.get(tx, run.task_id)
    earlier = current(tx, task) if task.attention and task.known_spec.recurrence else None
    if earlier is not None:
        first = earlier.known_report.first_passed_over or earlier.attempt
        report = msgspec.structs.replace(report, first_passed_over=first)
    RUNS.update(tx, run, ended_at=now, outcome=ending.outcome, report_json=as_json(report), **checkpoint_columns)
    context = RuleContext.by_worker(now, run.id)
    if ending.outcome is Outcome.COMPLETED:
        usage_limits.lift_after_success(tx, run.fallback or task.known_spec.provider, run.started_at)
    settled = msgspec.structs.replace(ending, report=report)
    overall = _overall_report(tx, task, report)
    task = after_run.settle(tx, task, run.attempt, settled, overall, context, unattended=run.lane is RunMode.POOL)
    task_audit.record(tx, task, "run.end", "claim_held", ending.outcome, context)


def _overall_report(tx: Tx, task: Task, report: RunReport) -> RunReport:
    """Return the report with the cost of the whole task or occurrence, and with the work of a recommended rival."""
    if task.cap_nanodollars is None:
        return report
    if task.known_spec.recurrence:
        of_occurrence = RUNS.all(tx, "WHERE task_id = ? AND attempt > ?", task.id, last_occurrence_attempt(tx, task))
        cost = sum(run.known_report.cost_nanodollars or 0 for run in of_occurrence)
    else:
        cost = funding.cost_with_reviewers(tx, task)
    best = current(tx, rows.get(tx, report.recommended_task_id)) if report.recommended_task_id else None
    work = best.known_report if best else report
    return msgspec.structs.replace(report, cost_nanodollars=cost, verdict=work.verdict, worktree=work.worktree)


def hand_back(tx: Tx, claim: Claim, note: str, changes: dict[str, object], now: Instant) -> None:
    """Give up a claim whose run has not begun. The task goes back in line, and the attempt does not count."""
    run = require_held(tx, claim)
    tx.execute("DELETE FROM runs WHERE id = ?", run.id)
    metering.cancel_hold(tx, run.id)
    context = RuleContext.by_worker(now, run.id)
    task = rows.get(tx, run.task_id)
    if task.is_steered:
        # The changes were worked out before the reply came, and would undo it. The next run finds them again.
        changes = {}
    if task.cancel_requested_at is None:
        task = rows.move(tx, task, Event.HANDED_BACK, context, note=note, **changes)
        if "digest" in changes:
            dependencies.propagate_edit(tx, task, context)
    else:
        task = rows.move(tx, task, Event.CANCELLED, context)
    task_audit.record(tx, task, "run.end", "claim_held", "handed_back", context)


def open_runs(tx: Tx, machine: str | None = None) -> list[Run]:
    """Return the runs that have not ended on a machine, which by default is this one."""
    return RUNS.all(tx, "WHERE ended_at IS NULL AND machine = ?", machine or tx.machine)


def of_task(tx: Tx, task: Task, attempt: int | None = None) -> Run | None:
    """Return the given attempt at a task, or by default its latest run, if it has any."""
    where = Filter().add("task_id = ?", task.id).add("attempt = ?", attempt)
    run = RUNS.first(tx, f"{where} ORDER BY attempt DESC", *where.parameters)
    if run is None and attempt is not None:
        raise Refusal(Code.RUN_NOT_FOUND)
    return run


def current(tx: Tx, task: Task) -> Run | None:
    """Return the run whose result is the task's. After an edit or a requeue there is none, until another run ends."""
    return None if task.result_attempt is None else of_task(tx, task, task.result_attempt)


def last_occurrence_attempt(tx: Tx, task: Task) -> int:
    """Return the attempt that ended the latest occurrence, or 0. A skipped one may not have become the result."""
    attempt = task.result_attempt or 0
    if not (attempt and task.known_spec.recurrence):
        return attempt
    skipped = "SELECT MAX(attempt) FROM runs WHERE task_id = ? AND attempt > ? AND outcome = ?"
    return tx.value(skipped, task.id, attempt, Outcome.SKIPPED) or attempt


def passed_over(tx: Tx, run: Run) -> list[Run]:
    """Return the latest completed occurrences that were unread or unlanded when this one ended, oldest first."""
    first = run.known_report.first_passed_over
    if first is None:
        return []
    clauses = "WHERE task_id = ? AND attempt >= ? AND attempt < ? AND outcome = ? ORDER BY attempt DESC LIMIT ?"
    return RUNS.all(tx, clauses, run.task_id, first, run.attempt, Outcome.COMPLETED, _MOST_PASSED_OVER)[::-1]


def continued_run(tx: Tx, continues: Continuation) -> Run | None:
    """Return the run that a follow-up task continues."""
    return of_task(tx, rows.get(tx, continues.task_id), continues.attempt)


def last_conversation(tx: Tx, task_id: str, *, first_attempt: int = 1) -> Run | None:
    """Return the task's latest run that has ended and that had begun a conversation with its agent."""
    clauses = "WHERE task_id = ? AND attempt >= ? AND conversation_id IS NOT NULL AND ended_at IS NOT NULL"
    return RUNS.first(tx, f"{clauses} ORDER BY attempt DESC", task_id, first_attempt)


def interrupted(tx: Tx, task: Task) -> list[Run]:
    """Return the runs of an active task's current occurrence that ended at a usage limit, oldest first."""
    clauses = "WHERE task_id = ? AND ended_at IS NOT NULL ORDER BY attempt DESC LIMIT ?"
    return RUNS.all(tx, clauses, task.id, task.deferrals)[::-1]


def conversation_to_continue(tx: Tx, task: Task) -> Run | None:
    """Return the run with the conversation that a reply or a follow-up goes on from, if there is one."""
    spec = task.spec
    own = last_conversation(tx, task.id) if spec.replies else None
    if own is None and spec.continues:
        return continued_run(tx, spec.continues)
    return own


def provider_of(tx: Tx, run: Run) -> str:
    if run.fallback:
        return split_agent(run.fallback)[0]
    return rows.get(tx, run.task_id).known_spec.provider


def result(tx: Tx, run: Run) -> str:
    chunks = tx.rows("SELECT text FROM result_chunks WHERE run_id = ? ORDER BY position", run.id)
    return "".join(chunk for (chunk,) in chunks)


def result_chunks(tx: Tx, run: Run, start: int, limit: int) -> list[tuple[int, str]]:
    return tx.rows(
        "SELECT position, text FROM result_chunks WHERE run_id = ? AND position >= ? ORDER BY position LIMIT ?",
        run.id,
        start,
        limit,
    )


def _run_for_claim(tx: Tx, claim: Claim) -> Run:
    run = RUNS.first(tx, "WHERE id = ? AND claim_token = ?", claim.run_id, claim.token)
    if run is None:
        raise Refusal(Code.CLAIM_LOST)
    return run


def require_held(tx: Tx, claim: Claim) -> Run:
    """Return the run of a claim that is still held. Refuse if the run has ended or was handed back."""
    run = _run_for_claim(tx, claim)
    if run.ended_at is not None:
        raise Refusal(Code.CLAIM_LOST)
    return run
