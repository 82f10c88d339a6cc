"""Moving a scheduled task from one occurrence to the next. Skipped occurrences are recorded in the task's history."""

import itertools
from typing import Any

from shared.base.clock import SECOND, Instant
from shared.records import audit
from shared.records.context import RuleContext
from shared.store import Tx
from shared.tasks import rows, task_audit
from shared.tasks.model import Parking, Task
from shared.tasks.schedule import Schedule
from shared.tasks.states import Event

# Counting skipped occurrences takes a step for each, so the count stops here.
_MOST_COUNTED = 1000


def columns_for_next(occurrence: Instant | None, now: Instant) -> dict[str, Any]:
    """Return the columns of a task that is to run next at this occurrence, or as soon as it can if that is None."""
    columns: dict[str, Any] = {"occurrence_at": occurrence, "is_extra": False, "retries_used": 0, "deferrals": 0}
    if occurrence is not None and occurrence > now:
        columns |= {"parked_for": Parking.SCHEDULE, "parked_until": occurrence, "in_line_since": occurrence}
    return columns


def columns_after_run(task: Task, now: Instant) -> dict[str, Any]:
    """Return the columns of a recurring task whose occurrence has ended."""
    schedule = task.known_spec.recurrence
    occurrence = task.occurrence_at
    assert schedule is not None
    assert occurrence is not None
    if not task.is_extra:
        occurrence = schedule.next_after(occurrence, occurrence)
    columns = {"in_line_since": now} | columns_for_next(occurrence, now)
    return columns | columns_for_extra(now) if task.extra_follows else columns


def columns_for_extra(now: Instant) -> dict[str, Any]:
    """Return the columns of a recurring task that is to run at once, and then go on with its schedule."""
    return {"is_extra": True, "extra_follows": False, "parked_for": None, "parked_until": None, "in_line_since": now}


def catch_up(tx: Tx, task: Task, context: RuleContext) -> Task:
    """Skip all but the last of a recurring task's due occurrences, and the last too if its grace period is over."""
    schedule = task.spec.recurrence
    due = task.pending_occurrence
    if schedule is None or due is None:
        return task
    latest = schedule.latest(due, context.now)
    reason = too_late_reason(schedule, latest, context.now)
    if reason:
        return skip(tx, task, schedule.next_after(latest, latest), reason, context)
    if latest != due:
        return skip(tx, task, latest, "One run makes up for what was missed.", context)
    return task


def too_late_reason(schedule: Schedule, occurrence: Instant, now: Instant) -> str | None:
    """Return why an occurrence is too late to start, or None if it may still start."""
    late_seconds = (now - occurrence) // SECOND
    grace = schedule.latest_start_seconds
    if grace is None or late_seconds <= grace:
        return None
    return f"It was {late_seconds:,} s late, and its grace is {grace:,} s."


def skip(tx: Tx, task: Task, up_to: Instant, reason: str, context: RuleContext, **changes: Any) -> Task:
    """Drop every occurrence before `up_to`."""
    schedule = task.spec.recurrence
    assert schedule is not None
    assert task.occurrence_at is not None
    missed = itertools.takewhile(lambda occurrence: occurrence < up_to, schedule.onwards(task.occurrence_at))
    count = len(list(itertools.islice(missed, _MOST_COUNTED)))
    if count == _MOST_COUNTED:
        how_many = f"{count:,} or more occurrences, from"
    elif count > 1:
        how_many = f"{count:,} occurrences, from"
    else:
        how_many = "the occurrence of"
    note = f"Skipped {how_many} {schedule.local(task.occurrence_at)}. {reason}"
    changes |= columns_for_next(up_to, context.now)
    changes["last_occurrence_at"] = schedule.latest(task.occurrence_at, up_to - 1)
    task_audit.record(tx, task, "run.start", audit.REFUSED, "occurrence_skipped", context)
    return rows.move(tx, task, Event.SKIPPED, context, note=note, **changes)
