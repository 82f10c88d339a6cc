"""The alert on what all projects spend together."""

import pytest

from gateway.calls.call import Caller, Role
from shared.base.clock import HOUR
from shared.records import outbox
from tests.support.ledger import CHEAP, tokens_for

SET, CHANGE = "budget.account_alert.set", "budget.account_alert.change"


async def fired(ledger):
    found = await ledger.fired(account=True)
    return [(alert["period_key"], alert["value_at_event"], alert["threshold_at_event"]) for alert in reversed(found)]


@pytest.mark.anyio
async def test_it_fires_once_a_month_on_the_sum_of_all_projects_and_denies_nothing(ledger, store):
    other = Caller(Role.OPERATOR, "cli", str(ledger.owner.workspace), "other")
    await ledger.owner.ok("budget.set", {"limit_usd": 100}, caller=other)
    await ledger.owner.ok(SET, {"spend_threshold_usd": 10})
    await ledger.spend(6)
    assert await fired(ledger) == []
    for _ in range(2):
        await ledger.owner.ok("record_call", CHEAP | {"input_tokens": tokens_for(4)}, caller=other)
    assert (await ledger.check(1))["allowed"]

    alert = await ledger.ok("get_account_alert", {"with_last_fired": True})
    assert (alert["enabled"], alert["spend_threshold_usd"], alert["spent_usd"]) == (True, 10, 14)
    assert (alert["last_fired"]["scope"], alert["last_fired"]["project_id"]) == ("account", None)
    assert (await ledger.ok("list_alert_activity"))["events"] == [alert["last_fired"]]
    assert await ledger.fired() == await ledger.fired(account=True, scope="project") == []
    (notice,) = await store.read(outbox.NOTICES.all, "")
    assert notice.text == "All projects: This month has cost $10.00, and the alert is at $10.00."

    await ledger.owner.ok(SET, {"spend_threshold_usd": 15})
    await ledger.spend(2)
    ledger.clock.set("2027-04-01T00:00:00Z")
    for usd in (14, 1):
        await ledger.spend(usd)
    assert await fired(ledger) == [("2027-03-01", 10, 10), ("2027-03-01", 16, 15), ("2027-04-01", 15, 15)]


@pytest.mark.anyio
@pytest.mark.parametrize(("mute", "unmute"), [("pause", "resume"), ("snooze", "unsnooze"), ("snooze", None)])
async def test_while_it_is_muted_it_waits(ledger, mute, unmute):
    await ledger.owner.ok(SET, {"spend_threshold_usd": 1})
    muted = await ledger.owner.ok(CHANGE, {"action": mute, "hours": 1})
    assert (muted["enabled"], muted["snoozed_until"] is None) == (mute == "snooze", mute == "pause")
    await ledger.spend(2)
    alert = await ledger.ok("get_account_alert", {"with_last_fired": True})
    assert (alert["last_fired"], alert["latest_event"]["event_type"]) == (None, f"{mute}d")
    if unmute:
        await ledger.owner.ok(CHANGE, {"action": unmute})
    else:
        ledger.clock.ahead += HOUR
    await ledger.spend(1)
    assert await fired(ledger) == [("2027-03-01", 3, 1)]


@pytest.mark.anyio
async def test_once_removed_it_is_gone_and_the_changes_are_on_record(ledger):
    await ledger.owner.ok(SET, {"spend_threshold_usd": 1})
    assert (await ledger.owner.ok(CHANGE, {"action": "remove"}))["spend_threshold_usd"] is None
    await ledger.spend(2)
    assert await fired(ledger) == []
    assert await ledger.owner.refusal(CHANGE, {"action": "pause"}) == "account_alert_not_found"
    changes = (await ledger.ok("list_audit_events"))["events"]
    assert [change["action"] for change in changes[:2]] == ["account_alert.remove", "account_alert.set"]


@pytest.mark.full
def test_the_commands_set_show_and_list_it_and_a_restore_keeps_it(solar):
    assert "not set" in solar.cli("budget", "account-alert").stdout
    backup = solar.data("backup")["path"]
    assert "at $2.00 a month, on" in solar.cli("budget", "account-alert", "set", "2").stdout
    solar.data("restore", backup)
    solar.data("budget", "record", "--provider=openai", "--model=gpt-4o", "--input-tokens=1000000")
    assert "This month has cost $2.50" in solar.cli("budget", "alerts", "--account").stdout
    assert "snoozed until" in solar.cli("budget", "account-alert", "snooze", "--hours=2").stdout
