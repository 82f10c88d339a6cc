"""What happens to queued tasks by the wall clock alone: the parked go back in line, and waits run out."""

from typing import Any

from shared.base.clock import DAY, Instant
from shared.installation.config import Config
from shared.records import audit, retention
from shared.records.context import RuleContext
from shared.records.workers import RunSite
from shared.store import Filter, Tx
from shared.tasks import lifecycle, occurrences, rows, task_audit
from shared.tasks.model import Parking, Task
from shared.tasks.queueing import faults, newer_specs, placement
from shared.tasks.runs import usage_limits
from shared.tasks.states import Event

_DUE_PER_PASS = 100
_AT_ONCE: Instant = 1
# A smaller correction is simply waited out, so that no occurrence runs twice.
_CLOCK_SET_BACK = DAY


def next_due(tx: Tx, config: Config) -> Instant | None:
    if newer_specs.understood_here(tx, config):
        return _AT_ONCE
    here = _timed_here(tx, config)
    due = (
        tx.value(f"SELECT {end} FROM tasks {here} AND {end} IS NOT NULL ORDER BY {end} LIMIT 1", *here.parameters)
        for end in ("waiting_expires_at", "parked_until")
    )
    return min(filter(None, due), default=None)


def fire(tx: Tx, site: RunSite, now: Instant) -> None:
    newer_specs.take_up(tx, site.config)
    due = _timed_here(tx, site.config).add("waiting_expires_at <= ?", now)
    for task in rows.TASKS.all(tx, f"{due} LIMIT ?", *due.parameters, _DUE_PER_PASS):
        with faults.Blame(task.id):
            _end_wait(tx, task, site, RuleContext.by_worker(now))
    rows.unpark(tx, "parked_until <= ?", now)


def rewind(tx: Tx, now: Instant) -> None:
    """Bring back the queued tasks that a clock which was far ahead has left waiting for its own future."""
    future = retention.latest_credible_time(tx, now) + _CLOCK_SET_BACK
    usage_limits.forget_after(tx, future)
    has_recurred_there = "last_occurrence_at > ? AND occurrence_at > last_occurrence_at"
    stranded = f"WHERE status = 'queued' AND (updated_at > ? OR ({has_recurred_there}))"
    for task in rows.TASKS.all(tx, stranded, future, future):
        if task.unknown_settings or task.parked_for is Parking.SUBTASKS:
            continue
        changes: dict[str, Any] = {"parked_for": None, "parked_until": None, "in_line_since": now}
        if schedule := task.spec.recurrence:
            # As if it had just run, since it may have, at an occurrence that is no longer on record.
            changes |= occurrences.heading_for(schedule.first(now, now), now) | {"last_occurrence_at": None}
        rows.move(tx, task, Event.REASSESSED, RuleContext.by_worker(now), note="The clock was set back.", **changes)


def _end_wait(tx: Tx, task: Task, site: RunSite, context: RuleContext) -> None:
    if task.unknown_settings:
        newer_specs.park(tx, task)
    elif task.risk == "low":
        lifecycle.reassess(tx, task, site, context)  # It only lacked the day's allowance, and a new day has begun.
    else:
        lifecycle.end_wait(tx, task, site, context)
        task_audit.record(tx, task, "run.start", audit.REFUSED, "approval_wait_expired", context)


def _timed_here(tx: Tx, config: Config) -> Filter:
    """A task that waits for a newer worker is left to that worker's timers."""
    return placement.only_here(tx, config).add("COALESCE(parked_for, '') <> ?", Parking.NEWER_WORKER)
