"""A figure compares like with like, and is null where nothing was measured."""

import random

import pytest

from shared.base.clock import DAY, HOUR, to_datetime
from shared.spend import events, run_counts
from shared.spend.periods import Period
from shared.spend.projects import DEFAULT_ID
from shared.spend.selection import Selection
from shared.spend.usage import Tokens
from shared.tasks.endings import ModelCall
from shared.tasks.runs import metering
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


async def test_the_mean_latency_is_of_the_calls_that_were_timed(ledger):
    async def latency():
        (provider,) = (await ledger.ok("get_project_status"))["providers"]
        return provider["timed_calls"], provider["avg_latency_ms"]

    for _ in range(3):
        await ledger.spend(1)
    assert await latency() == (0, None)
    await ledger.spend(1, latency_ms=1000)
    assert await latency() == (1, 1000)
    assert [event["latency_ms"] for event in (await ledger.ok("list_cost_events"))["items"]] == [1000, None, None, None]


async def test_a_tasks_calls_give_no_drift_success_rate_or_latency_and_dilute_none(ledger, gateway):
    async def health():
        (provider,) = (await ledger.ok("get_project_status"))["providers"]
        return [provider[name] for name in ("total_calls", "error_count", "success_rate", "avg_latency_ms")]

    async def drift():
        found = await ledger.ok("get_cost_drift")
        return [found[name] for name in ("actual_total", "difference", "insufficient_data", "missing_estimate_count")]

    model = {"provider": "anthropic", "model": "m"}
    await ledger.owner.ok("prices.set", model | {"input": 1, "output": 1})
    _, claim = await gateway.active(provider="claude", instructions="Look.")
    calls = [ModelCall(name, "m", Tokens(input_tokens=tokens_for(1))) for name in "abc"]
    await gateway.store.write(metering.charge, claim.run_id, calls, False)
    assert (await health(), await drift()) == ([3, None, None, None], [None, None, True, 3])

    await ledger.confirm(await ledger.check(2, **model), 1, latency_ms=400)
    await ledger.spend(0, **model, status="error")
    assert (await health(), await drift()) == ([5, 1, 0.5, 400], [1, -1, False, 4])


@pytest.mark.parametrize("seed", range(4))
async def test_the_runs_of_any_window_are_counted_once_in_whatever_order_calls_come_and_go(ledger, store, seed):
    chance, now = random.Random(seed), ledger.clock()

    def moment():
        at = now - chance.randrange(12 * HOUR)
        return chance.choice([at, at - at % HOUR])

    def check_windows(tx):
        made = [(event, event.receipt.agent_run_id) for event in events.EVENTS.all(tx, "WHERE status = 'success'")]
        for _ in range(40):
            start, end = sorted((moment(), chance.choice(made)[0].at))
            named = [(run, event.cost) for event, run in made if run and start <= event.at < end]
            assert run_counts.count_in_window(tx, DEFAULT_ID, start, end) == len(dict(named))
            assert Selection(DEFAULT_ID, start, end).total(tx).named_run_cost == sum(cost for _, cost in named)

    def withdraw_some(tx, now):
        for event in chance.sample(events.EVENTS.all(tx, "ORDER BY id"), 30):
            events.withdraw(tx, event)

    for _ in range(70):
        run, status = chance.choice([None, *"abcdefghijkl"]), chance.choice([*["success"] * 4, "budget_denied"])
        await ledger.made(to_datetime(moment()).isoformat(), chance.randrange(3), agent_run_id=run, status=status)
    await store.read(check_windows)
    await store.write(withdraw_some)
    await store.read(check_windows)
