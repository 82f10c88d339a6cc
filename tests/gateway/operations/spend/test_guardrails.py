import pytest

from shared.base import ids
from shared.base.clock import DAY, SECOND
from tests.support.ledger import CHEAP, DEAR, planned

pytestmark = pytest.mark.anyio


async def test_a_default_project_only_alerts_at_100_dollars_a_month(ledger):
    status = await ledger.ok("budget_status")
    assert (status["budget_limit"], status["budget_period"], status["budget_mode"]) == (100, "monthly", "alert_only")
    await ledger.spend(100)
    checked = await ledger.check(50)
    assert (checked["allowed"], checked["current_usage"], checked["remaining_budget"]) == (True, 150, 0)


@pytest.mark.parametrize(
    ("estimate", "held"),
    [
        ({"estimated_input_tokens": 10}, 0.00201),
        ({"estimated_input_tokens": 5000}, 0.015),
        ({"estimated_input_tokens": 5000, "estimated_output_tokens": 100}, 0.0052),
    ],
)
async def test_a_hold_prices_the_input_and_the_expected_output(ledger, estimate, held):
    assert (await ledger.ok("budget_check", CHEAP | estimate))["cost_usd"] == held
    assert await ledger.spent_and_held() == (0, held)


async def test_a_denial_is_an_answer_that_names_the_rule_the_shortfall_and_the_reset(ledger):
    await ledger.limit(1)
    await ledger.spend(0.5)
    assert (await ledger.check(0.5))["allowed"]
    envelope = await ledger.call("budget_check", planned(0.25))
    denied = envelope["data"]
    assert (envelope["ok"], envelope["schema"], denied["allowed"]) == (True, "solar.mcp.budget-check.v1", False)
    assert (denied["denied_by_period"], denied["rule"], denied["shortfall_usd"]) == ("monthly", "budget_limit", 0.25)
    assert (denied["resets_at"], denied["reservation_id"]) == ("2027-04-01T00:00:00Z", None)
    assert (denied["recorded"]["status"], envelope["recovery"]["call_id"]) == ("ingested", denied["call_id"])
    assert (await ledger.check(0.25, no_record=True))["recorded"]["status"] == "not_recorded"
    assert (await ledger.ok("get_cost_total"))["savings"]["blocked_call_count"] == 1
    assert await ledger.spent_and_held() == (0.5, 0.5)


async def test_an_estimate_of_nothing_gets_only_a_free_model_past_a_spent_limit(ledger):
    await ledger.limit(1)
    await ledger.spend(2)
    assert not (await ledger.check(0))["allowed"]
    assert (await ledger.check(5, provider="ollama", model="anything"))["allowed"]


@pytest.mark.parametrize(
    ("period", "last_moment", "next_period"),
    [
        ("daily", "2027-03-10T23:59:50Z", "2027-03-11T00:00:00Z"),
        ("weekly", "2027-03-14T23:59:50Z", "2027-03-15T00:00:00Z"),
        ("monthly", "2027-03-31T23:59:50Z", "2027-04-01T00:00:00Z"),
    ],
)
async def test_periods_are_utc_days_iso_weeks_and_months(ledger, period, last_moment, next_period):
    await ledger.limit(1, period=period)
    await ledger.spend(1)
    ledger.clock.set(last_moment)
    assert (await ledger.check(0.1))["resets_at"] == next_period
    ledger.clock.set(next_period)
    assert (await ledger.check(1))["allowed"]


async def test_the_second_limit_must_hold_too_and_stays_until_it_is_cleared(ledger):
    await ledger.limit(10, sub_period="daily", sub_limit_usd=1)
    await ledger.limit(20)
    assert (await ledger.check(2))["denied_by_period"] == "daily"
    assert await ledger.owner.refusal("budget.set", {"limit_usd": 5, "period": "daily"}) == "rule_invalid"
    await ledger.limit(20, clear_sub_limit=True)
    assert (await ledger.check(2))["allowed"]


async def test_backdating_a_call_dodges_no_budget(ledger):
    await ledger.limit(1)
    await ledger.made("2020-01-01T00:00:00Z", 1_000_000)
    await ledger.made("2099-01-01T00:00:00Z", 1_000_000)
    assert await ledger.spent_and_held() == (2, 0)
    assert (await ledger.ok("get_cost_total"))["total_cost"] == 1


async def test_a_hold_lapses_after_300_seconds_and_a_late_confirm_is_still_charged(ledger):
    checked = await ledger.check(3)
    assert checked["reservation_expires_at"].startswith("2027-03-10T12:05:0")
    ledger.clock.ahead += 290 * SECOND
    assert await ledger.spent_and_held() == (0, 3)
    ledger.clock.ahead += 10 * SECOND
    assert await ledger.spent_and_held() == (0, 0)
    ledger.clock.ahead += DAY
    assert (await ledger.confirm(checked, 4))["settlement"] == "confirmed"
    assert await ledger.spent_and_held() == (4, 0)


async def test_a_confirm_inherits_model_tags_and_run_and_the_first_one_stands(ledger):
    checked = await ledger.check(3, agent_run_id="job", tags={"team": "a"})
    first = await ledger.confirm(checked, 1, call_id=ids.random_id())
    again = await ledger.confirm(checked, 2, call_id=ids.random_id())
    assert (first["cost_usd"], first["recorded"]["status"]) == (1, "ingested")
    assert (again["cost_usd"], again["call_id"], again["recorded"]["status"]) == (1, first["call_id"], "deduplicated")
    retried = await ledger.ok("budget_confirm", {"record_only": first["recording_retry"]})
    assert (retried["settlement"], retried["recorded"]["status"]) == ("not_submitted", "deduplicated")
    inherited = {"model": "cheap", "agent_run": "job", "tag": ["team=a"]}
    assert (await ledger.ok("get_cost_total", inherited))["total_cost"] == 1
    assert await ledger.spent_and_held() == (1, 0)


async def test_a_confirm_is_priced_by_the_model_that_answered(ledger):
    assert (await ledger.confirm(await ledger.check(1), 1, **DEAR))["cost_usd"] == 10


@pytest.mark.parametrize("confirm_first", [True, False])
async def test_a_call_is_charged_once_whichever_of_confirm_and_record_comes_first(ledger, confirm_first):
    checked, call_id = await ledger.check(5), ids.random_id()
    reports = [ledger.confirm(checked, 1, call_id=call_id), ledger.spend(1, call_id=call_id.upper())]
    for report in reports if confirm_first else reversed(reports):
        await report
    assert await ledger.spent_and_held() == (1, 0)
    await ledger.spend(1, call_id=call_id, attempt_index=1)
    assert await ledger.spent_and_held() == (2, 0)


async def test_a_confirm_with_no_record_is_charged_and_a_later_record_says_whose_it_was(ledger):
    confirmed = await ledger.confirm(await ledger.check(5), 1, no_record=True)
    assert (confirmed["recorded"]["status"], await ledger.spent_and_held()) == ("not_recorded", (1, 0))
    await ledger.spend(9, call_id=confirmed["call_id"], attempt_index=2, tags={"team": "a"}, agent_run_id="job")
    assert (await ledger.ok("get_cost_total", {"tag": ["team=a"], "agent_run": "job"}))["total_cost"] == 1
    assert ((await ledger.ok("get_cost_total"))["call_count"], await ledger.spent_and_held()) == (1, (1, 0))


async def test_a_release_frees_a_hold_once(ledger):
    reservation = {"reservation_id": (await ledger.check(3))["reservation_id"]}
    assert [(await ledger.ok("budget_release", reservation))["released_usd"] for _ in range(2)] == [3, 0]
    assert await ledger.spent_and_held() == (0, 0)
    for operation in ("budget_release", "budget_confirm"):
        assert await ledger.refusal(operation, {"reservation_id": ids.random_id()}) == "reservation_not_found"


async def test_usage_that_contradicts_itself_is_refused_and_leaves_the_hold(ledger):
    reservation = {"reservation_id": (await ledger.check(3))["reservation_id"]}
    too_cached = reservation | {"input_tokens": 5, "cached_input_tokens": 6}
    assert await ledger.refusal("budget_confirm", too_cached) == "invalid_budget_confirm_request"
    disagreeing = CHEAP | {"input_tokens": 5, "token_details": {"input_tokens": 6}}
    assert await ledger.refusal("record_call", disagreeing) == "invalid_record_request"
    assert await ledger.refusal("budget_confirm", {}) == "invalid_budget_confirm_request"
    assert await ledger.spent_and_held() == (0, 3)


async def test_a_model_with_no_price_is_denied_under_a_hard_cap_and_stored_as_unpriced(ledger):
    unknown = {"provider": "any provider", "model": "new"}
    assert (await ledger.check(1, **unknown))["allowed"]
    await ledger.limit(10)
    denied = await ledger.check(1, **unknown)
    assert (denied["allowed"], denied["reason"], "prices set" in denied["hint"]) == (False, "unknown_model", True)
    assert (await ledger.spend(1, **unknown))["cost_usd"] is None
    total = await ledger.ok("get_cost_total")
    assert (total["call_count"], total["unpriced_call_count"], total["total_input_tokens"]) == (1, 1, 1_000_000)


@pytest.mark.parametrize(
    ("rule", "inside", "outside"),
    [
        ({"scope": "model", "match": "CHEAP"}, {"model": "Cheap"}, DEAR),
        ({"scope": "provider", "match": "acme"}, {"provider": "ACME"}, DEAR),
        ({"scope": "tag", "match": "team", "match_value": "a"}, {"tags": {"team": "a"}}, {"tags": {"team": "b"}}),
        ({"scope": "agent_run", "match": "job"}, {"agent_run_id": "job"}, {"agent_run_id": "other"}),
    ],
)
async def test_a_scoped_cap_counts_what_came_before_it_and_binds_only_its_scope(ledger, rule, inside, outside):
    await ledger.spend(0.5, **inside)
    await ledger.check(0.3, **inside)
    key = await ledger.rule("scoped_budget", limit=1, **rule)
    denied = await ledger.check(0.3, **inside)
    assert (denied["denied_by_period"], denied["rule"], denied["mode"]) == (rule["scope"], key, "hard_deny")
    assert (await ledger.check(0.2, **inside))["allowed"]
    assert (await ledger.check(3, **outside))["allowed"]


async def test_a_run_cap_lasts_for_the_run_and_the_lowest_wins(ledger):
    await ledger.rule("runaway_run", spend_threshold_usd=5, mode="hard_deny")
    lowest = await ledger.rule("runaway_run", spend_threshold_usd=2, mode="hard_deny")
    await ledger.spend(2, agent_run_id="job")
    ledger.clock.ahead += 40 * DAY
    denied = await ledger.check(4, agent_run_id="job")
    assert (denied["denied_by_period"], denied["rule"], denied["resets_at"]) == ("agent_run", lowest, None)
    assert (await ledger.check(9))["allowed"]


async def test_a_run_that_calls_too_fast_is_denied_until_it_slows(ledger):
    await ledger.rule("runaway_run", spend_threshold_usd=99, call_threshold=2, window_minutes=1, mode="hard_deny")
    for _ in range(2):
        await ledger.confirm(await ledger.check(0.1, agent_run_id="job"), 0.1)
    assert (await ledger.check(0.1, agent_run_id="job"))["reason"] == "call_rate"
    ledger.clock.ahead += 61 * SECOND
    assert (await ledger.check(0.1, agent_run_id="job"))["allowed"]


async def test_a_stopped_run_is_denied_even_where_the_project_only_alerts(ledger):
    under_way = await ledger.check(1, agent_run_id="job")
    stops = [await ledger.owner.ok("budget.stop_run", {"run": "job"}) for _ in range(2)]
    assert [stop["already_stopped"] for stop in stops] == [False, True]
    denied = await ledger.check(1, agent_run_id="job")
    assert (denied["denied_by_period"], denied["reason"], denied["remaining_budget"]) == (
        "run_stopped",
        "run_terminated",
        0,
    )
    assert (denied["run_control"]["agent_run_id"], denied["mode"]) == ("job", "hard_deny")
    assert (await ledger.confirm(under_way, 1))["cost_usd"] == 1
    await ledger.spend(1)
    assert await ledger.owner.refusal("budget.stop_run", {"run": "_auto-local-2027-03-10"}) == "run_not_stoppable"


async def test_price_hints_are_multiples_of_the_cheapest_paid_provider(ledger):
    chain = {"fallback_providers": ["zenith", "ollama", "nobody"], "fallback_models": ["dear", "x", "y"]}
    assert (await ledger.check(1, **chain))["price_hints"] == {"acme": 1, "zenith": 10, "ollama": 0}
    assert await ledger.refusal("budget_check", planned(1, fallback_models=["x"])) == "fallback_alignment_required"


async def test_no_client_can_change_a_limit(ledger):
    for name in (
        "budget.set",
        "budget.rule.add",
        "budget.rule.change",
        "budget.account_alert.set",
        "budget.account_alert.change",
        "budget.stop_run",
        "prices.set",
        "prices.remove",
    ):
        assert await ledger.refusal(name) == "unknown_operation"


async def test_an_operation_id_belongs_to_the_project_whatever_the_workspace(ledger, stranger):
    operation_id = ledger.clock.operation_id()
    first = await ledger.ok("budget_check", planned(1), operation_id=operation_id)
    assert await stranger.ok("budget_check", planned(1), operation_id=operation_id) == first
    assert await ledger.refusal("budget_check", planned(2), operation_id=operation_id) == "operation_conflict"
    assert operation_id in [entry["operation_id"] for entry in (await stranger.ok("operation.list"))["operations"]]
    assert await ledger.spent_and_held() == (0, 1)


async def test_a_batch_holds_in_order_and_is_read_back_with_no_new_hold(ledger):
    await ledger.limit(1)
    beside = {"operation_id": ledger.clock.operation_id()}
    assert await ledger.refusal("budget_check_batch", recover_only=True, **beside) == "operation_not_found"
    sent = await ledger.call("budget_check_batch", {"checks": [planned(0.6), planned(0.6), planned(0.4)]}, **beside)
    batch = sent["data"]
    assert [(item["state"], item["result"]["allowed"]) for item in batch["items"]] == [
        ("completed", is_allowed) for is_allowed in (True, False, True)
    ]
    recovered = await ledger.call("budget_check_batch", recover_only=True, **beside)
    assert (recovered["data"], recovered["recovery"]) == (batch | {"mode": "recover"}, sent["recovery"])
    assert [item.get("reservation_id") for item in sent["recovery"]["items"]] == [
        one["result"]["reservation_id"] for one in batch["results"]
    ]
    assert await ledger.spent_and_held() == (0, 1)


async def test_a_batchs_denials_can_be_recorded_later_under_its_id_and_only_once(ledger):
    await ledger.limit(1)
    beside = {"operation_id": ledger.clock.operation_id()}
    batch = await ledger.ok("budget_check_batch", {"checks": [planned(1), planned(2)], "no_record": True}, **beside)
    assert (await ledger.ok("get_cost_total"))["savings"] is None
    again = {"record_only": [batch["items"][1]["recording_retry"]]}
    answers = [await ledger.ok("budget_check_batch", again, **beside) for _ in range(2)]
    assert [(one["mode"], one["recordings"][0]["status"]) for one in answers] == [
        ("record_only", "ingested"),
        ("record_only", "deduplicated"),
    ]
    assert ((await ledger.ok("get_cost_total"))["savings"]["saved_cost"], await ledger.spent_and_held()) == (2, (0, 1))
    assert await ledger.refusal("budget_check_batch", again) == "operation_not_found"


async def test_a_batch_with_one_bad_check_holds_nothing(ledger):
    checks = [planned(1), planned(1, fallback_models=["x"])]
    assert await ledger.refusal("budget_check_batch", {"checks": checks}) == "fallback_alignment_required"
    assert await ledger.spent_and_held() == (0, 0)


async def test_a_models_cap_and_own_price_cover_its_dated_names(ledger):
    await ledger.rule("scoped_budget", scope="model", match="cheap", limit=1)
    assert (await ledger.spend(1, model="cheap-2027-01-15"))["cost_usd"] == 1
    assert [(await ledger.check(0.1, model=name))["allowed"] for name in ("cheap", "cheap@20270115")] == [False, False]


async def test_a_confirmation_inherits_the_quality_that_chose_the_checks_price(ledger):
    painter = {"provider": "acme", "model": "painter"}
    for price in ({"image": 0.04}, {"image": 0.12, "quality": "hd"}):
        await ledger.owner.ok("prices.set", painter | price)
    checked = await ledger.check(0, **painter, image_count=1, quality="hd")
    assert (await ledger.confirm(checked, 0, media_usage={"image_count": 2}))["cost_usd"] == 0.24


async def test_a_report_with_no_usage_gives_way_to_one_that_has_it(ledger):
    checked = await ledger.check(1)
    assert [(await ledger.confirm(checked, usd))["cost_usd"] for usd in (0, 0.5, 0.7)] == [0, 0.5, 0.5]
    call_id = ids.random_id()
    assert [(await ledger.spend(usd, call_id=call_id))["cost_usd"] for usd in (0, 2, 3)] == [0, 2, 2]
    assert (await ledger.spent_and_held(), (await ledger.ok("get_cost_total"))["call_count"]) == ((2.5, 0), 2)
