import pytest

from shared.tasks.endings import Checkpoint, Outcome
from shared.tasks.runs import runs
from tests.support.in_process import say_yes
from tests.support.raw_client import ref

pytestmark = pytest.mark.anyio


def after(*tasks):
    return {"depends_on": [task["task_id"][:8] for task in tasks]}


async def test_a_task_waits_for_all_of_its_dependencies_and_says_which(gateway):
    first, second = await gateway.authorized(), await gateway.create()
    last = await gateway.authorized(priority="high", **after(first, second))
    await gateway.finish(*await gateway.due())
    assert await gateway.due() == []
    status = await gateway.view(last, "status")
    assert (status["blocked_by"], status["blocking_task_id"]) == ("blocked_by_dependency", second["task_id"])
    assert (
        await gateway.refusal("task.archive", ref(await gateway.view(first)) | {"reason": "r"}) == "task_state_refused"
    )
    await gateway.ok("task.authorize_run", ref(await gateway.ok("task.approve", ref(second))), show_form=say_yes)
    await gateway.finish(*await gateway.due())
    ((claimed, _),) = await gateway.claim()
    assert claimed.id == last["task_id"]


@pytest.mark.parametrize("outcome", [Outcome.FAILED, Outcome.CANCELLED, Outcome.UNKNOWN])
async def test_a_dependency_that_does_not_complete_fails_the_whole_chain_unstarted(gateway, outcome):
    first, claim = await gateway.active()
    second = await gateway.authorized(retries=3, **after(first))
    third = await gateway.authorized(**after(second))
    assert await gateway.due() == []
    await gateway.finish(claim, outcome)
    assert [await gateway.due(), await gateway.due()] == [[], []]
    for task in second, third:
        ended = await gateway.ok("task.wait", {"task_id": task["task_id"]})
        assert (ended["status"], ended["result"]["error_code"]) == ("error", "dependency_failed")


async def test_an_archived_dependency_counts_only_if_it_had_completed(gateway):
    done, failed = await gateway.ended(), await gateway.ended(Outcome.FAILED)
    for task in done, failed:
        await gateway.ok("task.archive", ref(task) | {"reason": "r"})
    doomed, free = await gateway.authorized(**after(failed)), await gateway.authorized(**after(done))
    await gateway.due()
    assert [(await gateway.view(task))["status"] for task in (doomed, free)] == ["error", "active"]


async def test_a_missing_foreign_recurring_or_circular_dependency_is_refused(gateway, stranger):
    new = {"title": "t", "instructions": "true", "provider": "shell"}
    assert await gateway.refusal("task.create", new | {"depends_on": ["0" * 8]}) == "task_not_found"
    assert await gateway.refusal("task.create", new | after(await stranger.create())) == "task_not_found"
    recurring = await gateway.create(schedule={"recurring": True})
    assert await gateway.refusal("task.create", new | after(recurring)) == "dependency_invalid"
    first = await gateway.create()
    third = await gateway.create(**after(await gateway.create(**after(first))))
    for other in first, third:
        assert await gateway.refusal("task.update", ref(first) | after(other)) == "dependency_invalid"
    assert await gateway.refusal("task.schedule", ref(first) | {"recurring": True}) == "dependency_invalid"


async def test_editing_a_dependency_withdraws_consent_all_the_way_down(gateway):
    first = await gateway.create()
    left, right = await gateway.authorized(**after(first)), await gateway.authorized(**after(first), retries=1)
    last = await gateway.authorized(**after(left, right, first))
    first = await gateway.ok("task.update", ref(first) | {"title": "renamed"})
    assert (await gateway.view(last))["status"] == "queued"
    await gateway.ok("task.update", ref(first) | {"instructions": "something else"})
    for task in left, right, last:
        now = await gateway.view(task)
        assert (now["status"], now["authorized_digest"], now["row_version"]) == ("draft", None, task["row_version"] + 1)
        assert now["digest"] != task["digest"]
    assert (await gateway.view(last))["digest"] == (await gateway.create(**after(left, right, first)))["digest"]


async def test_a_dependency_can_be_dropped(gateway):
    first = await gateway.create()
    second = await gateway.ok("task.update", ref(await gateway.create(**after(first))) | {"depends_on": []})
    await gateway.ok("task.update", ref(first) | after(second))
    assert (await gateway.view(second))["depends_on"] == []


async def test_a_follow_up_takes_its_settings_from_the_task_that_it_continues_and_waits_for_it(gateway):
    first = await gateway.create(provider="codex", model="m", ask={}, queue=True)
    words = {"title": "t", "instructions": "more", "continues_task_id": first["task_id"]}
    early = await gateway.view(await gateway.ok("task.create", words))
    assert (early["provider"], early["model"], early["risk"]) == ("codex", "m", "low")
    assert early["depends_on"] == [first["task_id"]]
    assert await gateway.refusal("task.create", words | {"provider": "claude"}) == "continuation_invalid"
    (claim,) = await gateway.due()
    await gateway.store.write(runs.record_progress, claim, Checkpoint("conversation"))
    await gateway.finish(claim, Outcome.TIMEOUT)
    late = await gateway.view(await gateway.ok("task.create", words | {"access_policy": None}))
    assert (late["depends_on"], late["profile"]) == ([], "unrestricted")


async def test_a_task_that_had_no_conversation_cannot_be_continued(gateway):
    for source in await gateway.ended(provider="claude"), await gateway.create():
        words = {"title": "t", "instructions": "more", "continues_task_id": source["task_id"]}
        assert await gateway.refusal("task.create", words) == "continuation_invalid"


async def test_a_chain_that_cannot_move_says_why(gateway):
    async def advice(task):
        return (await gateway.ok("task.wait", {"task_id": task["task_id"], "timeout_seconds": 1}))["next"]

    first = await gateway.create(queue=True)
    second = await gateway.authorized(**after(first))
    assert "waits for a person's consent" in (await gateway.view(second, "status"))["blocked_detail"]
    first = await gateway.ok("task.return_to_draft", ref(first))
    assert "is not queued" in await advice(second)
    parts = (await gateway.ok("resource.read", {"uri": "solar://health"}))["contents"]["components"]
    assert [part["state"] for part in parts if part["component"] == "queue"] == ["problem"]
    edited = await gateway.ok("task.update", ref(first) | {"instructions": "other"})
    assert edited["dependents_withdrawn"] == [second["task_id"]]
    assert "did not complete" in await advice(
        await gateway.create(queue=True, **after(await gateway.ended(Outcome.FAILED)))
    )
