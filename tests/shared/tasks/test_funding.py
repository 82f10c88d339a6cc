"""How budgets bind tasks, by the real rules, with the worker's part played by hand."""

import msgspec
import pytest

from shared.installation.config import Config
from shared.spend.usage import Tokens
from shared.tasks.endings import Ending, ModelCall, Outcome, RunReport
from shared.tasks.queueing import admission
from shared.tasks.runs import metering, runs
from tests.support.in_process import say_yes
from tests.support.ledger import tokens_for
from tests.support.raw_client import ref
from tests.support.repositories import commit

pytestmark = pytest.mark.anyio

AGENT = {"provider": "claude", "instructions": "Look."}
ASK = AGENT | {"ask": {}, "queue": True}


@pytest.fixture(autouse=True)
async def price(ledger):
    await ledger.owner.ok("prices.set", {"provider": "anthropic", "model": "m", "input": 1, "output": 1})


def calls(*amounts, model="m"):
    return [ModelCall(str(number), model, Tokens(input_tokens=tokens_for(usd))) for number, usd in enumerate(amounts)]


async def end(gateway, claim, used, outcome=Outcome.COMPLETED):
    await gateway.store.write(runs.attach, claim, 1, None)
    await gateway.store.write(runs.finish, claim, Ending(outcome, RunReport(), "answer", None, used))


async def result(gateway, task):
    return (await gateway.view(task, "result"))["result"]


async def test_a_claim_holds_the_cap_for_as_long_as_the_run_lives_and_usage_moves_it_to_spent(ledger, gateway):
    task, claim = await gateway.active(**AGENT)
    ledger.clock.set("2027-03-12T00:00:00Z")
    assert await ledger.spent_and_held() == (0, 25)
    for _ in range(2):
        assert await gateway.store.write(metering.charge, claim.run_id, calls(2), False) is None
    assert (await ledger.spent_and_held(), (await gateway.view(task, "status"))["run"]["cost_usd"]) == ((2, 23), 2)
    assert await ledger.refusal("budget_release", {"reservation_id": claim.run_id}) == "reservation_not_found"
    await end(gateway, claim, calls(2, 1))
    ended = await result(gateway, task)
    assert (ended["cost_usd"], ended["budget_usd"], ended["cost_basis"]) == (3, 25, "estimate_at_list_price")
    total = await ledger.ok("get_cost_total", {"tag": [f"task={task['task_id']}"]})
    assert (total["total_cost"], total["call_count"], await ledger.spent_and_held()) == (3, 2, (3, 0))
    assert (await ledger.ok("spend.summary", {"task_id": task["task_id"][:8]}))["costs"]["total_cost"] == 3


async def test_an_overrun_is_charged_in_full(ledger, gateway):
    _, claim = await gateway.active(**AGENT, budget_usd=1)
    await end(gateway, claim, calls(0.9, 0.9), Outcome.CANCELLED)
    assert await ledger.spent_and_held() == (1.8, 0)


async def test_usage_that_is_lost_is_charged_as_the_rest_of_the_hold_until_the_run_gives_its_own_account(
    ledger, gateway
):
    task, claim = await gateway.active(**AGENT, budget_usd=4)
    await gateway.store.write(metering.charge, claim.run_id, calls(1), False)
    await end(gateway, claim, None, Outcome.UNKNOWN)
    assert ((await result(gateway, task))["cost_basis"], await ledger.spent_and_held()) == (
        "estimate_rest_of_hold",
        (4, 0),
    )
    guess = (await ledger.ok("list_cost_events"))["items"][0]
    assert (guess["cost"], guess["is_estimated"]) == (3, True)
    await gateway.store.write(runs.finish, claim, Ending(Outcome.COMPLETED, RunReport(), "", None, calls(1, 0.5)))
    assert ((await result(gateway, task))["cost_usd"], await ledger.spent_and_held()) == (1.5, (1.5, 0))


async def test_a_run_that_never_began_costs_nothing(ledger, gateway):
    _, claim = await gateway.active(**AGENT)
    await gateway.store.write(runs.hand_back, claim, "Not yet.", {})
    assert (await ledger.spent_and_held(), (await ledger.ok("list_agent_runs"))["runs"]) == ((0, 0), [])
    await gateway.finish(*await gateway.due(), Outcome.FAILED)
    assert await ledger.spent_and_held() == (0, 0)


async def test_a_script_holds_nothing_and_runs_with_no_budget_left(ledger, gateway):
    await ledger.limit(1)
    await ledger.spend(1)
    assert (await result(gateway, await gateway.ended(budget_usd=5)))["cost_usd"] is None


async def test_with_no_room_a_task_stays_queued_and_says_why_and_until_when(ledger, gateway):
    await ledger.limit(5)
    await ledger.spend(4)
    task = await gateway.authorized(**AGENT, budget_usd=2)
    assert await gateway.due() == []
    status = await gateway.view(task, "status")
    assert (status["status"], status["blocked_by"], status["row_version"]) == ("queued", "budget", task["row_version"])
    assert (
        status["blocked_detail"]
        == "The monthly limit of $5.00 has $1.00 left, and this needs $2.00. It resets at 2027-04-01 00:00:00 UTC."
    )
    assert (status["next_run_at"], len(await ledger.fired())) == ("2027-04-01T00:00:00Z", 1)
    ledger.clock.set("2027-04-01T00:00:00Z")
    assert len(await gateway.due()) == 1


@pytest.mark.parametrize("relief", ["release", "confirm", "expiry", "limit"])
async def test_a_waiting_task_starts_as_soon_as_there_is_room(ledger, gateway, relief):
    await ledger.limit(5)
    checked = await ledger.check(4)
    await gateway.authorized(**AGENT, budget_usd=2)
    assert (await gateway.due(), await ledger.fired()) == ([], [])
    match relief:
        case "release":
            await ledger.ok("budget_release", {"reservation_id": checked["reservation_id"]})
        case "confirm":
            await ledger.confirm(checked, 1)
        case "expiry":
            ledger.clock.set("2027-03-10T12:06:00Z")
        case "limit":
            await ledger.limit(6)
    assert len(await gateway.due()) == 1


async def test_a_default_cap_shrinks_to_the_room_left_and_the_next_task_waits_for_what_comes_back(ledger, gateway):
    await ledger.limit(7)
    for _ in range(3):
        await gateway.create(**ASK)
    first, _ = await gateway.due()
    assert await ledger.spent_and_held() == (0, 7)
    await end(gateway, first, calls(4))
    assert (len(await gateway.due()), await ledger.spent_and_held()) == (1, (4, 3))


async def test_a_default_cap_does_not_shrink_below_the_floor(ledger, gateway):
    await ledger.limit(7)
    await ledger.spend(6.95)
    await gateway.create(**ASK)
    assert await gateway.due() == []


async def test_a_budget_above_a_whole_hard_limit_is_refused_when_queued(ledger, gateway):
    await ledger.limit(5)
    created = await gateway.create(**AGENT, budget_usd=6, queue=True)
    assert (created["status"], created["queue_refused"]) == ("draft", "budget_denied")
    assert await gateway.refusal("task.approve", ref(created)) == "budget_denied"


async def test_runs_that_nobody_authorized_share_a_daily_allowance_and_then_wait_for_consent(ledger, gateway):
    for _ in range(5):
        await gateway.create(**ASK)
        await end(gateway, *await gateway.due(), calls(5))
    allowed, left = await gateway.create(**ASK), await gateway.create(**ASK)
    assert (allowed["awaiting_approval"], "allowance" in allowed["next"], await gateway.due()) == (True, True, [])
    await gateway.ok("task.authorize_run", ref(allowed), show_form=say_yes)
    assert (len(await gateway.due()), await ledger.spent_and_held()) == (1, (25, 25))
    ledger.clock.set("2027-03-11T00:00:00Z")
    assert (len(await gateway.due()), (await gateway.view(left))["status"]) == (1, "active")


async def test_a_reader_with_a_budget_above_the_unattended_cap_needs_consent(gateway):
    waits = [(await gateway.create(**ASK, budget_usd=usd))["awaiting_approval"] for usd in (5, 5.01)]
    assert waits == [False, True]


async def test_the_form_states_the_cap_and_the_most_per_day_and_a_yes_covers_no_higher_default(ledger, gateway):
    forms = []

    async def read(form):
        forms.append(form.content)
        return True

    task = await gateway.create(
        **AGENT, queue=True, retries=1, schedule={"cron": "0 9,13 * * *", "scheduled_timezone": "UTC"}
    )
    await gateway.ok("task.authorize_run", ref(task), show_form=read)
    assert "Cost: each run is stopped at $25.00, at list prices; at most $100.00 a day" in forms[0]
    gateway.site = msgspec.structs.replace(gateway.site, config=Config(task_budget_usd=90))
    await gateway.store.write(admission.reassess_waiting, gateway.site)
    ledger.clock.set("2027-03-10T13:00:00Z")
    assert (len(await gateway.due()), await ledger.spent_and_held()) == (1, (0, 25))


async def test_a_batch_shares_its_parents_budget(ledger, gateway):
    commit(gateway.workspace, {"a": "a"})
    reviews = [{"key": key, "title": key, "instructions": "Look.", "provider": "claude"} for key in "ab"]
    parent = await gateway.create(**AGENT, queue=True, budget_usd=3, review_batch={"reviews": reviews})
    reviewers = await gateway.due() + await gateway.due()
    assert await ledger.spent_and_held() == (0, 2)
    for claim in reviewers:
        await end(gateway, claim, calls(0.25))
    (synthesis,) = await gateway.due()
    assert await ledger.spent_and_held() == (0.5, 2.5)
    await end(gateway, synthesis, calls(1))
    assert (await ledger.ok("spend.summary", {"task_id": parent["task_id"]}))["costs"]["total_cost"] == 1.5


async def test_a_batchs_cost_has_the_reviewers_of_every_round(ledger, gateway):
    commit(gateway.workspace, {"a": "a"})
    reviews = [{"key": "a", "title": "a", "instructions": "Look.", "provider": "claude"}]
    parent = await gateway.create(**AGENT, budget_usd=3, review_batch={"reviews": reviews})
    for spent in (1.25, 2.5):
        await gateway.ok("task.approve", ref(await gateway.view(parent)))
        (reviewer,) = await gateway.due() + await gateway.due()
        await end(gateway, reviewer, calls(0.25))
        (synthesis,) = await gateway.due()
        await end(gateway, synthesis, calls(1), Outcome.FAILED)
        listed = await ledger.owner.ok("task.runs", {"task_id": parent["task_id"]})
        assert (listed["cost_usd"], (await result(gateway, parent))["task_cost_usd"]) == (spent, spent)
        await gateway.ok("task.return_to_draft", ref(await gateway.view(parent)))


async def test_a_batch_starts_nothing_more_once_its_reviewers_have_spent_its_budget(ledger, gateway):
    commit(gateway.workspace, {"a": "a"})
    reviews = [{"key": key, "title": key, "instructions": "Look.", "provider": "claude"} for key in "abcde"]
    parent = await gateway.create(**AGENT, queue=True, budget_usd=3, review_batch={"reviews": reviews})
    first, *others = await gateway.due() + await gateway.due()
    await end(gateway, first, calls(2.75))
    (fourth,) = await gateway.due()
    assert await ledger.spent_and_held() == (2.75, 2 * 0.5 + 0.25)
    for claim in (*others, fourth):
        await end(gateway, claim, calls(0.25))
    assert await gateway.due() + await gateway.due() == []
    assert (await result(gateway, parent))["error_code"] == "budget_exceeded"
    await gateway.ok("task.requeue", ref(await gateway.view(parent)))
    assert (len(await gateway.due()), await ledger.spent_and_held()) == (1, (3.5, 0.5))


async def test_a_run_is_stopped_by_a_cap_on_the_model_that_it_turns_out_to_use(ledger, gateway):
    await ledger.rule("scoped_budget", scope="model", match="m", limit=1)
    _, claim = await gateway.active(**AGENT)
    assert (await gateway.store.write(metering.charge, claim.run_id, calls(1), False)).code == "budget_exceeded"


async def test_a_run_whose_model_has_no_price_is_stopped_only_under_a_hard_cap(ledger, gateway):
    task, claim = await gateway.active(**AGENT)
    unpriced = calls(1, model="new one")
    assert await gateway.store.write(metering.charge, claim.run_id, unpriced, False) is None
    await ledger.limit(50)
    stop = await gateway.store.write(metering.charge, claim.run_id, unpriced, False)
    assert (stop.code, "prices set 'new one' --provider anthropic" in stop.message) == ("model_unpriced", True)
    await end(gateway, claim, unpriced)
    assert (await result(gateway, task))["cost_usd"] is None
