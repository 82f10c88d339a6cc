"""The state of a task that every task operation answers with."""

from datetime import datetime
from typing import Any, Self

from msgspec import Struct

from shared.act import Act
from shared.clock import to_datetime
from shared.invocation import solar
from shared.tasks.model import Risk, Task
from shared.tasks.states import Status


class TaskState(Struct, kw_only=True):
    task_id: str
    title: str
    status: Status
    row_version: int
    digest: str
    risk: Risk
    awaiting_approval: bool
    waiting_since: datetime | None
    waiting_expires_at: datetime | None
    cancellation_requested: bool
    revises_task_id: str | None
    worker_running: bool
    next: str

    @classmethod
    def of(cls, task: Task, act: Act, **more: Any) -> Self:
        """`more` fills the fields that a subclass adds."""
        return cls(
            task_id=task.id,
            title=task.title,
            status=task.status,
            row_version=task.row_version,
            digest=task.digest,
            risk=task.risk,
            awaiting_approval=task.waiting_since is not None,
            waiting_since=to_datetime(task.waiting_since),
            waiting_expires_at=to_datetime(task.waiting_expires_at),
            cancellation_requested=task.cancel_requested_at is not None,
            revises_task_id=task.revises_task_id,
            worker_running=act.worker_running,
            next=_next(task, act.worker_running),
            **more,
        )


_NEXT = {
    Status.DRAFT: "Call task.approve to queue it.",
    Status.PLANNED: "Call task.approve to queue it.",
    Status.QUEUED: "Call task.wait for the result.",
    Status.ACTIVE: "Call task.wait for the result; view=log shows the output so far.",
    Status.COMPLETED: "Done. view=result has the answer.",
    Status.ERROR: "Read view=error. task.requeue runs it again; task.return_to_draft allows an edit.",
    Status.CANCELLED: "To run it after all, call task.create with revises_task_id.",
    Status.ARCHIVED: "Nothing: it is kept for the record.",
}


def _next(task: Task, worker_running: bool) -> str:
    step = _NEXT[task.status]
    if task.waiting_since is not None:
        step = (
            f"It needs the user's consent: call task.authorize_run, or they can run `{solar()} approve {task.id[:8]}`."
        )
    if task.status is Status.QUEUED and not worker_running:
        step += f" No worker is running; the user starts one with `{solar()} worker run`."
    return step
