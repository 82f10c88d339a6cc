import pytest

from shared.base.clock import HOUR
from tests.support.raw_client import ref

pytestmark = pytest.mark.anyio

PROPOSE, FIVE = "async_execution.propose", {"global_capacity": 5}


async def grant(operator, pending_id):
    shown = await operator.ok("approval.show", {"id": pending_id})
    await operator.ok("approval.grant", {"id": shown["id"], "digest": shown["digest"]})


async def unspent(operator):
    return [(item["id"], item["state"]) for item in (await operator.ok("approval.unspent"))["approvals"]]


@pytest.mark.parametrize("state", ["pending", "granted"])
async def test_a_revoked_approval_cannot_be_spent(gateway, operator, home, state):
    recovery = (await gateway.call(PROPOSE, FIVE))["recovery"]
    if state == "granted":
        await grant(operator, recovery["approval_id"])
    assert await unspent(operator) == [(recovery["approval_id"], state)]
    await operator.ok("approval.revoke", {"id": recovery["approval_id"][:8]})
    assert await unspent(operator) == []
    assert await gateway.refusal(PROPOSE, FIVE, **recovery) == "approval_declined"
    assert await gateway.refusal(PROPOSE, FIVE) == "approval_required"
    assert not home.policy_proposal.exists()


@pytest.mark.parametrize("by", ["task_id", "approval_id"])
async def test_a_task_whose_consent_is_revoked_waits_again(gateway, operator, by):
    task = await gateway.create(queue=True)
    recovery = (await gateway.call("task.authorize_run", ref(task)))["recovery"]
    await grant(operator, task["task_id"])
    assert await unspent(operator) == [(task["task_id"], "granted")]
    assert (await operator.ok("approval.revoke", {"id": (task | recovery)[by]}))["task"]["awaiting_approval"]
    again = await gateway.refusal("task.authorize_run", ref(task), approval_id=recovery["approval_id"])
    assert (again, await gateway.claim()) == ("approval_declined", [])


async def test_what_is_spent_or_expired_is_neither_listed_nor_revoked(gateway, operator, clock):
    running, _ = await gateway.active()
    lapsing = (await gateway.call(PROPOSE, FIVE))["recovery"]["approval_id"]
    clock.ahead = 73 * HOUR
    assert await unspent(operator) == []
    for key in (running["task_id"], lapsing):
        assert await operator.refusal("approval.revoke", {"id": key}) == "nothing_to_revoke"


async def test_the_listing_comes_in_pages_and_a_client_sees_only_its_own_in_the_gate(gateway, operator, stranger):
    mine = [(await gateway.authorized())["task_id"], (await gateway.call(PROPOSE, FIVE))["recovery"]["approval_id"]]
    theirs = (await stranger.authorized())["task_id"]
    first = await operator.ok("approval.unspent", {"limit": 2})
    rest = await operator.ok("approval.unspent", {"cursor": first["next_cursor"]})
    assert [item["id"] for item in first["approvals"] + rest["approvals"]] == [*mine, theirs]
    gate = (await gateway.ok("resource.read", {"uri": "solar://gate"}))["contents"]
    assert [item["id"] for item in gate["unspent_approvals"]] == mine
    assert await gateway.refusal("approval.revoke", {"id": mine[0]}) == "unknown_operation"
