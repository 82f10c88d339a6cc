"""Where spending is heading, and what is usual. Both reports and alerts go by these."""

import math
import statistics

from msgspec import Struct

from shared.base.clock import DAY, HOUR, Instant
from shared.spend.periods import Period
from shared.spend.selection import BY_DAY, Selection
from shared.store import Tx

ENOUGH_DAYS = 3

# Standard errors on each side of a 95% interval.
_SPREAD = 1.96


class Forecast(Struct, frozen=True):
    spent: int
    per_day: int
    month_end: int
    # None until there are days to compare.
    low: int | None
    high: int | None
    # Today is one of them.
    days_elapsed: int
    days_remaining: int


class Baseline(Struct, frozen=True):
    days_with_data: int
    mean: int | None
    deviation: int | None


def daily_costs(tx: Tx, project_id: str, start: Instant, end: Instant) -> dict[Instant, int]:
    """Of the days that had a call."""
    return {day: sums.cost for (day,), sums in Selection(project_id, start, end).groups(tx, BY_DAY).items()}


def forecast(tx: Tx, project_id: str, now: Instant) -> Forecast:
    """The rest of the month is taken to go at the rate that it has so far. Today counts by the part that has passed."""
    start, end = Period.MONTHLY.start(now), Period.MONTHLY.end(now)
    tomorrow = Period.DAILY.end(now)
    costs = daily_costs(tx, project_id, start, tomorrow)
    spent = sum(costs.values())
    # One call in the month's first seconds would otherwise stand for millions.
    elapsed = max(now - start, HOUR)
    per_day, month_end = spent * DAY // elapsed, spent * (end - start) // elapsed
    low = high = None
    if elapsed >= (ENOUGH_DAYS - 1) * DAY:
        surprises = [costs.get(day, 0) - per_day * min(now - day, DAY) / DAY for day in range(start, tomorrow, DAY)]
        margin = _margin(surprises, elapsed / DAY, (end - now) / DAY)
        low, high = max(spent, month_end - margin), month_end + margin
    return Forecast(spent, per_day, month_end, low, high, (tomorrow - start) // DAY, (end - tomorrow) // DAY)


def _margin(surprises: list[float], days_elapsed: float, days_remaining: float) -> int:
    """Half the width of the interval, from how far each day's cost was from the average."""
    variance = sum(surprise**2 for surprise in surprises) / (days_elapsed - 1)
    # The days to come vary, and so may the average that they are guessed from.
    return round(_SPREAD * math.sqrt(variance * (days_remaining + days_remaining**2 / days_elapsed)))


def change_from_last_month(tx: Tx, spent: int, now: Instant) -> float | None:
    """In percent: this month's spend over all projects, against as much of last month. None if that cost nothing."""
    start = Period.MONTHLY.start(now)
    last_start = Period.MONTHLY.start(start - 1)
    elapsed = now + 1 - start
    # Last month may have been shorter than this one is already, so it is their rates that are compared.
    compared = min(elapsed, start - last_start)
    before = Selection(None, last_start, last_start + compared).total(tx).cost
    return 100 * (spent * compared / (before * elapsed) - 1) if before else None


def baseline(tx: Tx, project_id: str, lookback_days: int, now: Instant) -> Baseline:
    """Of the days before today that had a call."""
    today = Period.DAILY.start(now)
    days = list(daily_costs(tx, project_id, today - lookback_days * DAY, today).values())
    mean = sum(days) // len(days) if days else None
    deviation = round(statistics.stdev(days)) if len(days) > 1 else None
    return Baseline(len(days), mean, deviation)


def unit_costs(tx: Tx, project_id: str, lookback_days: int, now: Instant) -> tuple[int, int] | None:
    """The cost of a priced call over the last 24 hours and over the days before, once there is enough of both."""
    end = now - now % HOUR + HOUR
    recent = Selection(project_id, end - DAY, end).total(tx)
    days = Selection(project_id, end - DAY - lookback_days * DAY, end - DAY).groups(tx, BY_DAY).values()
    calls, earlier_calls = recent.calls - recent.unpriced_calls, sum(day.calls - day.unpriced_calls for day in days)
    if not calls or not earlier_calls or len(days) < ENOUGH_DAYS:
        return None
    return recent.cost // calls, sum(day.cost for day in days) // earlier_calls
