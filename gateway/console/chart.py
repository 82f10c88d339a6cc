"""The geometry of the daily chart. Every position is a percentage, so it stretches while its text keeps its size."""

import math
from datetime import date, timedelta
from typing import Self

from msgspec import Struct

from gateway.operations.spend.analysis import CostForecast
from gateway.operations.spend.budget import BudgetStatus
from gateway.operations.spend.costs import Costs
from shared.spend.periods import Period

# As many dates as fit under it on a phone.
_DATES = 5
# A limit further above the dearest day than this would flatten every bar.
_FURTHEST_LIMIT = 10
_ROUND_STEPS = (1, 2, 2.5, 5, 10)
_GRID_LINES = 4


class Bar(Struct, frozen=True):
    day: date
    usd: float
    is_forecast: bool
    is_dated: bool


class Chart(Struct, frozen=True):
    bars: list[Bar]
    # The limit, spread evenly over the days of its period.
    daily_limit_usd: float
    grid_usd: list[float]

    @classmethod
    def of(cls, first: date, today: date, days: Costs, budget: BudgetStatus, forecast: CostForecast) -> Self:
        spent = {group.group_key: group.total_cost for group in days.groups}
        last = today + timedelta(0 if forecast.insufficient_data else forecast.days_remaining)
        count = (last - first).days + 1
        gap = math.ceil(count / _DATES)
        bars = []
        for offset in range(count):
            day = first + timedelta(offset)
            usd = forecast.burn_rate_per_day if day > today else spent.get(day.isoformat(), 0)
            bars.append(Bar(day, usd, day > today, offset % gap == gap // 2))
        month = forecast.days_elapsed + forecast.days_remaining
        limit = budget.budget_limit / {Period.DAILY: 1, Period.WEEKLY: 7, Period.MONTHLY: month}[budget.budget_period]
        dearest = max(bar.usd for bar in bars) or limit
        return cls(bars, limit, _grid(max(dearest, limit) if limit <= _FURTHEST_LIMIT * dearest else dearest))

    def height(self, usd: float) -> float:
        return round(100 * usd / self.grid_usd[-1], 2)


def _grid(most: float) -> list[float]:
    """Round amounts from zero to at least `most`."""
    magnitude = 10 ** math.floor(math.log10(most / _GRID_LINES))
    step = next(step * magnitude for step in _ROUND_STEPS if step * magnitude * _GRID_LINES >= most)
    return [line * step for line in range(math.ceil(most / step) + 1)]
