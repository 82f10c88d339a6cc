"""Extra occurrences of a recurring task, which leave its schedule as it is.

An extra occurrence is claimed like any other, so it keeps to the same caps, and counts towards `recurring_max_runs`.
A task that runs with nobody's consent is bounded by the daily allowance, and may have as many as are asked for. A
person's consent covers only the schedule that its form showed, so an extra occurrence under it needs a person too.
"""

import itertools

from shared.base.clock import DAY, Instant
from shared.base.errors import Code, Refusal
from shared.records.context import RuleContext
from shared.store import Tx
from shared.tasks import occurrences, rows, states
from shared.tasks.model import Task
from shared.tasks.states import Event, Status


def require_possible(task: Task) -> None:
    if task.spec.recurrence is None:
        raise Refusal(Code.SCHEDULE_INVALID, "It does not recur. To run a one-off sooner, clear its schedule.")
    states.status_after(Event.EXTRA_RUN_REQUESTED, task.status)
    if task.waiting_since is not None:
        raise Refusal(Code.TASK_STATE_REFUSED, "It waits for a person's consent. Call task.authorize_run first.")
    if task.cancel_requested_at is not None:
        raise Refusal(Code.TASK_STATE_REFUSED, "It is being cancelled.")


def needs_consent(tx: Tx, task: Task, now: Instant, *, is_from_owner: bool) -> bool:
    """The owner's own command needs no form while the task keeps to the number of runs a day that they agreed to."""
    if not task.is_authorized or _is_already_requested(task):
        return False
    return not (is_from_owner and _has_room_in_the_day(tx, task, now))


def request(tx: Tx, task: Task, context: RuleContext) -> Task:
    """Ask for one extra occurrence. Requests that come before it has begun all share it."""
    if _is_already_requested(task):
        return task
    changes = {"extra_follows": True} if _is_in_an_occurrence(task) else occurrences.columns_for_extra(context.now)
    return rows.move(tx, task, Event.EXTRA_RUN_REQUESTED, context, **changes)


def drop_all(tx: Tx, reason: str, context: RuleContext) -> None:
    for task in rows.TASKS.all(tx, "WHERE status = 'queued' AND (is_extra OR extra_follows)"):
        changes = occurrences.columns_for_next(task.occurrence_at, context.now) if task.is_extra else {}
        rows.move(tx, task, Event.SKIPPED, context, note=reason, extra_follows=False, **changes)


def _is_in_an_occurrence(task: Task) -> bool:
    return task.status is Status.ACTIVE or bool(task.retries_used or task.deferrals)


def _is_already_requested(task: Task) -> bool:
    return task.extra_follows or (task.is_extra and not _is_in_an_occurrence(task))


def _has_room_in_the_day(tx: Tx, task: Task, now: Instant) -> bool:
    """Return whether the last day's runs, the next day's occurrences and one more are within the daily number."""
    schedule = task.spec.recurrence
    assert schedule is not None
    assert task.occurrence_at is not None
    most = schedule.most_per_day()
    begun: int = tx.value("SELECT COUNT(*) FROM runs WHERE task_id = ? AND started_at > ?", task.id, now - DAY)
    coming = sum(at < now + DAY for at in itertools.islice(schedule.onwards(task.occurrence_at), most))
    return begun + coming < most
