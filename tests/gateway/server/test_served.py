"""Our client against our server: the same answers as the embedded ledger gives."""

import asyncio

import pytest

from gateway.calls.call import Role
from gateway.operations import registry
from gateway.operations.spend.tools import READS, WRITERS
from shared.base import ids
from shared.base.clock import HOUR
from shared.spend.remote import credentials
from shared.spend.remote.routes import ROUTES
from tests.support.ledger import CHEAP, planned, receipt, record_many, tokens_for

pytestmark = pytest.mark.anyio

ODD_NAME = "../a b/é?#%2F"
NEEDED = {
    "list_tag_values": {"key": "team", "prefix": "w"},
    "get_agent_run": {"run": ODD_NAME},
    "simulate_costs": CHEAP,
    "list_priced_models": {"query": "cheap"},
    "list_budget_rules": {"with_last_fired": True},
    "get_costs": {"tag": ["team=wéb & co"], "group_by": "agent_run"},
    "plan_preview": {"tier": "team", "interval": "year"},
}
# They say who asks.
PERSONAL = ("get_whoami", "list_team_members")


@pytest.fixture
async def member(team, connect, monkeypatch):
    monkeypatch.setenv("SOLAR_API_KEY", await team.key())
    async with connect(team.url, agent_run_id=ODD_NAME, tags={"team": "wéb & co"}) as connected:
        yield connected


def test_every_operation_that_is_forwarded_has_a_way_there():
    composed = {"record_call", "list_budget_rules", "spend.summary"}
    forwarded = {found.name for found in registry.offered_to(Role.OPERATOR) if found.is_forwarded}
    assert len({*READS, *WRITERS} & forwarded) == 37
    assert forwarded - ROUTES.keys() == composed


async def test_every_read_answers_as_it_does_on_the_servers_own_machine(team, member, home, monkeypatch, clock):
    await team.owner.ok("budget.set", {"limit_usd": 1})
    await member.ok("record_call", CHEAP | {"input_tokens": tokens_for(2)})
    credentials.store(home, team.url, "login", "{0}:{0}".format(await team.login("admin")))
    monkeypatch.delenv("SOLAR_API_KEY")
    (home.config).write_text('default_project = "default"')
    instant = clock()
    monkeypatch.setattr(team.owner.store, "now", lambda: instant)
    for name in {*READS, "spend.summary"} - {*PERSONAL}:
        theirs, ours = [await side.call(name, NEEDED.get(name)) for side in (team.owner, member)]
        assert (name, ours["schema"], ours["data"]) == (name, theirs["schema"], theirs["data"])
        assert ours["ok"] or ours["error"]["code"] == "billing_preview_unavailable"
    identity, roster = [await member.ok(name) for name in PERSONAL]
    assert (identity["your_role"], identity["auth_type"], [identity["user"]]) == ("admin", "login", roster["members"])


async def test_an_admin_sets_the_account_alert_and_no_key_reaches_it(team, member):
    reader, admin, key = await team.login("member"), await team.login("admin"), await team.key()
    unset = await team.get("/account/alerts", reader)
    assert (unset.status_code, unset.json()["detail"]["code"]) == (404, "account_alert_not_found")
    path, alert = "/solar/budget.account_alert.set", {"spend_threshold_usd": 1}
    assert [(await team.post(path, token, alert)).status_code for token in (key, reader, admin)] == [403, 403, 200]
    await member.ok("record_call", CHEAP | {"input_tokens": tokens_for(2)})
    (fired,) = (await team.get("/account/alert-events", reader)).json()["events"]
    asked = {"rules": [{"project_id": None, "rule_key": "account_spend"}]}
    assert (await team.post("/account/alerts/latest-events", reader, asked)).json()["events"] == [fired]
    assert (await member.ok("list_alert_events", {"scope": "account"}))["events"] == []


async def test_a_confirmation_inherits_from_its_check_and_an_id_has_one_effect(team, member):
    key = ids.ordered_id()
    checked = await member.ok("budget_check", planned(3), operation_id=key)
    assert checked["cost_usd"] == 3
    assert await member.ok("budget_check", planned(3), operation_id=key) == checked
    assert await member.ok("budget_check", operation_id=key, recover_only=True) == checked
    assert await member.refusal("budget_check", planned(4), operation_id=key) == "operation_conflict"
    used = {"reservation_id": checked["reservation_id"], "input_tokens": tokens_for(1)}
    assert [(await member.ok("budget_confirm", used))["cost_usd"] for _ in range(2)] == [1, 1]
    (event,) = (await team.owner.ok("list_cost_events"))["items"]
    assert (event["model"], event["tags"], event["cost"]) == ("cheap", {"team": "wéb & co"}, 1)
    spare = await member.ok("budget_check", planned(2))
    assert (await member.ok("budget_release", {"reservation_id": spare["reservation_id"]}))["released_usd"] == 2
    assert (await member.ok("budget_status"))["current_usage"] == 1
    assert await member.sql("SELECT COUNT(*) FROM spend_events") == [(0,)]


async def test_a_batch_keeps_each_estimate_and_is_recovered_from_the_server(team, member):
    await team.owner.ok("budget.set", {"limit_usd": 5})
    key, checks = ids.ordered_id(), [planned(1, estimated_output_tokens=tokens_for(1)), planned(3)]
    batch = await member.ok("budget_check_batch", {"checks": checks, "no_record": True}, operation_id=key)
    assert [(item["result"]["allowed"], item["result"]["cost_usd"]) for item in batch["items"]] == [
        (True, 3),
        (False, 3),
    ]
    assert await member.ok("budget_check_batch", operation_id=key, recover_only=True) == batch | {"mode": "recover"}
    await member.ok("budget_check_batch", {"record_only": [batch["items"][1]["recording_retry"]]}, operation_id=key)
    assert (await member.ok("get_cost_total"))["savings"]["blocked_call_count"] == 1


async def test_many_callers_at_once_get_no_hold_past_the_limit(team, member):
    await team.owner.ok("budget.set", {"limit_usd": 7})
    decisions = await asyncio.gather(*(member.ok("budget_check", planned(1)) for _ in range(30)))
    assert sum(decision["allowed"] for decision in decisions) == 7


async def test_pages_are_whole_for_all_pages_and_for_solwyns_clients(team, member):
    await team.owner.store.write(record_many, 640, {})
    assert len((await member.ok("list_cost_events", {"limit": 100, "all_pages": True}))["items"]) == 640
    assert len((await member.ok("list_cost_events", {"limit": 100}))["items"]) < 40
    assert len((await team.get("/projects/default/costs/events?limit=100", await team.key())).json()["items"]) == 100


async def test_all_pages_follows_the_servers_cursors(member):
    for _ in range(3):
        await member.ok("record_call", CHEAP)
    listed = await member.ok("list_cost_events", {"limit": 1, "all_pages": True})
    assert (len({event["id"] for event in listed["items"]}), listed["has_more"]) == (3, False)


@pytest.mark.parametrize("order", [("confirm", "ingest"), ("ingest", "confirm")])
async def test_an_sdks_two_reports_of_a_call_charge_it_once_in_either_order(team, order):
    key = await team.key()
    checked = (
        await team.post("/budgets/check", key, CHEAP | {"estimated_input_tokens": 1, "uncounted_calls": 2})
    ).json()
    assert None not in checked.values()
    event = receipt("2027-01-01T00:00:00Z", tokens_for(1), status="error", lease_id="x", service_tier="")
    confirm = {"reservation_id": checked["reservation_id"], "token_details": {"input_tokens": tokens_for(1)}}
    requests = {
        "confirm": ("/budgets/confirm", key, CHEAP | confirm | {"call_id": event["call_id"]}),
        "ingest": ("/metadata/ingest", key, [event]),
    }
    assert {(await team.post(*requests[name])).status_code for name in order * 2} == {202, 204}
    status = await team.owner.ok("budget_status")
    assert (status["spent_usd"], status["held_usd"]) == (1, 0)
    assert await team.owner.sql("SELECT status FROM spend_events") == [("error",)]
    assert (await team.owner.ok("budget_uncounted"))["uncounted_calls"] == 2


async def test_a_runs_hold_lasts_while_it_is_renewed_and_is_not_revived_past_the_limit(team, clock):
    await team.owner.ok("budget.set", {"limit_usd": 10})
    key, run_id = await team.key(), ids.ordered_id()
    request = {"run_id": run_id, "name": "run", "provider": "acme", "tags": {}, "nanodollars": 25 * 10**9}

    async def renew(after_seconds):
        clock.ahead += after_seconds * 10**6
        beside = {"operation_id": clock.operation_id()}
        verdict = (await team.post("/solar/ledger.hold_run", key, {"wish": request}, beside)).json()
        return verdict["stop"]["code"] if verdict["stop"] else (await team.owner.ok("budget_status"))["held_usd"]

    assert await renew(0) == 10
    await team.post("/metadata/ingest", key, [receipt("2027-01-01T00:00:00Z", tokens_for(4), agent_run_id=run_id)])
    assert [await renew(200), await renew(200)] == [6, 6]
    clock.ahead += HOUR
    assert (await team.owner.ok("budget_check", planned(1)))["allowed"]
    assert await renew(0) == "budget_exceeded"
    audited = await team.owner.sql("SELECT outcome FROM audit WHERE operation = 'ledger.hold_run' ORDER BY id")
    assert audited == [("ok",), ("ok",), ("ok",), ("budget_exceeded",)]
