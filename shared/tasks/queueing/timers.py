"""What time alone does to queued tasks: parked tasks go back in line, and waits for consent expire."""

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
# A time long past, for a timer that is due at once.
_AT_ONCE: Instant = 1
# If the clock is set back by less than this, tasks simply wait, so that no occurrence runs twice.
_CLOCK_SET_BACK = DAY


def next_due(tx: Tx, config: Config) -> Instant | None:
    """Return when `fire` will next have work to do, or None if no timer is set."""
    if newer_specs.understood_here(tx, config):
        return _AT_ONCE
    here = _timed_here_filter(tx, config)
    due_times = []
    for column in ("waiting_expires_at", "parked_until"):
        sql = f"SELECT {column} FROM tasks {here} AND {column} IS NOT NULL ORDER BY {column} LIMIT 1"
        due_times.append(tx.value(sql, *here.parameters))
    return min(filter(None, due_times), default=None)


def fire(tx: Tx, site: RunSite, now: Instant) -> None:
    """End the waits for consent that have expired, and unpark the tasks whose time has come."""
    newer_specs.unpark_understood(tx, site.config)
    due = _timed_here_filter(tx, site.config).add("waiting_expires_at <= ?", now)
    for task in rows.TASKS.all(tx, f"{due} LIMIT ?", *due.parameters, _DUE_PER_PASS):
        with faults.Blame(task.id):
            _end_wait(tx, task, site, RuleContext.by_worker(now))
    rows.unpark(tx, "parked_until <= ?", now)


def rewind(tx: Tx, now: Instant) -> None:
    """Reschedule the queued tasks that wait for a distant time because the clock was once far ahead."""
    future = retention.latest_credible_time(tx, now) + _CLOCK_SET_BACK
    usage_limits.forget_after(tx, future)
    recurred_in_future = "last_occurrence_at > ? AND occurrence_at > last_occurrence_at"
    stranded = f"WHERE status = 'queued' AND (updated_at > ? OR ({recurred_in_future}))"
    for task in rows.TASKS.all(tx, stranded, future, future):
        if task.unknown_settings or task.parked_for in (Parking.SUBTASKS, Parking.ANSWER):
            continue
        changes: dict[str, Any] = {"parked_for": None, "parked_until": None, "in_line_since": now}
        schedule = task.spec.recurrence
        if schedule:
            # Schedule the task as if it had just run, because it may have, at an occurrence that is no longer on
            # record.
            changes |= occurrences.columns_for_next(schedule.first(now, now), now) | {"last_occurrence_at": None}
        rows.move(tx, task, Event.REASSESSED, RuleContext.by_worker(now), note="The clock was set back.", **changes)


def _end_wait(tx: Tx, task: Task, site: RunSite, context: RuleContext) -> None:
    if task.unknown_settings:
        newer_specs.park(tx, task)
    elif task.risk == "low":
        # The task waited only because the day's allowance was spent, and a new day has begun.
        lifecycle.reassess(tx, task, site, context)
    else:
        lifecycle.end_wait(tx, task, site, context)
        task_audit.record(tx, task, "run.start", audit.REFUSED, "approval_wait_expired", context)


def _timed_here_filter(tx: Tx, config: Config) -> Filter:
    """Return a filter for the tasks whose timers fire here. A task that waits for a newer worker is left to it."""
    return placement.served_here_filter(tx, config).add("COALESCE(parked_for, '') <> ?", Parking.NEWER_WORKER)
