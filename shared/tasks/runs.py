"""Runs: each attempt at a task is its own row, so its bookkeeping never changes the task's version."""

from enum import StrEnum

import msgspec
from msgspec import Struct

from shared import audit, ids, text
from shared.act import Act
from shared.clock import Instant
from shared.errors import Code, Refusal
from shared.store import Filter, Record, Table, Tx
from shared.tasks import rows
from shared.tasks.model import Task
from shared.tasks.states import Event


class Lane(StrEnum):
    POOL = "pool"
    # The child of a `solar run` command. It takes no place in the pool.
    FOREGROUND = "foreground"


class Outcome(StrEnum):
    COMPLETED = "completed"
    FAILED = "failed"
    TIMEOUT = "timeout"
    CANCELLED = "cancelled"
    # Interrupted, with nobody to say how far it got.
    UNKNOWN = "unknown"


class Usage(Struct, frozen=True):
    """Tokens of one model, each counted in exactly one bucket."""

    model: str | None
    input_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    output_tokens: int


class Changes(Struct, frozen=True):
    """What a run left on its worktree's branch."""

    branch: str
    path: str
    base: str
    commit: str
    diff_summary: str


class Report(Struct, omit_defaults=True):
    """What is known about a run that has ended, beside its result."""

    exit_code: int | None = None
    error_code: str | None = None
    error: str | None = None
    truncated: bool = False
    # As the agent's CLI reckons it, at list price.
    cost_nanodollars: int | None = None
    usage: list[Usage] = []
    denied_tool_calls: list[str] = []
    worktree: Changes | None = None


class Checkpoint(Struct, frozen=True):
    """How far a run got. It is evidence, and no authority to run again."""

    conversation_id: str | None = None
    progress: str | None = None


class Ending(Struct, frozen=True):
    outcome: Outcome
    report: Report
    result: str = ""
    checkpoint: Checkpoint | None = None


class Claim(Struct, frozen=True):
    """The right to carry out one run. Every write about the run must present it."""

    run_id: str
    token: str


class Run(Record, frozen=True):
    id: str
    task_id: str
    attempt: int
    workspace: str
    lane: Lane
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

    @property
    def claim(self) -> Claim:
        return Claim(self.id, self.claim_token)

    @property
    def report(self) -> Report:
        return msgspec.json.decode(self.report_json or "{}", type=Report)


RUNS = Table("runs", Run)

_EVENT_AFTER = {Outcome.COMPLETED: Event.COMPLETED, Outcome.CANCELLED: Event.CANCELLED}


def begin(tx: Tx, task: Task, lane: Lane, owner: str, act: Act) -> tuple[Task, Claim]:
    task = rows.move(tx, task, Event.CLAIMED, act)
    attempt = tx.value("SELECT COUNT(*) + 1 FROM runs WHERE task_id = ?", task.id)
    run = Run(act.trace_id, task.id, attempt, task.workspace, lane, owner, ids.random_id(), act.now)
    RUNS.insert(tx, run)
    return task, run.claim


def claimed_task(tx: Tx, claim: Claim) -> Task:
    return rows.get(tx, _held(tx, claim).task_id)


def attach(tx: Tx, claim: Claim, pid: int, start_time: str | None, now: Instant) -> Task:
    """Record which process the run is. It may be let go only once this has committed."""
    run = _held(tx, claim)
    if run.pid not in (None, pid):
        raise Refusal(Code.CLAIM_LOST)
    return rows.get(tx, RUNS.update(tx, run, pid=pid, process_start_time=start_time).task_id)


def note_progress(tx: Tx, claim: Claim, checkpoint: Checkpoint, now: Instant) -> None:
    RUNS.update(tx, _held(tx, claim), **msgspec.structs.asdict(checkpoint))


def finish(tx: Tx, claim: Claim, ending: Ending, now: Instant) -> None:
    """End a run and move its task. If it was already given up for lost, only add what is now known of it."""
    run = _presented(tx, claim)
    facts = msgspec.structs.asdict(ending.checkpoint) if ending.checkpoint else {}
    tx.execute_many(
        "INSERT INTO result_chunks (run_id, position, text) VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
        ((run.id, position, chunk) for position, chunk in enumerate(text.chunks(ending.result))),
    )
    if run.ended_at is not None:
        if ending.outcome is not Outcome.UNKNOWN:
            verdict = {"error_code": run.report.error_code, "error": run.report.error}
            report = msgspec.structs.replace(ending.report, **verdict)
            RUNS.update(tx, run, report_json=msgspec.json.encode(report).decode(), **facts)
        return
    RUNS.update(
        tx, run, ended_at=now, outcome=ending.outcome, report_json=msgspec.json.encode(ending.report).decode(), **facts
    )
    act = Act(now=now, actor="worker", trace_id=run.id)
    # Nobody knows what an interrupted run did, so the consent that was given before it does not cover another.
    changes = {"authorized_digest": None} if ending.outcome is Outcome.UNKNOWN else {}
    event = _EVENT_AFTER.get(ending.outcome, Event.FAILED)
    task = rows.move(tx, rows.get(tx, run.task_id), event, act, note=ending.report.error_code, **changes)
    audit.record_about(tx, task, "run.end", "claim_held", ending.outcome, act)


def hand_back(tx: Tx, claim: Claim, note: str, changes: dict[str, object], now: Instant) -> None:
    """Give up a claim whose run has not begun. The task goes back in line, and the attempt does not count."""
    run = _held(tx, claim)
    tx.execute("DELETE FROM runs WHERE id = ?", run.id)
    act = Act(now=now, actor="worker", trace_id=run.id)
    task = rows.get(tx, run.task_id)
    if task.cancel_requested_at is None:
        task = rows.move(tx, task, Event.HANDED_BACK, act, note=note, **changes)
    else:
        task = rows.move(tx, task, Event.CANCELLED, act)
    audit.record_about(tx, task, "run.end", "claim_held", "handed_back", act)


def open_runs(tx: Tx) -> list[Run]:
    return RUNS.all(tx, "WHERE ended_at IS NULL")


def of_task(tx: Tx, task: Task, attempt: int | None = None) -> Run | None:
    """That attempt, or else the latest if there is one."""
    where = Filter().add("task_id = ?", task.id).add("attempt = ?", attempt)
    run = RUNS.first(tx, f"{where} ORDER BY attempt DESC", *where.parameters)
    if run is None and attempt is not None:
        raise Refusal(Code.RUN_NOT_FOUND)
    return run


def current(tx: Tx, task: Task) -> Run | None:
    """The latest run, unless the task has been queued again since: its result would then pass for something else's."""
    run = of_task(tx, task)
    if run is None or run.ended_at is None or run.ended_at == task.updated_at:
        return run
    requeued = "SELECT 1 FROM task_events WHERE task_id = ? AND at > ? AND (to_status = 'queued' OR event = 'edited')"
    return None if tx.value(requeued, task.id, run.ended_at) else run


def lately_ended(tx: Tx, limit: int) -> list[Run]:
    return RUNS.all(tx, "WHERE ended_at IS NOT NULL ORDER BY ended_at DESC LIMIT ?", limit)


def result(tx: Tx, run: Run) -> str:
    return "".join(
        chunk for (chunk,) in tx.rows("SELECT text FROM result_chunks WHERE run_id = ? ORDER BY position", run.id)
    )


def result_chunks(tx: Tx, run: Run, start: int, limit: int) -> list[tuple[int, str]]:
    return tx.rows(
        "SELECT position, text FROM result_chunks WHERE run_id = ? AND position >= ? ORDER BY position LIMIT ?",
        run.id,
        start,
        limit,
    )


def _presented(tx: Tx, claim: Claim) -> Run:
    run = RUNS.first(tx, "WHERE id = ? AND claim_token = ?", claim.run_id, claim.token)
    if run is None:
        raise Refusal(Code.CLAIM_LOST)
    return run


def _held(tx: Tx, claim: Claim) -> Run:
    run = _presented(tx, claim)
    if run.ended_at is not None:
        raise Refusal(Code.CLAIM_LOST)
    return run
