"""The fields with which a caller says when a task runs, and how a schedule is shown back."""

import itertools
from datetime import UTC, datetime
from typing import Annotated, Any, Self

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from gateway.calls.arguments import Arguments
from gateway.operations.fields import Moment, between, fields_given, line
from gateway.operations.tasks import cron
from gateway.operations.tasks.zones import zone_named
from shared.base.clock import Instant, to_datetime
from shared.base.errors import Code, Refusal
from shared.tasks.model import Task
from shared.tasks.schedule import NEVER, Missed, Schedule
from shared.tasks.states import FINISHED

_OCCURRENCES_SHOWN = 4
_YEARS = range(1971, 2200)
# The keys are the three ways of giving a time. Setting one drops the stored values of the fields that it lists.
_REPLACES = {
    "run_at": ("cron", "scheduled_time", "scheduled_weekdays", "starts_at", "recurring"),
    "cron": ("run_at", "scheduled_time", "scheduled_weekdays", "recurring_min_interval"),
    "scheduled_time": ("run_at", "cron"),
}

ClockTime = Annotated[str, Meta(pattern=r"^([01]?[0-9]|2[0-3]):[0-5][0-9]$(?!\n)", description="HH:MM, in 24 hours.")]
Weekdays = Annotated[
    tuple[Annotated[int, between(1, 7)], ...], Meta(min_length=1, max_length=7, description="Monday is 1.")
]
IntervalSeconds = Annotated[
    int, between(3600, 31_536_000, "Seconds between runs of a recurrence that has no clock time.")
]


class ScheduleFields(Arguments, frozen=True, kw_only=True):
    """A field that is left out keeps its value, and null clears it."""

    run_at: Moment | UnsetType | None = UNSET
    cron: Annotated[str, line(200, "Five fields, such as 0 9 * * 1-5. It recurs.")] | UnsetType | None = UNSET
    scheduled_time: ClockTime | UnsetType | None = UNSET
    scheduled_weekdays: Weekdays | UnsetType | None = UNSET
    scheduled_timezone: (
        Annotated[str, line(64, "An IANA zone, such as Europe/Madrid. For cron, this machine's by default.")]
        | UnsetType
        | None
    ) = UNSET
    starts_at: Moment | UnsetType | None = UNSET
    recurring: bool | UnsetType = UNSET
    recurring_min_interval: IntervalSeconds | UnsetType | None = UNSET
    recurring_max_runs: (
        Annotated[int, between(0, 10_000, "Stop after this many complete; 0 is no cap.")] | UnsetType
    ) = UNSET
    missed: (
        Annotated[Missed, Meta(description="After a sleep: one catch-up run (the default), or none.")] | UnsetType
    ) = UNSET
    grace_seconds: (
        Annotated[int, between(1, 31_536_000, "Skip a run that would start later than this.")] | UnsetType | None
    ) = UNSET
    clear: Annotated[bool, Meta(description="Remove the schedule.")] = False


def merge_schedule(fields: ScheduleFields, stored: Schedule | None, now: Instant) -> Schedule | None:
    """Return the stored schedule with the caller's changes, or None if the task is left with no schedule."""
    changes = fields_given(fields, Schedule.__struct_fields__)
    if fields.clear:
        if changes:
            raise _invalid("clear: it takes no other field.")
        return None
    if not changes:
        return stored
    dropped = _dropped_fields(stored, changes)
    kept = {name: value for name, value in msgspec.structs.asdict(stored or Schedule()).items() if name not in dropped}
    if changes.get("cron"):
        kept["recurring"] = True
    schedule = Schedule(**_normalise(kept | changes))
    _check_schedule(schedule, now)
    return schedule


def _dropped_fields(stored: Schedule | None, changes: dict[str, Any]) -> set[str]:
    """Return the names of the stored fields that no longer apply after these changes."""
    dropped: set[str] = set()
    clears_time = False
    for time_field, replaced in _REPLACES.items():
        if changes.get(time_field):
            dropped.update(replaced)
        elif time_field in changes and getattr(stored, time_field, None):
            clears_time = True
    sets_new_time = any(changes.get(name) for name in (*_REPLACES, "recurring_min_interval"))
    if clears_time and not sets_new_time:
        # If `recurring` stayed, the schedule would turn into a recurrence that is due now, and then every day.
        dropped.add("recurring")
    stops_recurring = not changes["recurring"] if "recurring" in changes else "recurring" in dropped
    if stops_recurring:
        dropped |= {"recurring_min_interval", "recurring_max_runs"}
    return dropped


def _normalise(fields: dict[str, Any]) -> dict[str, Any]:
    """Put each of a schedule's fields into the one form in which it is stored."""
    for name in ("run_at", "starts_at"):
        moment = fields.get(name)
        if moment:
            if moment.year not in _YEARS:
                raise _invalid(f"{name}: a time in the years {_YEARS[0]} to {_YEARS[-1]}.")
            fields[name] = moment.astimezone(UTC)
    if fields.get("cron"):
        fields["cron"] = cron.normalise(fields["cron"])
        fields["scheduled_timezone"] = zone_named(fields["scheduled_timezone"]).key
    if fields.get("scheduled_time"):
        fields["scheduled_time"] = fields["scheduled_time"].zfill(len("HH:MM"))
    if fields.get("scheduled_weekdays"):
        fields["scheduled_weekdays"] = tuple(sorted(set(fields["scheduled_weekdays"])))
    return fields


def _check_schedule(schedule: Schedule, now: Instant) -> None:
    """Refuse a schedule whose fields are incomplete or contradict each other."""
    time_fields = [name for name in _REPLACES if getattr(schedule, name)]
    interval = schedule.recurring_min_interval
    ceiling = schedule.interval_ceiling_seconds
    if len(time_fields) > 1:
        raise _invalid("run_at, cron and scheduled_time exclude each other.")
    if schedule.scheduled_weekdays and not schedule.scheduled_time:
        raise _invalid("scheduled_weekdays: it needs scheduled_time.")
    if schedule.scheduled_time and not schedule.scheduled_timezone:
        raise _invalid("scheduled_time: it needs scheduled_timezone.")
    if not (time_fields or schedule.recurring or schedule.starts_at):
        raise _invalid("Give run_at, cron, scheduled_time or recurring. To remove a schedule, give clear.")
    if schedule.run_at and (schedule.recurring or schedule.starts_at):
        raise _invalid("run_at: it runs once. A recurrence takes starts_at.")
    if schedule.cron and not schedule.recurring:
        raise _invalid("cron: it always recurs. For one run, give run_at.")
    if schedule.cron and interval:
        raise _invalid("recurring_min_interval: not with cron, which sets its own rhythm.")
    if (interval or schedule.recurring_max_runs) and not schedule.recurring:
        raise _invalid("recurring: required with an interval or a cap.")
    if schedule.scheduled_time and (interval or 0) > ceiling:
        raise _invalid(
            f"recurring_min_interval: at most {ceiling} for these days, or a change of the clocks would skip a run."
        )
    if schedule.scheduled_timezone is not None:
        zone_named(schedule.scheduled_timezone)  # This refuses an unknown zone.
    if schedule.cron is not None:
        cron.check(schedule.cron)
        if schedule.first(now, None) == NEVER:
            raise _invalid("cron: no date ever matches it.")


def _invalid(hint: str) -> Refusal:
    return Refusal(Code.SCHEDULE_INVALID, hint)


class Occurrence(Struct):
    local: datetime
    utc: datetime
    weekday: int
    utc_offset: str

    @classmethod
    def of(cls, instant: Instant, schedule: Schedule) -> Self:
        local = schedule.local(instant)
        utc_offset = local.isoformat()[len("YYYY-MM-DDTHH:MM:SS") :]
        return cls(local=local, utc=to_datetime(instant), weekday=local.isoweekday(), utc_offset=utc_offset)


class ScheduleView(Schedule, frozen=True, kw_only=True, omit_defaults=False):
    summary: str
    notes: list[str]
    next_occurrences: list[Occurrence]

    @classmethod
    def of(cls, task: Task, now: Instant) -> Self | None:
        schedule = task.known_spec.schedule
        if schedule is None:
            return None
        upcoming = _next_occurrences(task, schedule, now)
        notes = []
        if upcoming and upcoming[0] < now:
            notes.append("Its next time has passed. It runs once as soon as it can, unless that is beyond its grace.")
        if schedule.scheduled_time and schedule.scheduled_time < "04:00":
            notes.append("If a change of the clocks skips or repeats this time, it still runs once that day.")
        fields = msgspec.structs.asdict(schedule)
        if schedule.recurring and not schedule.cron:
            fields["recurring_min_interval"] = schedule.interval_seconds
        occurrences = [Occurrence.of(instant, schedule) for instant in upcoming]
        return cls(**fields, summary=schedule.in_words(), notes=notes, next_occurrences=occurrences)


def _next_occurrences(task: Task, schedule: Schedule, now: Instant) -> list[Instant]:
    """Return the task's next few occurrences. A task that is not queued is treated as if it were queued now."""
    if task.status in FINISHED:
        return []
    count = _OCCURRENCES_SHOWN
    if schedule.recurring_max_runs:
        count = max(0, min(count, schedule.recurring_max_runs - task.completed_runs))
    occurrences = schedule.onwards(task.occurrence_at or schedule.first(now, task.last_occurrence_at))
    has_begun = task.occurrence_at is not None and task.occurrence_at == task.last_occurrence_at
    if has_begun:
        next(occurrences)
    return list(itertools.islice(occurrences, count))
