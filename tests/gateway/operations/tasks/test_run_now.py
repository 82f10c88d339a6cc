import random

import pytest

from gateway.operations.kinds import Authority
from shared.base.clock import DAY, HOUR, MINUTE
from shared.tasks.endings import Outcome
from tests.support.in_process import say_yes
from tests.support.raw_client import ref

pytestmark = pytest.mark.anyio

DAILY = {"cron": "0 9 * * *", "scheduled_timezone": "UTC"}


@pytest.fixture(autouse=True)
def _a_monday_morning(clock):
    clock.set("2030-01-07T08:00Z")


def named(task):
    return {"task_id": task["task_id"]}


async def question(gateway, schedule=DAILY, **fields):
    return await gateway.create(provider="claude", ask={}, schedule=schedule, queue=True, **fields)


async def coming(gateway, task):
    return (await gateway.view(task))["schedule"]["next_occurrences"]


@pytest.mark.parametrize(
    "schedule",
    [DAILY | {"missed": "skip"}, {"recurring": True, "starts_at": "2030-01-07T09:00:00Z"}],
    ids=["cron", "interval"],
)
async def test_calls_share_one_extra_run_and_the_schedule_stays(gateway, clock, schedule):
    task = await question(gateway, schedule)
    before = await coming(gateway, task)
    for _ in range(3):
        await gateway.ok("task.run_now", named(task))
    clock.ahead += 30 * MINUTE
    (claim,) = await gateway.due()
    assert await coming(gateway, task) == before
    await gateway.finish(claim)
    assert (await gateway.due(), await coming(gateway, task)) == ([], before)
    clock.ahead += 31 * MINUTE
    assert len(await gateway.due()) == 1


async def test_a_call_during_a_run_or_its_retry_is_served_after_it(gateway, clock):
    task = await question(gateway, retries=1)
    await gateway.ok("task.run_now", named(task))
    (claim,) = await gateway.due()
    await gateway.finish(claim, Outcome.FAILED, code="exit_status")
    await gateway.ok("task.run_now", named(task))
    assert await gateway.due() == []
    clock.ahead += MINUTE
    await gateway.finish(*await gateway.due())
    (claim,) = await gateway.due()
    await gateway.ok("task.run_now", named(task))
    await gateway.finish(claim)
    await gateway.finish(*await gateway.due())
    assert (await gateway.due(), (await gateway.view(task))["attempts"]) == ([], 4)


async def test_an_extra_run_counts_towards_the_most_runs(gateway):
    task = await question(gateway, DAILY | {"recurring_max_runs": 1})
    await gateway.ok("task.run_now", named(task))
    (claim,) = await gateway.due()
    await gateway.ok("task.run_now", named(task))
    await gateway.finish(claim)
    assert ((await gateway.view(task))["status"], await gateway.due()) == ("archived", [])


async def test_consent_to_a_schedule_does_not_cover_a_clients_extra_run(gateway):
    task = await gateway.authorized(instructions="deploy", schedule=DAILY | {"cron": "@yearly"})
    assert await gateway.refusal("task.run_now", named(task)) == "approval_required"
    assert await gateway.due() == []
    forms = []

    async def agree(form):
        forms.append(str(form))
        return True

    await gateway.ok("task.run_now", named(task), show_form=agree)
    assert ("one run now" in forms[0], "deploy" in forms[0]) == (True, True)
    await gateway.finish(*await gateway.due())
    assert await gateway.refusal("task.run_now", named(task)) == "approval_required"

    await gateway.ok("task.run_now", named(await question(gateway)))
    decisions = await gateway.sql("SELECT decision FROM audit WHERE operation = 'task.run_now' AND outcome = 'ok'")
    assert sorted(decisions) == sorted((each.audit_decision,) for each in (Authority.PERSON, Authority.CLIENT))


@pytest.mark.full
@pytest.mark.only_on("sqlite")
@pytest.mark.parametrize("cron", ["0 9 * * *", "0 9,21 * * mon,thu", "@weekly"])
async def test_the_owners_unasked_runs_never_pass_the_number_a_day_that_they_agreed_to(gateway, operator, clock, cron):
    dice = random.Random(cron)
    task = await gateway.authorized(schedule=DAILY | {"cron": cron, "missed": "skip", "grace_seconds": 3000})
    clock.ahead += MINUTE
    granted = []
    for _ in range(7 * 24):
        if dice.random() < 0.15 and (await operator.call("task.run_now", named(task)))["ok"]:
            granted.append(clock())
        while claims := await gateway.due():
            await gateway.finish(*claims)
        clock.ahead += HOUR
    starts = [at for (at,) in await gateway.sql("SELECT started_at FROM runs")]
    busiest = max(sum(first <= at < first + DAY - MINUTE for at in starts) for first in starts)
    assert (busiest, bool(granted)) == (cron.count("9,21") + 1, cron != "0 9 * * *")


async def test_only_a_recurring_task_that_may_run_takes_an_extra_run_and_an_edit_drops_it(gateway):
    one_off = await gateway.authorized(schedule={"run_at": "2031-01-01T00:00:00Z"})
    assert await gateway.refusal("task.run_now", named(one_off)) == "schedule_invalid"
    for queue in (False, True):
        unready = await gateway.create(schedule=DAILY, queue=queue)
        assert await gateway.refusal("task.run_now", named(unready), show_form=say_yes) == "task_state_refused"
    asked = await gateway.ok("task.run_now", named(await question(gateway)))
    edited = await gateway.ok("task.update", ref(asked) | {"instructions": "other"})
    await gateway.ok("task.approve", ref(edited))
    assert await gateway.due() == []
