import pytest

from shared.base.clock import DAY, HOUR, MINUTE, SECOND
from shared.tasks.endings import USAGE_LIMIT, Outcome
from tests.support.in_process import say_yes
from tests.support.raw_client import ref

pytestmark = pytest.mark.anyio


async def notices(gateway):
    return [kind for (kind,) in await gateway.sql("SELECT kind FROM outbox ORDER BY id")]


async def test_a_known_failure_is_retried_after_a_growing_pause_and_told_once(gateway, clock):
    task, claim = await gateway.active(retries=2)
    for pause in 2 * SECOND, 8 * SECOND:
        await gateway.finish(claim, Outcome.FAILED, code="exit_status")
        assert pause - SECOND < await gateway.tick() - clock() <= pause
        assert (await gateway.view(task, "status"))["blocked_by"] == "retry_backoff"
        assert (await gateway.view(task, "error"))["errors"][0]["error_code"] == "exit_status"
        assert (await gateway.view(task, "result"))["result"] is None
        clock.ahead += pause
        (claim,) = await gateway.due()
    await gateway.finish(claim, Outcome.FAILED, code="exit_status")
    ended = await gateway.view(task)
    assert (ended["status"], ended["attempts"]) == ("error", 3)
    assert await notices(gateway) == ["wait_began", "wait_ended", "task_failed"]
    await gateway.ok("task.requeue", ref(ended))
    assert (await gateway.view(task))["retries_used"] == 0


@pytest.mark.parametrize(
    ("outcome", "code"),
    [(Outcome.UNKNOWN, "executor_lost"), (Outcome.FAILED, "provider_authentication"), (Outcome.FAILED, "hook_failed")],
)
async def test_what_a_retry_could_repeat_or_cannot_help_is_not_retried(gateway, outcome, code):
    task, claim = await gateway.active(retries=5)
    await gateway.finish(claim, outcome, code=code)
    assert (await gateway.view(task))["status"] == "error"


async def test_a_failure_after_a_request_to_cancel_is_not_retried(gateway):
    task, claim = await gateway.active(retries=5)
    await gateway.ok("task.cancel", ref(task))
    await gateway.finish(claim, Outcome.FAILED, code="exit_status")
    assert (await gateway.view(task))["status"] == "error"


async def test_a_usage_limit_defers_the_task_and_holds_back_only_its_provider(gateway, operator, clock):
    task, claim = await gateway.active(provider="claude", retries=1)
    same, other = await gateway.authorized(provider="claude"), await gateway.authorized(provider="codex")
    await gateway.finish(claim, Outcome.FAILED, code=USAGE_LIMIT, resets_at=clock() + 3 * HOUR)
    await gateway.finish(*await gateway.due())
    assert (await gateway.view(other))["status"] == "completed"
    clock.ahead += 3 * HOUR - MINUTE
    assert await gateway.due() == []
    assert [(await gateway.view(one, "status"))["blocked_by"] for one in (task, same)] == ["usage_limit"] * 2
    assert "claude is at a usage limit" in str(await operator.ok("status"))
    clock.ahead += MINUTE
    await gateway.tick()
    ((claimed, _),) = await gateway.claim()
    assert (claimed.id, claimed.retries_used) == (task["task_id"], 0)


async def test_a_limit_with_no_reset_time_is_outwaited_for_over_a_day_and_no_longer(gateway, clock):
    task, claim = await gateway.active(provider="gemini")
    while True:
        await gateway.finish(claim, Outcome.FAILED, code=USAGE_LIMIT)
        if (due := await gateway.tick()) is None:
            break
        clock.ahead += due - clock()
        (claim,) = await gateway.due()
    assert DAY < clock.ahead < 2 * DAY
    assert (await gateway.view(task))["status"] == "error"


async def test_a_person_can_end_the_wait_for_a_limit(gateway, operator, clock):
    assert await operator.refusal("resume", show_form=say_yes) == "nothing_paused"
    _, claim = await gateway.active(provider="claude")
    await gateway.finish(claim, Outcome.FAILED, code=USAGE_LIMIT, resets_at=clock() + DAY)
    assert await gateway.refusal("resume", show_form=say_yes) == "unknown_operation"
    assert (await operator.ok("resume", show_form=say_yes))["providers"] == ["claude"]
    assert len(await gateway.due()) == 1


async def test_a_completed_task_is_told_of_only_on_request_and_never_with_its_text(gateway):
    secret = {"instructions": "private words", "result": "private answer <delivery>All green.</delivery>"}
    for when in [], ["completed"], ["delivery"]:
        await gateway.ended(title="nightly", notify_when=when, **secret)
    plain, delivered = await gateway.sql("SELECT text FROM outbox WHERE kind = 'task_completed' ORDER BY id")
    assert '"nightly" completed.\nNext: ' in plain[0]
    assert delivered[0].endswith("\n\nAll green.")
    assert "private" not in str(await gateway.sql("SELECT * FROM outbox"))


async def test_a_wait_that_nobody_answers_is_told_when_it_begins_and_when_it_ends(gateway, clock):
    task = await gateway.create(queue=True)
    await gateway.ok("task.update", ref(task) | {"title": "renamed"})
    clock.ahead = 73 * HOUR
    await gateway.tick()
    assert await notices(gateway) == ["wait_began", "wait_ended"]


async def test_a_notice_is_undone_with_its_event(gateway):
    await gateway.store.write(lambda tx, now: tx.execute("ALTER TABLE journal RENAME COLUMN data_json TO broken"))
    await gateway.refusal("task.create", {"title": "t", "instructions": "x", "provider": "shell", "queue": True})
    assert await notices(gateway) == []
