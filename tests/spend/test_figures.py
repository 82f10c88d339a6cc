"""A figure compares like with like, and is null where nothing was measured."""

import pytest

from shared.clock import DAY, HOUR, to_datetime
from shared.spend.periods import Period
from tests.support.ledger import tokens_for

pytestmark = pytest.mark.anyio


async def spend_evenly(ledger, now):
    """$4 a day since last month began, in the middle of every six hours."""
    ledger.clock.set(now)
    end = ledger.clock()
    for moment in range(Period.MONTHLY.start(Period.MONTHLY.start(end) - DAY) + 3 * HOUR, end, 6 * HOUR):
        await ledger.made(to_datetime(moment).isoformat(), tokens_for(1))


@pytest.mark.parametrize("now", ["2027-03-01T06:00:01Z", "2027-03-02T12:00:00Z", "2027-03-31T18:00:00Z"])
async def test_flat_spend_has_no_trend_and_is_forecast_to_go_on(ledger, now):
    await spend_evenly(ledger, now)
    assert (await ledger.ok("get_overview"))["trend_vs_last_period"] == pytest.approx(0, abs=0.01)
    forecast = await ledger.ok("get_forecast")
    assert (forecast["burn_rate_per_day"], forecast["forecast_eom"]) == pytest.approx((4, 124), rel=0.001)
    if forecast["insufficient_data"]:
        assert (forecast["ci_low"], forecast["ci_high"]) == (None, None)
    else:
        assert (forecast["ci_low"], forecast["ci_high"]) == pytest.approx((124, 124), rel=0.001)


async def test_a_call_in_the_first_second_of_a_month_stands_for_an_hour(ledger):
    ledger.clock.set("2027-04-01T00:00:00Z")
    await ledger.spend(1)
    assert (await ledger.ok("get_forecast"))["burn_rate_per_day"] == 24


async def test_an_empty_ledger_has_no_averages_or_comparisons(ledger):
    baseline, economics = await ledger.ok("get_cost_baseline"), await ledger.ok("get_unit_economics")
    assert (await ledger.ok("get_overview"))["trend_vs_last_period"] is None
    assert (baseline["mean_daily_spend"], baseline["stdev_daily_spend"]) == (None, None)
    assert {economics[name]["value"] for name in ("cost_per_request", "tokens_per_dollar", "avg_prompt_tokens")} == {
        None
    }


async def test_one_day_has_a_mean_and_no_deviation(ledger):
    await ledger.made("2027-03-09T10:00:00Z", tokens_for(3))
    baseline = await ledger.ok("get_cost_baseline")
    assert (baseline["mean_daily_spend"], baseline["stdev_daily_spend"]) == (3, None)
