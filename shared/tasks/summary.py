"""The state of a task that every task operation answers with."""

from datetime import datetime
from typing import Any, Self

from msgspec import Struct

from shared.base import clock, ids
from shared.base.clock import to_datetime
from shared.installation.invocation import solar
from shared.records.context import RuleContext
from shared.tasks.endings import Verdict
from shared.tasks.model import Attention, Parking, Risk, Task
from shared.tasks.states import Event, Status


class TaskState(Struct, kw_only=True):
    task_id: str
    title: str
    status: Status
    row_version: int
    digest: str
    risk: Risk
    risk_reason: str
    awaiting_approval: bool
    waiting_since: datetime | None
    waiting_expires_at: datetime | None
    # This is set for a queued task that cannot start before a certain time.
    next_run_at: datetime | None
    cancellation_requested: bool
    # Whether its agent has asked a question, so that it does nothing until it gets a reply.
    needs_answer: bool = False
    # If so, `next_run_at` is only when it is tried again.
    waits_for_budget: bool = False
    revises_task_id: str | None
    # On a shared database, this is the machine or the label whose worker takes the task.
    runs_on: str | None
    worker_running: bool
    next: str

    @classmethod
    def of(cls, task: Task, context: RuleContext, **subclass_fields: Any) -> Self:
        """Summarize a task. `subclass_fields` fills the fields that a subclass adds."""
        worker_running = context.has_worker(task.runs_on)
        return cls(
            task_id=task.id,
            title=task.title,
            status=task.status,
            row_version=task.row_version,
            digest=task.digest,
            risk=task.risk,
            risk_reason=task.risk_reason,
            awaiting_approval=task.waiting_since is not None,
            waiting_since=to_datetime(task.waiting_since),
            waiting_expires_at=to_datetime(task.waiting_expires_at),
            next_run_at=to_datetime(task.parked_until),
            cancellation_requested=task.cancel_requested_at is not None,
            needs_answer=task.needs_answer,
            waits_for_budget=task.waits_for_budget,
            revises_task_id=task.revises_task_id,
            runs_on=task.runs_on or None,
            worker_running=worker_running,
            next=_next_step(task, worker_running),
            **subclass_fields,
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


_NEXT_AFTER = {
    Event.DENIED: "The user refused to let it run. Do not queue it again unless they ask.",
    Event.WAIT_EXPIRED: "Nobody gave consent in time. task.approve queues it again.",
    Event.LANDED: "Nothing: its work has landed.",
    Event.RECURRED: "view=result has its last run's answer; task.wait waits for the next. task.cancel stops it.",
}


def _next_step(task: Task, worker_running: bool) -> str:
    """Return the advice that tells the caller what to do next."""
    step = _NEXT_AFTER.get(task.last_event) or _NEXT[task.status]
    if task.needs_answer:
        return "Its agent asks result.question. Get the answer from the user if need be, and send it with task.reply."
    if task.attention is Attention.TO_LAND and task.status is Status.COMPLETED:
        step = "result.verdict is Solar's own finding. view=diff shows the work, and task.land lands it."
    elif task.attention is Attention.TO_LAND and task.status is Status.ERROR:
        step = "Read view=result and view=diff. task.reply sends its agent back to work, and task.discard drops it."
    elif task.status is Status.COMPLETED and task.known_spec.rivals:
        step = "result.recommended_task_id is the best rival, and task.rivals lists them all. task.land lands one."
    if task.last_event is Event.DEPENDENCY_EDITED:
        step = f"A task that it depends on was edited. {step}"
    if task.parked_for is Parking.NEWER_WORKER:
        step = f"It waits for a worker of a newer version of Solar, which knows all of its settings. {step}"
    elif task.parked_for is Parking.BUDGET:
        step = f"It waits for room in the budget; view=status says which limit, and until when. {step}"
    elif task.parked_until is not None:
        step = f"It does not start before {clock.in_words(task.parked_until)}. {step}"
    if task.waiting_since is not None:
        ways = f"call task.authorize_run, or they can run `{solar()} approve {task.id[:8]}`"
        step = f"{task.risk_reason} It needs the user's consent: {ways}."
    if task.status is Status.QUEUED and not worker_running:
        step += f" No worker is running{runs_on_suffix(task.runs_on)}; the user starts one with `{solar()} worker run`."
    if task.status is Status.ACTIVE and not worker_running:
        step += f" Unless `solar run` is in charge of it, its worker has died: `{solar()} worker run` settles it."
    return step


def runs_on_suffix(runs_on: str | None) -> str:
    """Return the words that follow "worker" to name a task's machine or label, or nothing if it has none."""
    return f" for {runs_on}" if runs_on else ""


def land_command(task_id: str, from_ref: str | None) -> str:
    """Return the command that lands a task. Work that began from a commit has no branch of its own to land on."""
    onto = " --onto BRANCH" if from_ref and ids.is_git_object_id(from_ref) else ""
    return f"{solar()} task land {task_id[:8]}{onto}"


def next_command(task: Task, verdict: Verdict | None) -> str:
    """Return the command that a person is likely to want after a run has ended."""
    if task.needs_answer:
        return f"{solar()} task reply {task.id[:8]} TEXT"
    verb = "rivals" if task.known_spec.rivals else "show"
    if task.attention is Attention.TO_LAND and task.status is not Status.ERROR:
        if verdict is Verdict.PASSED:
            return land_command(task.id, task.known_spec.from_ref)
        verb = "diff"
    return f"{solar()} task {verb} {task.id[:8]}"
