import pytest

from shared.base.clock import HOUR
from shared.records import outbox
from tests.support.ledger import DEAR

pytestmark = pytest.mark.anyio

M = 1_000_000


async def figures(ledger, rule_type):
    found = await ledger.fired(rule_type=rule_type)
    return [(alert["period_key"], alert["value_at_event"], alert["threshold_at_event"]) for alert in reversed(found)]


async def three_ordinary_days(ledger):
    for day in (6, 7, 8):
        await ledger.made(f"2027-03-0{day}T10:00:00Z", M)


async def test_a_threshold_fires_once_in_each_period_into_the_history_and_the_outbox(ledger):
    await ledger.limit(10, period="daily", mode="alert_only")
    await ledger.rule("budget_threshold", percent=50)
    await ledger.check(9)
    for usd in (4, 1, 1):
        await ledger.spend(usd)
    ledger.clock.set("2027-03-11T01:00:00Z")
    await ledger.spend(6)
    assert await figures(ledger, "budget_threshold") == [("2027-03-10", 5, 5), ("2027-03-11", 6, 5)]
    notices = await ledger.sql("SELECT text FROM outbox WHERE kind = 'spend_alert' ORDER BY id")
    assert [text for (text,) in notices] == [
        f"Project default: The daily limit of $10.00 is {n}% spent." for n in (50, 60)
    ]


async def test_a_raised_limit_is_worth_a_new_alert(ledger):
    for limit in (1, 2):
        await ledger.limit(limit)
        await ledger.spend(1)
    assert await figures(ledger, "budget_threshold") == [("2027-03-01", 1, 1), ("2027-03-01", 2, 2)]


async def test_a_hard_limit_alerts_when_it_first_denies(ledger):
    await ledger.limit(1)
    for _ in range(2):
        await ledger.check(2)
    assert await figures(ledger, "budget_denied") == [("2027-03-01", 0, 1)]


async def test_a_forecast_overrun_fires_when_the_month_is_heading_past_it(ledger):
    await ledger.rule("forecast_overrun", spend_threshold_usd=31)
    for usd in (10, 10, 10):
        await ledger.spend(usd)
    assert await figures(ledger, "forecast_overrun") == [("2027-03-01", pytest.approx(10 / 9.5 * 31, rel=1e-4), 31)]


async def test_a_runaway_run_fires_once_for_each_run_by_its_cost_or_its_pace(ledger):
    await ledger.rule("runaway_run", spend_threshold_usd=2, call_threshold=3, window_minutes=5)
    for run, usd in (("dear", 2), ("dear", 2), (None, 9), *[("busy", 0.1)] * 4):
        await ledger.spend(usd, agent_run_id=run)
    assert [alert[1:] for alert in await figures(ledger, "runaway_run")] == [(2, 2), (3, 3)]
    assert (await ledger.check(1, agent_run_id="dear"))["allowed"]


async def test_a_daily_anomaly_needs_three_days_to_compare_with(ledger):
    await ledger.rule("daily_anomaly", multiplier=3)
    await ledger.spend(3)
    await three_ordinary_days(ledger)
    assert await ledger.fired() == []
    for _ in range(2):
        await ledger.spend(0.5)
    assert await figures(ledger, "daily_anomaly") == [("2027-03-10", 3.5, 3)]


async def test_a_unit_cost_anomaly_goes_by_the_cost_of_a_call_and_not_their_number(ledger):
    await three_ordinary_days(ledger)
    await ledger.rule("unit_cost_anomaly", multiplier=2)
    for _ in range(5):
        await ledger.spend(1)
    assert await ledger.fired() == []
    await ledger.spend(1, **DEAR)
    assert await figures(ledger, "unit_cost_anomaly") == [("2027-03-10", 2.5, 2)]


async def test_a_snooze_mutes_a_cap_and_a_pause_lifts_it(ledger):
    key = await ledger.rule("scoped_budget", scope="model", match="cheap", limit=1)
    await ledger.change(key, "snooze", hours=1)
    await ledger.spend(1)
    assert ((await ledger.check(1))["allowed"], await ledger.fired()) == (False, [])
    ledger.clock.ahead += HOUR
    await ledger.change(key[:6], "pause")
    await ledger.spend(1)
    assert ((await ledger.check(1))["allowed"], await ledger.fired()) == (True, [])
    await ledger.change(key, "resume")
    await ledger.spend(1)
    assert await figures(ledger, "scoped_budget") == [("2027-03-01", 3, 1)]
    activity = (await ledger.ok("list_alert_activity"))["events"]
    assert [event["event_type"] for event in activity] == ["fired", "resumed", "paused", "snoozed"]
    assert len((await ledger.ok("list_alert_activity", {"event_type": "paused"}))["events"]) == 1


async def test_the_alert_reads_show_how_each_delivery_stands(ledger, store):
    for percent in (1, 2, 3, 4):
        await ledger.rule("budget_threshold", percent=percent)
    await ledger.spend(5)
    delivered, retrying, failed, _ = await store.read(outbox.NOTICES.all, "ORDER BY id")
    await store.write(outbox.record_delivery, delivered)
    await store.write(outbox.record_failure, retrying, "It is down.", ledger.clock() + HOUR)
    await store.write(outbox.record_failure, failed, "It was rejected.", None)

    async def states(operation, **arguments):
        return [event["delivery"]["status"] for event in (await ledger.ok(operation, arguments))["events"]]

    assert await states("list_alert_events") == ["pending", "failed", "retrying", "delivered"]
    assert await states("list_alert_events", failed_only=True) == ["failed"]
    assert await states("list_open_alert_deliveries") == ["pending", "retrying"]
    assert await states("list_alert_events", account=True) == []


@pytest.mark.parametrize(
    "condition",
    [
        {"type": "runaway_run", "spend_threshold_usd": 1, "call_threshold": 5},
        {"type": "scoped_budget", "scope": "tag", "match": "team", "limit": 1},
        {"type": "scoped_budget", "scope": "model", "match": "m", "match_value": "v", "limit": 1},
    ],
)
async def test_a_rule_that_could_never_apply_is_refused(ledger, condition):
    assert await ledger.owner.refusal("budget.rule.add", {"condition": condition}) == "rule_invalid"


async def test_a_project_has_at_most_fifty_rules(ledger):
    for percent in (*range(1, 50), 7):
        await ledger.rule("budget_threshold", percent=percent)
    one_more = {"condition": {"type": "budget_threshold", "percent": 50}}
    assert await ledger.owner.refusal("budget.rule.add", one_more) == "rule_invalid"


async def test_a_threshold_watches_the_second_limit_too(ledger):
    await ledger.limit(100, sub_period="daily", sub_limit_usd=2)
    await ledger.spend(2)
    assert await figures(ledger, "budget_threshold") == [("2027-03-10", 2, 2)]
