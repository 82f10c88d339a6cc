from datetime import date, timedelta
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from gateway.console.chart import Chart
from shared.base.money import DOLLAR, MAX_USD
from shared.spend.periods import Period

FIRST = date(2031, 4, 1)


def dollars(least):
    return st.integers(least, MAX_USD * DOLLAR).map(lambda amount: amount / DOLLAR)


@given(st.lists(dollars(0), min_size=1, max_size=8), dollars(1000), st.sampled_from(Period))
def test_whatever_the_amounts_every_bar_fits_and_the_dearest_can_be_seen(costs, limit, period):
    days = [
        SimpleNamespace(group_key=str(FIRST + timedelta(n)), total_cost=cost, call_count=1)
        for n, cost in enumerate(costs)
    ]
    budget = SimpleNamespace(budget_limit=limit, budget_period=period, sub_period=None)
    forecast = SimpleNamespace(insufficient_data=True, days_elapsed=len(costs), days_remaining=30 - len(costs))
    chart = Chart.build(FIRST, FIRST + timedelta(len(costs) - 1), SimpleNamespace(groups=days), budget, forecast)
    assert [bar.usd for bar in chart.bars] == costs
    assert 2 <= len(chart.grid_usd) <= 6
    assert not any(costs) or 5 <= chart.height(max(costs)) <= 100
