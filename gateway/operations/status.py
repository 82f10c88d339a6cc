"""What `solar status` shows."""

from datetime import datetime

from msgspec import Struct

from gateway.arguments import Arguments
from gateway.call import Call
from gateway.operations import approvals
from gateway.operations.approvals import PendingItem
from gateway.operations.health import Health, health
from gateway.operations.registry import Authority, operation
from gateway.operations.task_reads import TaskItem
from shared.clock import to_datetime
from shared.store import Tx
from shared.tasks import rows, runs
from shared.tasks.endings import Outcome
from shared.tasks.search import Search
from shared.tasks.states import Status

_SHOWN = 10


class Finished(Struct):
    task_id: str
    title: str
    outcome: Outcome | None
    error_code: str | None
    ended_at: datetime | None


class Overview(Struct):
    health: Health
    waiting: list[PendingItem]
    running: list[TaskItem]
    # Queued for a time that has not come.
    upcoming: list[TaskItem]
    finished: list[Finished]


@operation("status", Authority.READ, operator_only=True)
def status(tx: Tx, args: Arguments, call: Call) -> Overview:
    """Show health, what waits for a person, what runs and what finished lately."""
    waiting = approvals.list_pending(tx, approvals.List(limit=_SHOWN), call).pending
    running = Search(None, Status.ACTIVE, None, ()).page(tx, None, _SHOWN)
    upcoming = rows.TASKS.all(tx, "WHERE held_until IS NOT NULL ORDER BY held_until LIMIT ?", _SHOWN)
    finished = [
        Finished(
            run.task_id, rows.get(tx, run.task_id).title, run.outcome, run.report.error_code, to_datetime(run.ended_at)
        )
        for run in runs.lately_ended(tx, _SHOWN)
    ]
    return Overview(health(tx, call), waiting, [*map(TaskItem.of, running)], [*map(TaskItem.of, upcoming)], finished)
