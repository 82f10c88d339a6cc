"""When a task is due. However a schedule was written, `next_after` alone decides its occurrences."""

import bisect
import math
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Literal, TypeAlias
from zoneinfo import ZoneInfo

from cronsim import CronSim
from msgspec import Struct

from shared.base.clock import DAY, HOUR, MINUTE, SECOND, Instant, from_datetime, to_datetime

Missed: TypeAlias = Literal["run_once", "skip"]

# The next occurrence of an expression that has none.
NEVER = from_datetime(datetime(9000, 1, 1, tzinfo=UTC))

# With `missed="skip"` and no `grace_seconds`, a run may still start this late, because the pool may be briefly busy.
_SKIP_GRACE_SECONDS = 300
_DAY_SECONDS = DAY // SECOND
# No zone moves its clocks by more than this.
_LARGEST_SHIFT_SECONDS = 7200
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")


class Schedule(Struct, frozen=True, omit_defaults=True):
    """A task's schedule: a single instant, a time on the wall clock of a zone, or a fixed interval."""

    run_at: datetime | None = None
    cron: str | None = None
    scheduled_time: str | None = None
    scheduled_weekdays: tuple[int, ...] | None = None
    scheduled_timezone: str | None = None
    starts_at: datetime | None = None
    recurring: bool = False
    recurring_min_interval: int | None = None
    recurring_max_runs: int = 0
    missed: Missed = "run_once"
    grace_seconds: int | None = None

    @property
    def expression(self) -> str | None:
        """The schedule's cron expression, if it has one. A time with weekdays is converted to one."""
        if self.scheduled_time is None:
            return self.cron
        hour, minute = self.scheduled_time.split(":")
        weekdays = ",".join(map(str, self.scheduled_weekdays)) if self.scheduled_weekdays else "*"
        return f"{minute} {hour} * * {weekdays}"

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.scheduled_timezone or "UTC")

    @property
    def interval_ceiling_seconds(self) -> int:
        """The longest interval that always fits between two scheduled weekdays, even when the clocks change."""
        days = self.scheduled_weekdays or tuple(range(1, 8))
        next_days = (*days[1:], days[0])
        gaps = ((next_day - day) % 7 or 7 for day, next_day in zip(days, next_days, strict=True))
        return min(gaps) * _DAY_SECONDS - _LARGEST_SHIFT_SECONDS

    @property
    def interval_seconds(self) -> int:
        if self.recurring_min_interval:
            return self.recurring_min_interval
        return self.interval_ceiling_seconds if self.scheduled_time else _DAY_SECONDS

    @property
    def latest_start_seconds(self) -> int | None:
        """How long after its time an occurrence may still start, or None if there is no limit."""
        if self.grace_seconds:
            return self.grace_seconds
        return _SKIP_GRACE_SECONDS if self.missed == "skip" else None

    def next_after(self, moment: Instant, anchor: Instant) -> Instant:
        """Return the first occurrence strictly after `moment`. An interval counts from the occurrence `anchor`."""
        expression = self.expression
        if expression:
            return _next_on_the_clock(expression, self.zone, moment)
        interval = self.interval_seconds * SECOND
        return moment + interval - (moment - anchor) % interval

    def first(self, now: Instant, last: Instant | None) -> Instant:
        """Return the first occurrence of a task that is queued now. `last` is the latest occurrence that it has had."""
        if self.run_at is not None:
            return from_datetime(self.run_at)
        start = now if self.starts_at is None else from_datetime(self.starts_at)
        if last is not None:
            # Occurrences that fell due while the task was out of the queue do not count as missed.
            start = max(start, now)
        if self.expression:
            return self.next_after(start - 1, start)
        if self.recurring and last is not None:
            return max(start, last + self.interval_seconds * SECOND)
        return start

    def onwards(self, occurrence: Instant) -> Iterator[Instant]:
        """Yield this occurrence and all the later ones."""
        yield occurrence
        while self.recurring:
            occurrence = self.next_after(occurrence, occurrence)
            yield occurrence

    def latest(self, occurrence: Instant, now: Instant) -> Instant:
        """Return the last occurrence that is due, from `occurrence` on. It bisects, so a long gap is not slow."""
        if not self.recurring or self.next_after(occurrence, occurrence) > now:
            return occurrence
        moments = range(occurrence, now + MINUTE, MINUTE)
        beyond = bisect.bisect(moments, now, key=lambda moment: self.next_after(moment, occurrence))
        return self.next_after(moments[beyond - 1], occurrence)

    def most_per_day(self) -> int:
        """Return the largest number of occurrences that one day can have."""
        expression = self.expression
        if expression:
            times = CronSim(expression, datetime.min)
            return len(times.minutes) * len(times.hours)
        return math.ceil(_DAY_SECONDS / self.interval_seconds)

    def local(self, instant: Instant) -> datetime:
        return to_datetime(instant).astimezone(self.zone).replace(microsecond=0)

    def in_words(self) -> str:
        if self.run_at is not None:
            return f"once, at {self.local(from_datetime(self.run_at))}"
        if self.cron is not None:
            words = f"{CronSim(self.cron, datetime.min).explain()} ({self.cron}), {self.scheduled_timezone}"
        elif self.scheduled_time is not None:
            days = ", ".join(_WEEKDAYS[day - 1] for day in self.scheduled_weekdays or ())
            if self.recurring:
                how_often = f"every {days or 'day'}"
            elif days:
                how_often = f"once, on the next {days}"
            else:
                how_often = "once"
            words = f"{how_often}, at {self.scheduled_time} {self.scheduled_timezone}"
        else:
            words = f"every {self.interval_seconds:,} s" if self.recurring else "once"
        if self.starts_at is not None:
            words += f", from {self.local(from_datetime(self.starts_at))}"
        return words[0].lower() + words[1:]


def _next_on_the_clock(expression: str, zone: ZoneInfo, moment: Instant) -> Instant:
    """Return the first instant after `moment` at which the zone's wall clock matches a cron expression.

    cronsim is given naive wall times, because its own steps through a zone assume that clocks shift by whole hours.

    As in cron, a fixed time runs once on the day that the clocks change: in the first pass of a repeated hour, or at
    the end of a skipped one. An expression whose minute or hour starts with `*` follows the clock wherever it goes.
    """
    is_fixed = not any(field.startswith("*") for field in expression.split()[:2])

    def wall_at(instant: Instant) -> datetime:
        return to_datetime(instant).astimezone(zone).replace(tzinfo=None)

    def instants_at(wall: datetime) -> list[Instant]:
        """Return the instants at which the clock shows this time: none in a skipped hour, two in a repeated one."""
        instants = sorted({from_datetime(wall.replace(tzinfo=zone, fold=fold)) for fold in (0, 1)})
        return [instant for instant in instants if wall_at(instant) == wall]

    # If the clocks are about to go back, wall times that have passed will come again.
    ahead = 3 * HOUR
    start = min(wall_at(moment), wall_at(moment + ahead) - timedelta(microseconds=ahead))
    earliest = NEVER
    for wall in CronSim(expression, start):
        instants = instants_at(wall)
        if is_fixed:
            while not instants:
                wall += timedelta(minutes=1)
                instants = instants_at(wall)
            instants = instants[:1]
        for instant in instants:
            if instant > moment:
                earliest = min(earliest, instant)
        if instants and instants[0] > moment:
            break
    return earliest
