import pytest

from shared.base.clock import HOUR
from shared.base.errors import Code, Refusal
from shared.tasks.endings import Outcome
from shared.tasks.runs import runs
from shared.tasks.runs.runs import Claim
from tests.support.raw_client import ref

pytestmark = pytest.mark.anyio


async def test_the_most_urgent_runs_first_and_then_the_oldest(gateway):
    for title, priority in (("d", "low"), ("b", "normal"), ("a", "high"), ("c", "normal")):
        await gateway.authorized(title=title, priority=priority)
    order = []
    while claimed := await gateway.claim():
        ((task, claim),) = claimed
        order.append(task.title)
        await gateway.finish(claim)
    assert order == ["a", "b", "c", "d"]


async def test_a_task_has_its_workspace_to_itself_but_not_the_machine(gateway, stranger):
    await gateway.active()
    behind = await gateway.authorized()
    await stranger.authorized(title="elsewhere")
    assert [task.title for task, _ in await gateway.claim()] == ["elsewhere"]
    assert (await gateway.view(behind, "status"))["blocked_by"] == "exclusive_needs_idle"


async def test_nothing_is_claimed_without_consent(gateway):
    await gateway.create()
    await gateway.create(queue=True)
    assert await gateway.claim() == []


async def test_the_claim_decides_the_risk_whatever_was_forecast(gateway):
    task = await gateway.create(queue=True)
    forecast_low = "UPDATE tasks SET risk = 'low', waiting_since = NULL, waiting_expires_at = NULL"
    await gateway.store.write(lambda tx, now: tx.execute(forecast_low))
    assert await gateway.claim() == []
    after = await gateway.view(task)
    assert (after["risk"], after["awaiting_approval"]) == ("high", True)


async def test_an_unanswered_wait_ends_in_draft_after_72_hours(gateway, clock):
    task = await gateway.create(queue=True)
    clock.ahead = 71 * HOUR
    await gateway.tick()
    assert (await gateway.view(task))["awaiting_approval"]
    clock.ahead = 72 * HOUR
    assert await gateway.tick() is None
    after = await gateway.view(task)
    assert (after["status"], after["approved_digest"], after["waiting_since"]) == ("draft", None, None)
    assert await gateway.sql("SELECT task_id FROM audit WHERE outcome = 'approval_wait_expired'") == [
        (task["task_id"],)
    ]


async def test_a_runs_bookkeeping_leaves_the_tasks_version_alone(gateway):
    task, claim = await gateway.active()
    await gateway.store.write(runs.attach, claim, 123, "start")
    await gateway.store.write(runs.record_progress, claim, runs.Checkpoint("conversation", "step"))
    assert (await gateway.view(task))["checkpoint"] == {"conversation_id": "conversation", "progress": "step"}
    assert (await gateway.ok("task.cancel", ref(task)))["cancellation_requested"]


async def test_a_run_ends_only_for_the_holder_of_its_token(gateway):
    task, claim = await gateway.active()
    with pytest.raises(Refusal) as refused:
        await gateway.finish(Claim(claim.run_id, "guess"))
    assert refused.value.code is Code.CLAIM_LOST
    assert (await gateway.view(task))["status"] == "active"


async def test_a_worker_that_lost_its_claim_adds_its_result_but_cannot_move_the_task(gateway):
    task, claim = await gateway.active()
    await gateway.finish(claim, Outcome.UNKNOWN)
    await gateway.finish(claim, Outcome.COMPLETED, "late")
    after = await gateway.view(task, "result")
    assert (after["status"], after["result"]["outcome"], after["result"]["text"]) == ("error", "unknown", "late")
