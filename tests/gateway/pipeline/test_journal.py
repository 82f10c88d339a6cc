import anyio
import pytest

from shared.base.clock import HOUR, MINUTE
from tests.support.raw_client import ref

pytestmark = pytest.mark.anyio

TASK = {"title": "t", "instructions": "true", "provider": "shell"}


async def count(gateway):
    return (await gateway.ok("task.list"))["count"]


async def test_the_same_id_gives_the_first_answer_again_and_no_second_effect(gateway):
    key = (await gateway.ok("operation.new"))["operation_id"]
    first = await gateway.call("task.create", TASK, operation_id=key)
    await gateway.ok("task.approve", ref(first["data"]))
    reordered = dict(reversed(TASK.items())) | {"queue": "false"}
    again = await gateway.call("task.create", reordered, operation_id=key.upper())
    assert again["data"] == first["data"]
    assert again["recovery"] == first["recovery"] == {"operation_id": key}
    assert await count(gateway) == 1


async def test_copies_that_arrive_together_have_one_effect(gateway, clock):
    key = clock.operation_id()
    async with anyio.create_task_group() as tasks:
        for _ in range(20):
            tasks.start_soon(lambda: gateway.ok("task.create", TASK, operation_id=key))
    assert await count(gateway) == 1


async def test_the_same_id_for_anything_else_is_a_conflict(gateway, clock):
    key = clock.operation_id()
    task = await gateway.ok("task.create", TASK, operation_id=key)
    assert await gateway.refusal("task.create", TASK | {"title": "u"}, operation_id=key) == "operation_conflict"
    assert await gateway.refusal("task.approve", ref(task), operation_id=key) == "operation_conflict"
    assert await gateway.refusal("task.approve", operation_id=key, recover_only=True) == "operation_conflict"


async def test_a_minted_id_can_be_found_and_recovered(gateway):
    first = await gateway.call("task.create", TASK)
    (entry,) = (await gateway.ok("operation.list"))["operations"]
    assert (entry["operation_id"], entry["data"]) == (first["recovery"]["operation_id"], first["data"])
    assert await gateway.ok("task.create", operation_id=entry["operation_id"], recover_only=True) == first["data"]


async def test_recovery_never_starts_anything(gateway, clock):
    envelope = await gateway.call("task.create", TASK, operation_id=clock.operation_id(), recover_only=True)
    assert envelope["error"]["code"] == "operation_not_found"
    assert "same operation_id" in envelope["error"]["hint"]
    assert await gateway.refusal("task.create", TASK, recover_only=True) == "invalid_arguments"
    assert await count(gateway) == 0


async def test_a_refused_call_leaves_its_id_unused(gateway, clock):
    key = clock.operation_id()
    missing = {"task_id": "none", "expected_row_version": 1}
    assert await gateway.refusal("task.cancel", missing, operation_id=key) == "task_not_found"
    assert (await gateway.ok("task.create", TASK, operation_id=key))["status"] == "draft"


@pytest.mark.parametrize(("offset", "code"), [(-25 * HOUR, "operation_expired"), (6 * MINUTE, "operation_in_future")])
async def test_an_id_out_of_its_time_is_refused(gateway, clock, offset, code):
    assert await gateway.refusal("task.create", TASK, operation_id=clock.operation_id(offset)) == code


async def test_an_id_that_has_expired_cannot_have_a_second_effect(gateway, clock):
    key = clock.operation_id(4 * MINUTE)
    await gateway.ok("task.create", TASK, operation_id=key)
    clock.ahead = 24 * HOUR + 2 * MINUTE
    await gateway.ok("task.create", TASK, operation_id=key)
    clock.ahead += 3 * MINUTE
    assert await gateway.refusal("task.create", TASK, operation_id=key) == "operation_expired"
    assert await count(gateway) == 1


async def test_ids_are_scoped_to_the_workspace(gateway, stranger, clock):
    key = clock.operation_id()
    await gateway.ok("task.create", TASK, operation_id=key)
    assert await stranger.refusal("task.create", operation_id=key, recover_only=True) == "operation_not_found"
    assert (await stranger.ok("operation.list"))["operations"] == []


async def test_a_replay_is_answered_though_the_world_has_changed(gateway, clock, tmp_path):
    (folder := tmp_path / "brief").mkdir()
    key, arguments = clock.operation_id(), TASK | {"folder": str(folder)}
    first = await gateway.ok("task.create", arguments, operation_id=key)
    folder.rmdir()
    assert await gateway.ok("task.create", arguments, operation_id=key) == first
