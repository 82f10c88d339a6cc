import pytest

from shared.tasks.endings import Ending, Outcome, RunReport, Verdict
from shared.tasks.runs import runs
from tests.support.in_process import say_yes
from tests.support.raw_client import ref

pytestmark = pytest.mark.anyio

ASK = {"provider": "claude", "ask": True, "queue": True}
QUESTION = Ending(Outcome.COMPLETED, RunReport(verdict=Verdict.QUESTION, question="Which?"), calls=[])


async def reply(gateway, task, text="More."):
    return await gateway.ok("task.reply", {"task_id": task["task_id"], "text": text})


async def claimed(gateway):
    ((task, claim),) = await gateway.claim()
    return task.spec.replies, claim


@pytest.mark.parametrize("outcome", [Outcome.COMPLETED, Outcome.FAILED, Outcome.CANCELLED])
async def test_no_earlier_consent_covers_a_reply_and_a_denied_one_is_never_heard(gateway, operator, outcome):
    task = await gateway.ended(outcome, provider="claude")
    replied = await reply(gateway, task, "Denied.")
    assert (replied["awaiting_approval"], replied["digest"] != task["digest"], await gateway.claim()) == (
        True,
        True,
        [],
    )
    form = await operator.ok("approval.show", {"id": task["task_id"]})
    await operator.ok("approval.deny", {"id": form["id"], "digest": form["digest"]})
    await reply(gateway, task, "First.")
    await gateway.ok("task.authorize_run", ref(await reply(gateway, task, "Second.")), show_form=say_yes)
    heard, claim = await claimed(gateway)
    assert heard == ("First.", "Second.")
    await gateway.finish(claim)
    assert (await reply(gateway, task, "Second."))["awaiting_approval"]


async def test_a_steered_run_ends_in_the_queue_and_then_waits_for_consent_unless_it_is_cancelled(gateway):
    task, claim = await gateway.active(provider="claude")
    replied = await reply(gateway, task)
    assert (replied["status"], replied["needs_consent"]) == ("active", True)
    await gateway.finish(claim, Outcome.CANCELLED)
    assert await gateway.claim() == []
    await gateway.ok("task.authorize_run", ref(await gateway.view(task)), show_form=say_yes)
    heard, claim = await claimed(gateway)
    await gateway.ok("task.cancel", ref(await reply(gateway, task)))
    await gateway.finish(claim, Outcome.CANCELLED)
    assert (heard, (await gateway.view(task))["status"]) == (("More.",), "cancelled")


@pytest.mark.parametrize("by", ["client", "owner"])
async def test_a_reply_that_no_person_saw_withdraws_the_consent_of_its_dependents(gateway, operator, by):
    task = await gateway.create(**ASK)
    _, claim = await claimed(gateway)
    dependent = await gateway.authorized(depends_on=[task["task_id"]])
    await gateway.store.write(runs.finish, claim, QUESTION)
    assert await gateway.due() == []
    assert not (await reply(operator if by == "owner" else gateway, task))["awaiting_approval"]
    assert (await gateway.view(dependent))["awaiting_approval"] is (by == "client")


async def test_a_question_that_is_cancelled_fails_its_dependents(gateway):
    task = await gateway.create(**ASK)
    _, claim = await claimed(gateway)
    dependent = await gateway.create(**ASK, depends_on=[task["task_id"]])
    await gateway.store.write(runs.finish, claim, QUESTION)
    await gateway.ok("task.cancel", ref(await gateway.view(task)))
    await gateway.claim()
    assert (await gateway.view(dependent, "result"))["result"]["error_code"] == "dependency_failed"


async def test_new_instructions_a_revision_and_a_follow_up_start_without_the_replies(gateway):
    task = await reply(gateway, await gateway.ended(provider="claude"))
    copies = [
        await gateway.create(provider="claude", **{field: task["task_id"]})
        for field in ("revises_task_id", "continues_task_id")
    ]
    copies.append(await gateway.ok("task.update", ref(task) | {"instructions": "Another thing."}))
    assert ["replies" in (await gateway.view(each, "config"))["config"] for each in copies] == [False] * 3


async def test_what_has_no_conversation_takes_no_reply(gateway):
    script, draft = await gateway.ended(), await gateway.create(provider="claude")
    recurring = await gateway.create(**ASK, schedule={"cron": "@daily"})
    refusals = {
        await gateway.refusal("task.reply", {"task_id": each["task_id"], "text": "a"})
        for each in (script, draft, recurring)
    }
    assert refusals == {"task_state_refused"}
