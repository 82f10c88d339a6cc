"""Forecasts and baselines of spending, which both reports and alerts use."""

import math
import statistics

from msgspec import Struct

from shared.base.clock import DAY, HOUR, Instant
from shared.spend.periods import Period
from shared.spend.selection import BY_DAY, Selection
from shared.store import Tx

# A trend needs at least this many days of data.
ENOUGH_DAYS = 3

# A 95% interval reaches this many standard errors to each side.
_Z_SCORE_95 = 1.96


class Forecast(Struct, frozen=True):
    spent: int
    per_day: int
    month_end: int
    # The bounds of the 95% interval. They are None until there are enough days to compare.
    low: int | None
    high: int | None
    # The elapsed days include today.
    days_elapsed: int
    days_remaining: int


class Baseline(Struct, frozen=True):
    days_with_data: int
    mean: int | None
    deviation: int | None


def daily_costs(tx: Tx, project_id: str, start: Instant, end: Instant) -> dict[Instant, int]:
    """Return the cost of each day that had a call, keyed by the start of the day."""
    groups = Selection(project_id, start, end).groups(tx, BY_DAY)
    return {day: sums.cost for (day,), sums in groups.items()}


def forecast(tx: Tx, project_id: str, now: Instant) -> Forecast:
    """Forecast the month's cost, assuming that spending goes on at its rate so far. Today counts as a partial day."""
    start = Period.MONTHLY.start(now)
    end = Period.MONTHLY.end(now)
    tomorrow = Period.DAILY.end(now)
    costs = daily_costs(tx, project_id, start, tomorrow)
    spent = sum(costs.values())
    # Without a minimum, one call in the month's first seconds would be extrapolated to millions of calls.
    elapsed = max(now - start, HOUR)
    per_day = spent * DAY // elapsed
    month_end = spent * (end - start) // elapsed
    low = high = None
    if elapsed >= (ENOUGH_DAYS - 1) * DAY:
        residuals = []
        for day in range(start, tomorrow, DAY):
            expected = per_day * min(now - day, DAY) / DAY
            residuals.append(costs.get(day, 0) - expected)
        margin = _margin(residuals, elapsed / DAY, (end - now) / DAY)
        low = max(spent, month_end - margin)
        high = month_end + margin
    return Forecast(
        spent=spent,
        per_day=per_day,
        month_end=month_end,
        low=low,
        high=high,
        days_elapsed=(tomorrow - start) // DAY,
        days_remaining=(end - tomorrow) // DAY,
    )


def _margin(residuals: list[float], days_elapsed: float, days_remaining: float) -> int:
    """Return half the width of the 95% interval, given how far each day's cost was from the average."""
    variance = sum(residual**2 for residual in residuals) / (days_elapsed - 1)
    # The first term is the variation of the remaining days, and the second is the uncertainty of the average.
    return round(_Z_SCORE_95 * math.sqrt(variance * (days_remaining + days_remaining**2 / days_elapsed)))


def change_from_last_month(tx: Tx, spent: int, now: Instant) -> float | None:
    """Return the change in percent between this month's spending in all projects and the same part of last month.

    Return None if that part of last month cost nothing.
    """
    start = Period.MONTHLY.start(now)
    last_start = Period.MONTHLY.start(start - 1)
    elapsed = now + 1 - start
    # More of this month may have passed than last month had in all, so spending rates are compared.
    compared = min(elapsed, start - last_start)
    before = Selection(None, last_start, last_start + compared).total(tx).cost
    return 100 * (spent * compared / (before * elapsed) - 1) if before else None


def baseline(tx: Tx, project_id: str, lookback_days: int, now: Instant) -> Baseline:
    """Return the mean and the standard deviation of the daily cost, over the days before today that had a call."""
    today = Period.DAILY.start(now)
    days = list(daily_costs(tx, project_id, today - lookback_days * DAY, today).values())
    mean = sum(days) // len(days) if days else None
    deviation = round(statistics.stdev(days)) if len(days) > 1 else None
    return Baseline(len(days), mean, deviation)


def unit_costs(tx: Tx, project_id: str, lookback_days: int, now: Instant) -> tuple[int, int] | None:
    """Return the average cost of a priced call over the last 24 hours, and over the days before them.

    Return None until both windows have enough data.
    """
    end = now - now % HOUR + HOUR
    recent = Selection(project_id, end - DAY, end).total(tx)
    days = Selection(project_id, end - DAY - lookback_days * DAY, end - DAY).groups(tx, BY_DAY).values()
    calls = recent.calls - recent.unpriced_calls
    earlier_calls = sum(day.calls - day.unpriced_calls for day in days)
    if not calls or not earlier_calls or len(days) < ENOUGH_DAYS:
        return None
    return recent.cost // calls, sum(day.cost for day in days) // earlier_calls
