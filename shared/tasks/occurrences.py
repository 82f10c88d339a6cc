"""Moving a scheduled task from one occurrence to the next. A skipped one is recorded in its history."""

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

# Counting a gap costs a step for each occurrence in it.
_MOST_COUNTED = 1000


def heading_for(occurrence: Instant | None, now: Instant) -> dict[str, Any]:
    """The columns of a task that is to run next at this occurrence, or as soon as it can."""
    is_ahead = occurrence is not None and occurrence > now
    parked = (
        {"parked_for": Parking.SCHEDULE, "parked_until": occurrence, "in_line_since": occurrence} if is_ahead else {}
    )
    return {"occurrence_at": occurrence, "retries_used": 0, "deferrals": 0} | parked


def catch_up(tx: Tx, task: Task, context: RuleContext) -> Task:
    """Of the occurrences of a recurrence that are due, keep only the last, and that one only within its grace."""
    schedule, due = task.spec.recurrence, task.pending_occurrence
    if schedule is None or due is None:
        return task
    latest = schedule.latest(due, context.now)
    if reason := too_late(schedule, latest, context.now):
        return skip(tx, task, schedule.next_after(latest, latest), reason, context)
    return task if latest == due else skip(tx, task, latest, "One run makes up for what was missed.", context)


def too_late(schedule: Schedule, occurrence: Instant, now: Instant) -> str | None:
    late_seconds, grace = (now - occurrence) // SECOND, schedule.latest_start_seconds
    if grace is None or late_seconds <= grace:
        return None
    return f"It was {late_seconds:,} s late, and its grace is {grace:,} s."


def skip(tx: Tx, task: Task, up_to: Instant, reason: str, context: RuleContext, **changes: Any) -> Task:
    """Drop every occurrence before `up_to`."""
    schedule = task.spec.recurrence
    assert schedule is not None
    assert task.occurrence_at is not None
    missed = itertools.takewhile(up_to.__gt__, schedule.onwards(task.occurrence_at))
    count = len(list(itertools.islice(missed, _MOST_COUNTED)))
    how_many = (
        f"{count:,}{' or more' * (count == _MOST_COUNTED)} occurrences, from" if count > 1 else "the occurrence of"
    )
    note = f"Skipped {how_many} {schedule.local(task.occurrence_at)}. {reason}"
    changes |= heading_for(up_to, context.now) | {"last_occurrence_at": schedule.latest(task.occurrence_at, up_to - 1)}
    task_audit.record(tx, task, "run.start", audit.REFUSED, "occurrence_skipped", context)
    return rows.move(tx, task, Event.SKIPPED, context, note=note, **changes)
