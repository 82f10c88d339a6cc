"""The queued tasks that wait for room in a budget."""

from datetime import datetime
from typing import Self

from msgspec import Struct

from gateway.calls.arguments import Arguments
from gateway.calls.call import Call
from gateway.operations import declare
from gateway.operations.tasks.views import blocker_of
from shared.base.clock import to_datetime
from shared.spend import projects
from shared.store import Filter, Tx
from shared.tasks import rows
from shared.tasks.model import BUDGET_WAITS, Task

_TASKS_SHOWN = 10


class BudgetWait(Struct, kw_only=True):
    task_id: str
    title: str
    # The name of the task's project, or None if the task is charged to a remote ledger.
    project_name: str | None
    # Which limit has too little room, and by how much.
    detail: str | None
    # The task is tried again then, or sooner if money is freed or a limit changes.
    retry_at: datetime | None

    @classmethod
    def of(cls, tx: Tx, task: Task, call: Call) -> Self:
        spec = task.known_spec
        project = None if spec.ledger else projects.find(tx, spec.project_id)
        blocker = blocker_of(tx, task, call)
        return cls(
            task_id=task.id,
            title=task.title,
            project_name=project.name if project else None,
            detail=blocker.detail if blocker else None,
            retry_at=to_datetime(task.parked_until),
        )


class BudgetWaits(Struct):
    # Only the oldest are listed, and the count is of them all.
    tasks: list[BudgetWait]
    count: int

    @property
    def summary(self) -> str:
        subject = "1 task waits" if self.count == 1 else f"{self.count:,} tasks wait"
        return f"{subject} for room in a budget"


@declare.read("budget.waits", roles=declare.OPERATOR_ONLY)
def list_budget_waits(tx: Tx, args: Arguments, call: Call) -> BudgetWaits:
    """List the tasks of every project that wait for room in a budget, each with the limit that it waits for."""
    where = Filter().add_any("parked_for", BUDGET_WAITS)
    oldest = rows.TASKS.all(tx, f"{where} ORDER BY created_at LIMIT ?", *where.parameters, _TASKS_SHOWN)
    count = tx.value(f"SELECT COUNT(*) FROM tasks {where}", *where.parameters)
    return BudgetWaits([BudgetWait.of(tx, task, call) for task in oldest], count)
