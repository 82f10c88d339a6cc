import pytest

from shared.base.clock import HOUR
from shared.tasks.endings import Outcome
from tests.support.raw_client import ref
from worker.notices.telegram import status_reply

pytestmark = pytest.mark.anyio


async def endings(operator):
    status = await operator.ok("status")
    return [[(run["title"], run["outcome"]) for run in status[name]] for name in ("finished", "failed")]


async def telegram_status(operator):
    return await operator.store.read(status_reply.compose, operator.clock())


async def test_archiving_removes_a_failure_and_keeps_a_success(gateway, operator):
    for outcome in (Outcome.COMPLETED, Outcome.FAILED):
        task = await gateway.ended(outcome, title=f"zz{outcome}")
        assert f"zz{outcome}" in await telegram_status(operator)
        await gateway.ok("task.archive", ref(task) | {"reason": "seen"})
    assert await endings(operator) == [[("zzcompleted", "completed")], []]
    assert "zzfailed" not in await telegram_status(operator)


async def test_a_requeue_replaces_a_failure_with_what_comes_of_it(gateway, operator):
    task = await gateway.ended(Outcome.FAILED)
    assert await endings(operator) == [[("t", "failed")]] * 2
    await gateway.ok("task.requeue", ref(task))
    assert await endings(operator) == [[], []]
    await gateway.finish(*await gateway.due())
    assert await endings(operator) == [[("t", "completed")], []]
    assert "failed" not in await telegram_status(operator)


async def test_a_recurring_task_is_listed_by_its_latest_occurrence(gateway, operator, clock):
    await gateway.authorized(schedule={"recurring": True, "recurring_min_interval": 3600})
    await gateway.finish(*await gateway.due(), Outcome.FAILED)
    assert await endings(operator) == [[("t", "failed")]] * 2
    clock.ahead += 2 * HOUR
    await gateway.finish(*await gateway.due())
    assert await endings(operator) == [[("t", "completed")], []]


async def test_the_tasks_that_wait_for_the_budget_are_counted_and_are_not_upcoming(gateway, operator, ledger):
    await ledger.limit(1)
    await ledger.spend(1)
    for number in range(11):
        await gateway.authorized(title=f"held {number}", provider="claude")
    await gateway.authorized(title="later", schedule={"cron": "0 3 * * *"})
    assert await gateway.claim() == []
    status = await operator.ok("status")
    waits = status["budget_waits"]
    assert ([task["title"] for task in status["upcoming"]], len(waits["tasks"]), waits["count"]) == (["later"], 10, 11)
    assert (waits["tasks"][0]["title"], waits["tasks"][0]["retry_at"]) == ("held 0", "2027-04-01T00:00:00Z")
    assert "Waiting for room in a budget:" in await telegram_status(operator)
    assert await gateway.refusal("budget.waits") == "unknown_operation"
