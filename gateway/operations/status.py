"""What `solar status` and the console's overview show."""

from datetime import datetime
from typing import Self

from msgspec import Struct

from gateway.calls.arguments import Arguments
from gateway.calls.call import Call
from gateway.operations import approvals, declare
from gateway.operations.approvals import PendingItem
from gateway.operations.budget_waits import BudgetWaits, list_budget_waits
from gateway.operations.health import Health, check_health
from gateway.operations.tasks.reads import TaskItem
from shared.base.clock import to_datetime
from shared.base.money import usd
from shared.store import Tx
from shared.tasks import rows
from shared.tasks.endings import Outcome
from shared.tasks.model import BUDGET_WAITS, Parking
from shared.tasks.runs import recent, runs
from shared.tasks.search import TaskSearch
from shared.tasks.states import Status

_ITEMS_SHOWN = 10


class FinishedRun(Struct):
    task_id: str
    title: str
    outcome: Outcome | None
    error_code: str | None
    ended_at: datetime | None
    attempt: int
    cost_usd: float | None

    @classmethod
    def of(cls, tx: Tx, run: runs.Run) -> Self:
        title = rows.get(tx, run.task_id).title
        report = run.known_report
        return cls(
            task_id=run.task_id,
            title=title,
            outcome=run.outcome,
            error_code=report.error_code,
            ended_at=to_datetime(run.ended_at),
            attempt=run.attempt,
            cost_usd=usd(report.cost_nanodollars),
        )


class StatusOverview(Struct):
    health: Health
    waiting: list[PendingItem]
    # The tasks whose agents have asked a question.
    questions: list[TaskItem]
    budget_waits: BudgetWaits
    running: list[TaskItem]
    # The tasks that are queued to run at a later time.
    upcoming: list[TaskItem]
    finished: list[FinishedRun]
    failed: list[FinishedRun]


@declare.read("status", roles=declare.OPERATOR_ONLY)
def get_status(tx: Tx, args: Arguments, call: Call) -> StatusOverview:
    """Show health, what waits for a person, what runs and what finished lately."""
    waiting = approvals.list_pending(tx, approvals.ListApprovals(limit=_ITEMS_SHOWN), call).pending
    running = TaskSearch(None, Status.ACTIVE, None, ()).page(tx, None, _ITEMS_SHOWN)
    questions = rows.TASKS.all(tx, "WHERE parked_for = ? ORDER BY created_at LIMIT ?", Parking.ANSWER, _ITEMS_SHOWN)
    is_due_later = "parked_until IS NOT NULL AND parked_for NOT IN (?, ?)"
    upcoming = rows.TASKS.all(tx, f"WHERE {is_due_later} ORDER BY parked_until LIMIT ?", *BUDGET_WAITS, _ITEMS_SHOWN)
    return StatusOverview(
        health=check_health(tx, call),
        waiting=waiting,
        questions=[TaskItem.of(task) for task in questions],
        budget_waits=list_budget_waits(tx, args, call),
        running=[TaskItem.of(task) for task in running],
        upcoming=[TaskItem.of(task) for task in upcoming],
        finished=[FinishedRun.of(tx, run) for run in recent.finished(tx, _ITEMS_SHOWN)],
        failed=[FinishedRun.of(tx, run) for run in recent.failed(tx, _ITEMS_SHOWN)],
    )
