"""Each read, on one small history whose figures are worked out by hand."""

import json

import pytest

from shared.base.limits import RESULT_BYTES
from shared.spend.projects import DEFAULT_ID
from tests.support.ledger import DEAR, planned

pytestmark = pytest.mark.anyio

M = 1_000_000


@pytest.fixture
async def past(ledger):
    """The week has $1 + $4 + $30 + $2 + $0 + unpriced; earlier in March there is $5, and in February $20."""
    failover = {"is_provider_fallback": True, "requested_provider": "acme", "requested_model": "cheap"}
    failover |= {"failover_reason": "primary_error", "failover_error_class": "Timeout"}
    await ledger.made("2027-02-26T10:00:00Z", 20 * M)
    await ledger.made("2027-03-02T10:00:00Z", 5 * M, tags={"team": "a"})
    await ledger.made(
        "2027-03-07T10:00:00Z",
        M,
        agent_run_id="one",
        agent_run_name="Nightly Review",
        latency_ms=100,
        tags={"team": "a"},
    )
    await ledger.made(
        "2027-03-08T10:00:00Z", 2 * M, M, agent_run_id="one", latency_ms=200, tags={"team": "a", "env": "prod"}
    )
    await ledger.made(
        "2027-03-09T10:00:00Z", M, M, **DEAR, **failover, agent_run_id="two", parent_agent_run_id="one",
        service_tier="flex", provider_region="eu", tags={"team": "b", "env": "prod"},
    )  # fmt: skip
    await ledger.made(
        "2027-03-10T09:00:00Z", 2 * M, status="error", is_model_fallback=True, latency_ms=600, tags={"Team": "ab"}
    )
    await ledger.made("2027-03-10T10:00:00Z", M, provider="ollama", model="llama", modality="embedding")
    await ledger.made("2027-03-10T11:00:00Z", M, provider="nobody", model="new")
    return ledger


def costs(report):
    return {group["group_key"]: group["total_cost"] for group in report["groups"]}


def some(found, *names):
    return tuple(found[name] for name in names)


async def test_budget_status(past):
    await past.limit(200, sub_period="weekly", sub_limit_usd=100)
    await past.check(3)
    status = await past.ok("budget_status")
    # All of it was charged today, whenever the calls were made.
    assert some(status, "current_usage", "remaining_budget", "utilization_pct", "sub_usage") == (65, 135, 32.5, 65)
    assert some(status, "period_date", "sub_period", "sub_limit", "project_id") == (
        "2027-03-01",
        "weekly",
        100,
        DEFAULT_ID,
    )
    assert [rule["percent"] for rule in status["thresholds"]] == [100]
    assert await past.refusal("budget_status", {"project_id": "nowhere"}) == "project_not_found"


async def test_get_project_status(past):
    status = await past.ok("get_project_status")
    acme, _, _, zenith = status["providers"]
    assert some(acme, "provider", "total_calls", "error_count", "success_rate", "avg_latency_ms") == (
        "acme",
        3,
        1,
        0.6667,
        300,
    )
    assert [
        some(one, "failover_count", "model_failover_count", "provider_failover_count") for one in (acme, zenith)
    ] == [(1, 1, 0), (1, 0, 1)]
    assert status["budget"]["remaining_budget"] == 38


async def test_get_forecast(past):
    forecast = await past.ok("get_forecast")
    assert some(forecast, "current_spend", "burn_rate_per_day", "forecast_eom") == pytest.approx(
        (42, 42 / 9.5, 42 / 9.5 * 31), rel=1e-4
    )
    assert some(forecast, "days_elapsed", "days_remaining", "period_end", "insufficient_data") == (
        10,
        21,
        "2027-03-31",
        False,
    )
    # Nine whole days cost 5, 1, 4, 30 and nothing, and half of today has cost 2.
    rate = 42 / 9.5
    variance = (sum((day - rate) ** 2 for day in (5, 1, 4, 30, 0, 0, 0, 0, 0)) + (2 - rate / 2) ** 2) / 8.5
    margin = 1.96 * (variance * (21.5 + 21.5**2 / 9.5)) ** 0.5
    assert some(forecast, "ci_low", "ci_high") == (42, pytest.approx(rate * 31 + margin, rel=1e-4))


@pytest.mark.parametrize(
    ("group_by", "expected"),
    [
        (None, {"dear": 30, "cheap": 7, "llama": 0, "new": 0}),
        ("provider", {"zenith": 30, "acme": 7, "nobody": 0, "ollama": 0}),
        ("modality", {"text": 37, "embedding": 0}),
        ("day", {"2027-03-07": 1, "2027-03-08": 4, "2027-03-09": 30, "2027-03-10": 2}),
        ("status", {"success": 35, "error": 2}),
        ("service_tier", {"flex": 30, None: 7}),
        ("provider_region", {"eu": 30, None: 7}),
        ("failover_reason", {"primary_error": 30, None: 7}),
        ("tag:team", {"b": 30, "a": 5, None: 2}),
    ],
)
async def test_get_costs_groups(past, group_by, expected):
    report = await past.ok("get_costs", {"group_by": group_by})
    assert (list(costs(report).items()), report["total_cost"], report["truncated"]) == (
        list(expected.items()),
        37,
        False,
    )


async def test_get_costs_by_run_and_within_a_tag(past):
    groups = (await past.ok("get_costs", {"group_by": "agent_run"}))["groups"]
    assert [some(group, "agent_run_name", "total_cost") for group in groups] == [
        ("two", 30),
        ("Nightly Review", 5),
        ("_auto-app-2027-03-10", 2),
    ]
    assert costs(await past.ok("get_costs", {"group_by": "tag:team", "tag": ["env=prod"]})) == {"b": 30, "a": 4}


async def test_get_costs_over_the_account(past):
    report = await past.ok("get_costs", {"account": True, "provider": "acme"})
    (group,) = report["groups"]
    assert some(group, "project_name", "total_cost", "current_period_cost") == ("default", 7, 62)
    assert ([day["cost"] for day in group["daily"]], "project_id" in report) == ([1, 4, 2], False)
    for wrong in ({"project_id": DEFAULT_ID}, {"group_by": "status"}, {"tag": ["a=b"]}):
        assert await past.refusal("get_costs", {"account": True} | wrong) == "invalid_cost_query"


async def test_get_costs_stops_at_100_groups_and_says_so(ledger):
    for number in range(101):
        await ledger.spend((number + 1) / 100, tags={"n": str(number)})
    report = await ledger.ok("get_costs", {"group_by": "tag:n"})
    assert (len(report["groups"]), report["truncated"], report["total_cost"], "0" in costs(report)) == (
        100,
        True,
        51.51,
        False,
    )


@pytest.mark.parametrize(
    ("filters", "cost", "calls"),
    [
        ({}, 37, 6),
        ({"time_range": "30d"}, 62, 8),
        ({"from_": "2027-03-08T11:00:00+01:00", "to": "2027-03-09T10:00:00Z", "time_range": "90d"}, 4, 1),
        ({"model": "cheap"}, 7, 3),
        ({"provider": "Zenith"}, 30, 1),
        ({"modality": "embedding"}, 0, 1),
        ({"status": "error"}, 2, 1),
        ({"service_tier": "flex"}, 30, 1),
        ({"provider_region": "eu"}, 30, 1),
        ({"failover_reason": "primary_error"}, 30, 1),
        ({"model_fallback": True}, 2, 1),
        ({"provider_fallback": False}, 7, 5),
        ({"agent_run": "one"}, 5, 2),
        ({"tag": ["env=prod"]}, 34, 2),
        ({"tag": ["env=prod", "team=a"], "agent_run": "one"}, 4, 1),
        ({"model": "' OR 1=1 --"}, 0, 0),
    ],
)
async def test_get_cost_total_and_list_cost_events_take_every_filter(past, filters, cost, calls):
    assert some(await past.ok("get_cost_total", filters), "total_cost", "call_count") == (cost, calls)
    items = (await past.ok("list_cost_events", filters))["items"]
    assert (sum(item["cost"] for item in items), len(items)) == (cost, calls)


async def test_get_cost_total_counts_tokens_and_keeps_denials_under_savings(past):
    await past.limit(1)
    await past.check(3, estimated_output_tokens=M)
    total = await past.ok("get_cost_total")
    assert some(total, "total_input_tokens", "total_output_tokens", "unpriced_call_count", "local_call_count") == (
        8 * M,
        2 * M,
        1,
        1,
    )
    assert total["savings"] == {
        "saved_cost": 3,
        "saved_cost_upper": 5,
        "saved_input_tokens": 3 * M,
        "blocked_call_count": 1,
    }


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ({"from_": "2027-03-01T00:00:00Z"}, "custom_window_pair_required"),
        ({"from_": "2027-03-01T00:00:00Z", "to": "2027-03-01T00:00:00Z"}, "custom_window_invalid"),
        ({"from_": "2027-03-01T00:00:00", "to": "2027-03-02T00:00:00Z"}, "invalid_arguments"),
        ({"tag": ["a=1", "a=2"]}, "invalid_cost_query"),
        ({"tag": ["a"]}, "invalid_arguments"),
        ({"group_by": "cost"}, "invalid_arguments"),
    ],
)
async def test_a_query_that_cannot_be_answered_says_why(ledger, arguments, code):
    assert await ledger.refusal("get_costs", arguments) == code


async def test_list_cost_events(past):
    unpriced, local, *_ = (await past.ok("list_cost_events"))["items"]
    assert some(unpriced, "model", "is_unpriced", "created_at") == ("new", True, "2027-03-10T11:00:00Z")
    assert some(local, "cost", "is_unpriced", "input_tokens") == (0, False, M)


async def test_all_pages_stops_at_ten_and_keeps_the_first_unread_cursor(ledger):
    for number in range(23):
        await ledger.made("2027-03-10T11:00:00Z", number, tags={"t": "x"})
    for filters in ({}, {"tag": ["t=x"]}):
        first = await ledger.call("list_cost_events", {"limit": 2, "all_pages": True} | filters)
        assert (first["error"]["code"], len(first["data"]["items"])) == ("page_limit", 20)
        rest = await ledger.ok(
            "list_cost_events", {"limit": 2, "all_pages": True, "cursor": first["recovery"]["cursor"]} | filters
        )
        assert [item["input_tokens"] for item in first["data"]["items"] + rest["items"]] == list(range(22, -1, -1))
        assert some(rest, "next_cursor", "has_more") == (None, False)


async def test_all_pages_reads_whole_pages_while_a_single_page_stays_short(ledger):
    await ledger.made_many(640)
    assert len((await ledger.ok("list_cost_events", {"limit": 100, "all_pages": True}))["items"]) == 640
    assert len(json.dumps(await ledger.ok("list_cost_events", {"limit": 100}), separators=",:")) < 30_000


async def test_all_pages_of_large_events_fills_the_result_limit_and_loses_none(ledger):
    await ledger.made_many(200, tags={f"{number:064}": "\x01" * 256 for number in range(10)})
    query = {"limit": 100, "all_pages": True}
    first = await ledger.call("list_cost_events", query)
    assert first["error"]["code"] == "page_limit"
    assert 0.9 * RESULT_BYTES < len(json.dumps(first["data"], separators=",:")) <= RESULT_BYTES
    rest = await ledger.ok("list_cost_events", query | {"cursor": first["recovery"]["cursor"]})
    assert sorted(item["input_tokens"] for item in first["data"]["items"] + rest["items"]) == list(range(200))


async def test_list_projects_and_get_whoami(ledger):
    (project,) = (await ledger.ok("list_projects"))["projects"]
    assert some(project, "id", "name", "budget_limit", "budget_mode") == (DEFAULT_ID, "default", 100, "alert_only")
    me = await ledger.ok("get_whoami")
    assert some(me, "auth_type", "your_role", "seats_used", "configured_project") == ("local", "owner", 1, DEFAULT_ID)
    assert me["projects"] == [{"id": DEFAULT_ID, "name": "default"}]


async def test_list_budget_rules(past):
    key = await past.rule("scoped_budget", scope="tag", match="env", match_value="prod", limit=34.5)
    await past.spend(0.5, tags={"env": "prod"})
    listed = await past.ok("list_budget_rules", {"with_last_fired": True})
    assert [some(rule, "type", "paused") for rule in listed["rules"]] == [
        ("budget_threshold", False),
        ("scoped_budget", False),
    ]
    assert listed["rules"][1]["current_usage"] == 34.5
    assert (listed["last_fired"][key]["value_at_event"], listed["last_fired"]["budget_threshold-100"]) == (34.5, None)


async def test_list_tags(past):
    listed = await past.ok("list_tags")
    assert [some(key, "key", "values_count", "similar") for key in listed["keys"]] == [
        ("Team", 1, ["team"]),
        ("env", 1, []),
        ("team", 2, ["Team"]),
    ]
    assert some(listed["keys"][2], "first_seen_at", "last_seen_at") == ("2027-03-02T10:00:00Z", "2027-03-09T10:00:00Z")
    assert listed["usage"]["keys_used"] == 3


async def test_list_tag_values(past):
    await past.spend(1, tags={"team": "a%"})
    first = await past.ok("list_tag_values", {"key": "team", "limit": 2})
    rest = await past.ok("list_tag_values", {"key": "team", "cursor": first["next_cursor"]})
    assert [[one["value"] for one in page["values"]] for page in (first, rest)] == [["a", "a%"], ["b"]]
    assert [one["value"] for one in (await past.ok("list_tag_values", {"key": "team", "prefix": "a%"}))["values"]] == [
        "a%"
    ]


async def test_list_agent_runs(past):
    async def names(**arguments):
        return [run["name"] for run in (await past.ok("list_agent_runs", arguments))["runs"]]

    assert await names() == ["_auto-app-2027-03-10", "two", "Nightly Review"]
    assert await names(sort="total_cost", limit=2) == ["two", "Nightly Review"]
    assert (await names(query="NIGHT"), await names(query="%"), await names(parent="one")) == (
        ["Nightly Review"],
        [],
        ["two"],
    )
    assert await names(from_time="2027-03-08T00:00:00Z", to_time="2027-03-09T00:00:00Z") == ["Nightly Review"]
    cursor = (await past.ok("list_agent_runs", {"sort": "total_calls", "limit": 1}))["next_cursor"]
    assert await names(sort="total_calls", cursor=cursor) == ["Nightly Review", "two"]
    assert await past.refusal("list_agent_runs", {"cursor": cursor}) == "cursor_sort_mismatch"


async def test_get_agent_run(past):
    run = await past.ok("get_agent_run", {"run": "Nightly Review"})
    assert some(run, "total_calls", "total_cost", "total_input_tokens", "total_output_tokens", "stoppable") == (
        2,
        5,
        3 * M,
        M,
        True,
    )
    assert some(run, "started_at", "last_seen_at") == ("2027-03-07T10:00:00Z", "2027-03-08T10:00:00Z")
    assert (await past.ok("get_agent_run", {"run": "two"}))["parent_run_id"] == run["id"]
    await past.spend(1, agent_run_id="three", agent_run_name="Nightly Review")
    assert await past.refusal("get_agent_run", {"run": "Nightly Review"}) == "ambiguous_agent_run"
    assert await past.refusal("get_agent_run", {"run": "four"}) == "agent_run_not_found"


async def test_get_overview(past):
    # With this, the first nine and a half days of February cost $30.
    await past.made("2027-02-10T11:00:00Z", 30 * M)
    overview = await past.ok("get_overview")
    assert some(overview, "total_spend", "total_requests", "project_count", "trend_vs_last_period") == (42, 7, 1, 40)


async def test_get_cost_baseline(past):
    # The days of $1, $4 and $30 have a variance of (917 - 35 * 35 / 3) / 2.
    baseline = await past.ok("get_cost_baseline")
    assert some(baseline, "days_with_data", "mean_daily_spend", "stdev_daily_spend", "armed") == (
        3,
        pytest.approx(35 / 3),
        pytest.approx((763 / 3) ** 0.5),
        True,
    )


async def test_get_unit_economics(past):
    found = await past.ok("get_unit_economics", {"time_range": "7d", "cause": True})
    # The week before had two calls, with 25 million tokens for $25.
    assert some(found["cost_per_request"], "value", "prev_value", "delta_pct") == (7.4, 12.5, -40.8)
    assert some(found["cost_per_agent_run"], "value", "prev_value") == (17.5, None)
    assert some(found["tokens_per_dollar"], "value", "prev_value") == (pytest.approx(10 * M / 37), M)
    assert some(found["avg_prompt_tokens"], "value", "prev_value") == (pytest.approx(8 * M / 6), 12.5 * M)
    assert found["suspected_cause"]["spans"] == [{"kind": "model", "label": "cheap", "contribution_pct": 100}]
    assert (await past.ok("get_unit_economics", {"vs_prev": False}))["prev_window_start"] is None


async def test_get_cost_drift(past):
    await past.confirm(await past.check(3), 1)
    await past.confirm(await past.check(1), 1.5)
    drift = await past.ok("get_cost_drift")
    assert some(
        drift, "actual_total", "estimate_total", "difference", "included_event_count", "missing_estimate_count"
    ) == (2.5, 4, -1.5, 2, 6)
    assert [some(group, "model", "difference", "event_count") for group in drift["groups"]] == [("cheap", -1.5, 2)]


async def test_list_priced_models(ledger):
    models, cursor = [], None
    while cursor or not models:
        page = await ledger.ok("list_priced_models", {"cursor": cursor})
        models, cursor = models + page["models"], page["next_cursor"]
    rates = {(one["provider"], one["model"]): (one["modality"], one.get("input_usd")) for one in models}
    assert (len(rates), models[0]["model"], ("google", "gemma-3") in rates) == (len(models), "cheap", False)
    assert [rates["openai", name] for name in ("gpt-4o", "tts-1", "text-embedding-3-small")] == [
        ("text", 2.5),
        ("audio", None),
        ("embedding", 0.02),
    ]


async def test_simulate_costs(past):
    found = await past.ok("simulate_costs", DEAR)
    # Four calls, of 6 million tokens in and 2 million out.
    assert some(found, "baseline_actual_cost", "simulated_cost", "delta_cost") == (37, 100, 63)
    assert some(found, "scanned_event_count", "included_event_count", "excluded_event_count") == (6, 4, 2)
    assert found["excluded"] == {"unpriced": 1, "local": 1, "modality_mismatch": 0, "missing_breakdown": 0}
    assert await past.refusal("simulate_costs", {"provider": "nobody", "model": "new"}) == "unknown_model"


async def test_list_provider_failovers(past):
    failovers = (await past.ok("list_provider_failovers"))["failovers"]
    ways = {
        some(way, "requested_model", "served_model", "failover_error_class", "event_count", "total_cost_usd")
        for way in failovers
    }
    assert ways == {("cheap", "dear", "Timeout", 1, 30), (None, "cheap", None, 1, 2)}
    assert len((await past.ok("list_provider_failovers", {"time_range": "24h"}))["failovers"]) == 1


async def test_list_untracked_surfaces(ledger):
    surface = {
        "provider": "openai",
        "client_shape": "sdk",
        "mode": "sync",
        "surface": "files",
        "rule_kind": "unknown",
        "posture": "warn",
    }
    for count in (2, 3):
        await ledger.ok("report_untracked_surfaces", {"surfaces": [surface | {"occurrences": count}]})
    (found,) = (await ledger.ok("list_untracked_surfaces"))["surfaces"]
    assert some(found, "surface", "occurrences") == ("files", 5)
    ledger.clock.set("2027-03-20T00:00:00Z")
    assert (await ledger.ok("list_untracked_surfaces"))["surfaces"] == []


async def test_budget_uncounted(ledger):
    assert some(await ledger.ok("budget_uncounted"), "uncounted_calls", "last_reported_at") == (0, None)
    await ledger.ok("budget_check_batch", {"checks": [planned(0, uncounted_calls=2, uncounted_tokens=50)] * 2})
    assert some(await ledger.ok("budget_uncounted"), "uncounted_calls", "uncounted_tokens") == (4, 100)


async def test_list_audit_events(ledger):
    await ledger.limit(7)
    await ledger.change(await ledger.rule("budget_threshold", percent=50), "remove")
    events = (await ledger.ok("list_audit_events"))["events"]
    assert [event["action"] for event in events] == ["rule.remove", "rule.add", "budget.set", "price.set", "price.set"]
    (change,) = (await ledger.ok("list_audit_events", {"action": "budget.set"}))["events"]
    assert (change["target_id"], change["detail"]["limit_usd"], change["detail"]["mode"]) == (
        DEFAULT_ID,
        7,
        "hard_deny",
    )


async def test_the_plan_reads_say_that_there_is_no_subscription(ledger):
    plan = await ledger.ok("plan_status")
    assert (plan["tier"], plan["limits"]["reservation_seconds"], plan["limits"]["rules_per_project"]) == (
        "self_hosted",
        300,
        50,
    )
    assert (await ledger.ok("plan_catalog"))["tiers"] == {}
    assert await ledger.refusal("plan_preview", {"tier": "team", "interval": "year"}) == "billing_preview_unavailable"


async def test_the_account_reads_describe_one_owner_and_invent_nothing(ledger):
    (member,) = (await ledger.ok("list_team_members"))["members"]
    (project,) = (await ledger.ok("list_projects"))["projects"]
    assert some(member, "role", "email", "joined_at") == ("owner", None, project["created_at"])
    assert (await ledger.ok("list_team_invites"))["invitations"] == []
    assert some(await ledger.ok("get_account_phone"), "state", "phone_number") == ("none", None)
    assert some(await ledger.ok("get_account_alert", {"with_last_fired": True}), "enabled", "last_fired") == (
        False,
        None,
    )
