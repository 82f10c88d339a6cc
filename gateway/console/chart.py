"""The geometry of the daily chart. Positions are percentages, so the chart stretches while its text keeps its size."""

import math
from datetime import date, timedelta
from typing import Self

from msgspec import Struct

from gateway.operations.spend.analysis import CostForecast
from gateway.operations.spend.budget import BudgetStatus
from gateway.operations.spend.costs import CostBreakdown
from shared.spend.periods import Period

# This many dates fit under the chart on a phone.
_MAX_DATE_LABELS = 5
# A limit of more than this many times the tallest bar is left off the chart, because it would flatten every bar.
_MAX_LIMIT_RATIO = 10
_ROUND_STEPS = (1, 2, 2.5, 5, 10)
_GRID_LINES = 4


class Bar(Struct, frozen=True):
    day: date
    usd: float
    calls: int
    is_forecast: bool
    # Whether the date is printed under this bar.
    is_dated: bool


class Chart(Struct, frozen=True):
    bars: list[Bar]
    # The lowest of the project's own limits, when each is spread evenly over the days of its period.
    daily_limit_usd: float
    grid_usd: list[float]

    @classmethod
    def build(cls, first: date, today: date, days: CostBreakdown, budget: BudgetStatus, forecast: CostForecast) -> Self:
        """Build a bar for each day from `first` to today, and for the rest of the month if there is a forecast."""
        spent_by_day = {group.group_key: group.total_cost for group in days.groups}
        calls_by_day = {group.group_key: group.call_count for group in days.groups}
        forecast_days = 0 if forecast.insufficient_data else forecast.days_remaining
        bar_count = (today - first).days + 1 + forecast_days
        bars_per_label = math.ceil(bar_count / _MAX_DATE_LABELS)
        bars = []
        for offset in range(bar_count):
            day = first + timedelta(offset)
            is_forecast = day > today
            usd = forecast.burn_rate_per_day if is_forecast else spent_by_day.get(day.isoformat(), 0)
            is_dated = offset % bars_per_label == bars_per_label // 2
            calls = calls_by_day.get(day.isoformat(), 0)
            bars.append(Bar(day=day, usd=usd, calls=calls, is_forecast=is_forecast, is_dated=is_dated))

        days_in_month = forecast.days_elapsed + forecast.days_remaining
        days_in_period = {Period.DAILY: 1, Period.WEEKLY: 7, Period.MONTHLY: days_in_month}
        daily_limit = budget.budget_limit / days_in_period[budget.budget_period]
        if budget.sub_period and budget.sub_limit:
            daily_limit = min(daily_limit, budget.sub_limit / days_in_period[budget.sub_period])
        top = max(bar.usd for bar in bars) or daily_limit
        if daily_limit <= _MAX_LIMIT_RATIO * top:
            top = max(top, daily_limit)
        return cls(bars=bars, daily_limit_usd=daily_limit, grid_usd=_grid_amounts(top))

    def height(self, usd: float) -> float:
        """Return the height of an amount, as a percentage of the chart's height."""
        return round(100 * usd / self.grid_usd[-1], 2)


def _grid_amounts(top: float) -> list[float]:
    """Return evenly spaced round amounts, from zero to at least `top`."""
    magnitude = 10 ** math.floor(math.log10(top / _GRID_LINES))
    step = next(step * magnitude for step in _ROUND_STEPS if step * magnitude * _GRID_LINES >= top)
    return [line * step for line in range(math.ceil(top / step) + 1)]
