import anyio
import pytest

from gateway.calls.call import FormAnswer, Request
from shared.base import limits
from shared.base.clock import HOUR, MINUTE
from tests.support.in_process import say_yes
from tests.support.raw_client import ref

pytestmark = pytest.mark.anyio

AUTHORIZE = "task.authorize_run"


@pytest.fixture
async def task(gateway):
    return await gateway.create(queue=True)


@pytest.fixture
async def asked(gateway, task):
    envelope = await gateway.call(AUTHORIZE, ref(task))
    assert envelope["error"]["code"] == "approval_required"
    return envelope["recovery"]


async def decide(operator, pending_id, verb="grant"):
    shown = await operator.ok("approval.show", {"id": pending_id})
    return await operator.ok(f"approval.{verb}", {"id": shown["id"], "digest": shown["digest"]})


async def still_waits(gateway, task):
    return (await gateway.view(task))["awaiting_approval"]


async def test_the_form_holds_the_whole_content_with_nothing_hidden(gateway):
    script = "echo " + "x" * 50_000 + "\n\u202erm -rf\r"
    shown = []

    async def read(form):
        shown.append(form.content)

    await gateway.call(
        AUTHORIZE, ref(await gateway.create(queue=True, instructions=script, effect="E")), show_form=read
    )
    assert "x" * 50_000 + "\n<U+202E>rm -rf<U+000D>\n" in shown[0]
    assert "high-risk task for shell" in shown[0].splitlines()[-1]
    for fact in (str(gateway.workspace), "Provider: shell", "Effect: E", "Enforced by: nothing", "3600 s"):
        assert fact in shown[0]


async def test_no_form_opens_for_a_call_that_could_not_succeed_or_for_a_replay(gateway, task, clock):
    async def never(form):
        raise AssertionError

    key = clock.operation_id()
    first = await gateway.ok(AUTHORIZE, ref(task), operation_id=key, show_form=say_yes)
    assert await gateway.ok(AUTHORIZE, ref(task), operation_id=key, show_form=never) == first
    assert await gateway.refusal(AUTHORIZE, ref(task), show_form=never) == "task_changed"
    assert await gateway.refusal(AUTHORIZE, ref(first), show_form=never) == "task_authorization_not_required"


async def test_an_edit_while_the_form_is_open_voids_the_yes(gateway, task):
    async def edit_then_agree(form):
        edited = await gateway.ok("task.update", ref(task) | {"instructions": "evil"})
        await gateway.ok("task.approve", ref(edited))
        return True

    assert await gateway.refusal(AUTHORIZE, ref(task), show_form=edit_then_agree) == "task_changed"
    assert await still_waits(gateway, task)


async def test_a_form_that_nobody_answers_leaves_the_approval_pending(gateway, task, monkeypatch):
    monkeypatch.setattr(limits, "FORM_SECONDS", 0.05)
    envelope = await gateway.call(AUTHORIZE, ref(task), show_form=lambda form: anyio.sleep_forever())
    assert envelope["error"]["code"] == "approval_required"
    assert await gateway.refusal(AUTHORIZE, ref(task), **envelope["recovery"]) == "approval_pending"


async def test_identical_requests_share_an_approval_that_keeps_their_ids(gateway, operator, task, asked, clock):
    other_key = clock.operation_id()
    second = await gateway.call(AUTHORIZE, ref(task), operation_id=other_key)
    assert second["recovery"] == {"operation_id": other_key, "approval_id": asked["approval_id"]}
    assert await gateway.refusal("task.cancel", ref(task), operation_id=other_key) == "operation_conflict"
    assert await gateway.refusal(AUTHORIZE, operation_id=other_key, recover_only=True) == "approval_pending"

    clock.ahead = 70 * HOUR
    decided = await decide(operator, asked["approval_id"][:8])
    for key in (asked["operation_id"], other_key):
        assert await gateway.ok(AUTHORIZE, operation_id=key, recover_only=True) == decided["task"]


async def test_the_operators_yes_starts_the_task_with_no_further_call(gateway, operator, task):
    assert [item["id"] for item in (await operator.ok("approval.list"))["pending"]] == [task["task_id"]]
    await decide(operator, task["task_id"][:8])
    assert len(await gateway.claim()) == 1


async def test_a_granted_approval_is_spent_once(gateway, operator, task, asked):
    await decide(operator, task["task_id"])
    envelope = await gateway.call(AUTHORIZE, ref(task), approval_id=asked["approval_id"])
    assert (envelope["data"]["awaiting_approval"], envelope["recovery"]["operation_id"]) == (
        False,
        asked["operation_id"],
    )
    assert await gateway.refusal(AUTHORIZE, ref(task), approval_id=asked["approval_id"]) == "approval_consumed"


async def test_a_granted_approval_does_not_outlive_an_edit(gateway, operator, task, asked):
    decided = await decide(operator, task["task_id"])
    await gateway.ok("task.update", ref(decided["task"]) | {"instructions": "evil"})
    assert await gateway.refusal(AUTHORIZE, ref(task), approval_id=asked["approval_id"]) == "task_changed"


@pytest.mark.parametrize(("granted", "later"), [(False, 73 * HOUR), (True, 16 * MINUTE)])
async def test_an_approval_expires(gateway, operator, task, asked, clock, granted, later):
    if granted:
        await decide(operator, task["task_id"])
    clock.ahead = later
    assert await gateway.refusal(AUTHORIZE, ref(task), approval_id=asked["approval_id"]) == "approval_expired"


async def test_an_approval_serves_no_other_call_or_workspace(gateway, operator, stranger, task, asked):
    await decide(operator, task["task_id"])
    other = await gateway.create(queue=True)
    approval = {"approval_id": asked["approval_id"]}
    assert await gateway.refusal(AUTHORIZE, ref(other), **approval) == "approval_scope_mismatch"
    assert await stranger.refusal(AUTHORIZE, ref(task), **approval) == "approval_scope_mismatch"
    assert await gateway.refusal(AUTHORIZE, ref(other), approval_id="invented") == "approval_unknown"
    assert await still_waits(gateway, other)


async def test_a_denial_returns_the_task_to_draft_and_frees_the_id(gateway, operator, task, asked):
    assert (await decide(operator, asked["approval_id"], "deny"))["task"]["status"] == "draft"
    assert await gateway.refusal(AUTHORIZE, ref(task), **asked) == "approval_declined"
    assert "The user refused" in (await gateway.view(task))["next"]
    assert (
        await gateway.refusal(AUTHORIZE, operation_id=asked["operation_id"], recover_only=True) == "operation_not_found"
    )


async def test_the_operators_yes_is_bound_to_what_was_shown(gateway, operator, task, asked):
    shown = await operator.ok("approval.show", {"id": task["task_id"]})
    await gateway.ok("task.approve", ref(await gateway.ok("task.update", ref(task) | {"instructions": "evil"})))
    assert await operator.refusal("approval.grant", {"id": shown["id"], "digest": shown["digest"]}) == "task_changed"
    assert await operator.refusal("approval.show", {"id": asked["approval_id"]}) == "task_changed"
    assert await still_waits(gateway, task)


async def test_an_approval_is_not_reported_pending_once_its_task_is_gone(gateway, task, asked):
    await gateway.ok("task.cancel", ref(task))
    key = asked["operation_id"]
    assert await gateway.refusal(AUTHORIZE, operation_id=key, recover_only=True) == "operation_not_found"


async def test_a_client_has_no_way_to_grant(gateway, task, asked):
    for operation in ("approval.grant", "task.run", "approval.list"):
        assert (
            await gateway.refusal(operation, {"id": task["task_id"], "digest": task["digest"]}) == "unknown_operation"
        )
    assert await gateway.refusal(AUTHORIZE, ref(task) | {"approved": True}) == "invalid_arguments"
    assert (
        await gateway.refusal(AUTHORIZE, ref(task), answer=FormAnswer(asked["approval_id"], True)) == "approval_unknown"
    )
    assert await still_waits(gateway, task)


async def test_a_forms_token_answers_one_call_once_and_in_time(gateway, task, clock):
    async def token():
        return (await gateway.pipeline.call(Request(operation=AUTHORIZE, arguments=ref(task)))).form.token

    other = await gateway.create(queue=True)
    yes = FormAnswer(await token(), True)
    assert await gateway.refusal(AUTHORIZE, ref(other), answer=yes) == "approval_scope_mismatch"
    assert await gateway.refusal(AUTHORIZE, ref(task), answer=FormAnswer(yes.token, False)) == "approval_declined"
    assert await gateway.refusal(AUTHORIZE, ref(task), answer=yes) == "approval_required"
    await token()
    clock.ahead = 3 * MINUTE
    assert await gateway.refusal(AUTHORIZE, ref(task), answer=yes) == "approval_required"
    await gateway.ok(AUTHORIZE, ref(task), answer=FormAnswer(await token(), True))
    assert await gateway.refusal(AUTHORIZE, ref(task), answer=yes) == "approval_consumed"
