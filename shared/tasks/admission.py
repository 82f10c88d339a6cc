"""The claim: which queued task runs next, and whether it may run at all."""

from collections.abc import Iterator

from shared import audit, ids
from shared.act import Act
from shared.clock import Instant
from shared.config import Config
from shared.store import Tx
from shared.tasks import lifecycle, rows, runs
from shared.tasks.model import Task
from shared.tasks.runs import Claim, Lane, Run
from shared.tasks.states import Event

CAPACITY = 3

# Bounds on one transaction; the caller comes straight back for more.
_JUDGED_PER_PASS = 16
_EXPIRED_PER_PASS = 100


def claim(tx: Tx, owner: str, config: Config, now: Instant) -> list[tuple[Task, Claim]]:
    """Start as many tasks as the pool has room for: the most urgent first, then the oldest."""
    claimed: list[tuple[Task, Claim]] = []
    for _ in range(_JUDGED_PER_PASS):
        pool = pool_runs(tx)
        fitting = (task for task in _head_of_each_workspace(tx) if obstacle(task, pool) is None)
        task = min(fitting, key=lambda task: (task.urgency, task.created_at, task.id), default=None)
        if task is None:
            return claimed
        act = Act(now=now, actor="worker", trace_id=ids.ordered_id())
        # What a gateway said of the risk was a forecast. This is the decision.
        task = rows.TASKS.update(tx, task, **lifecycle.standing(task, config, now))
        if task.waiting_since is None:
            decision = "low_risk" if task.risk == "low" else "run_authorized"
            audit.record_about(tx, task, "run.start", decision, audit.OK, act)
            claimed.append(runs.begin(tx, task, Lane.POOL, owner, act))
        else:
            audit.record_about(tx, task, "run.start", audit.REFUSED, "awaiting_approval", act)
            tx.wake(task.id)
    tx.wake(rows.QUEUE_TOPIC)
    return claimed


def pool_runs(tx: Tx) -> list[Run]:
    return [run for run in runs.open_runs(tx) if run.lane is Lane.POOL]


def obstacle(task: Task, pool: list[Run]) -> str | None:
    """Why a queued task cannot start beside these runs."""
    if task.waiting_since is not None:
        return "awaiting_approval"
    # Nothing says what a task touches, so it has its workspace to itself.
    if any(run.workspace == task.workspace for run in pool):
        return "exclusive_needs_idle"
    if len(pool) >= CAPACITY:
        return "global_capacity"
    return None


def expire_waits(tx: Tx, now: Instant) -> Instant | None:
    """Return to draft the tasks that nobody authorized in time. Returns when the next wait ends."""
    for task in rows.TASKS.all(tx, "WHERE waiting_expires_at <= ? LIMIT ?", now, _EXPIRED_PER_PASS):
        act = Act(now=now, actor="worker", trace_id=ids.ordered_id())
        rows.move(tx, task, Event.WAIT_EXPIRED, act)
        audit.record_about(tx, task, "run.start", audit.REFUSED, "approval_wait_expired", act)
    due: Instant | None = tx.value("SELECT MIN(waiting_expires_at) FROM tasks WHERE waiting_expires_at IS NOT NULL")
    return due


def _head_of_each_workspace(tx: Tx) -> Iterator[Task]:
    """One index probe for each workspace, however long its queue is."""
    clauses = """WHERE status = 'queued' AND waiting_since IS NULL AND workspace > ?
                 ORDER BY workspace, urgency, created_at"""
    workspace = ""
    while task := rows.TASKS.first(tx, clauses, workspace):
        yield task
        workspace = task.workspace
