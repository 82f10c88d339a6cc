import anyio
import msgspec
import pytest

from gateway.operations import registry
from shared.base import ids, limits
from tests.support.outsider import write_locked
from tests.support.raw_client import ref

pytestmark = pytest.mark.anyio

TASK = {"title": "t", "instructions": "true", "provider": "shell"}


@pytest.fixture
def alter(monkeypatch):
    def altered(name, **changes):
        monkeypatch.setitem(registry._OPERATIONS, name, msgspec.structs.replace(registry._OPERATIONS[name], **changes))

    return altered


async def test_a_call_that_outlasts_its_deadline_keeps_its_id_and_has_no_effect(gateway, home, alter):
    await gateway.ok("task.list")
    alter("task.create", deadline_seconds=0.2)
    with write_locked(home):
        envelope = await gateway.call("task.create", TASK)
    assert envelope["error"]["code"] == "operation_deadline"
    assert await gateway.refusal("task.create", recover_only=True, **envelope["recovery"]) == "operation_not_found"


async def test_calls_past_the_queues_limit_are_turned_away_and_the_rest_served(gateway, home):
    await gateway.create()
    codes, turned_away = [], anyio.Event()

    async def create():
        envelope = await gateway.call("task.create", TASK, operation_id=(operation_id := ids.ordered_id()))
        assert envelope["recovery"] == {"operation_id": operation_id}
        codes.append(envelope["error"]["code"] if envelope["error"] else "ok")
        turned_away.set()

    admitted = limits.CALLS_AT_ONCE + limits.CALLS_QUEUED
    async with anyio.create_task_group() as tasks:
        with write_locked(home):
            for _ in range(admitted + 5):
                tasks.start_soon(create)
            await turned_away.wait()
    assert codes == ["service_busy"] * 5 + ["ok"] * admitted


async def test_more_waits_than_there_are_places_delay_no_other_call(gateway):
    task, claim = await gateway.active()
    results = []

    async def wait():
        results.append(await gateway.ok("task.wait", {"task_id": task["task_id"], "timeout_seconds": 90}))

    async with anyio.create_task_group() as tasks:
        for _ in range(limits.WAITS_AT_ONCE + 10):
            tasks.start_soon(wait)
        await anyio.wait_all_tasks_blocked()
        await gateway.create()
        assert results == []
        await gateway.finish(claim, result="done")
    assert {waited["result"]["text"] for waited in results} == {"done"}


async def test_a_fault_shows_no_traceback_and_undoes_its_changes(gateway, alter):
    def faulty(tx, args, call):
        tx.execute("DELETE FROM task_counts")
        raise KeyError("private detail")

    task = await gateway.create()
    alter("task.approve", apply=faulty)
    envelope = await gateway.call("task.approve", ref(task))
    assert envelope["error"]["code"] == "operation_failed"
    assert "private detail" not in str(envelope)
    assert (await gateway.ok("task.list"))["count"] == 1


async def test_an_oversized_result_is_refused_without_losing_its_id(gateway, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(limits, "RESULT_BYTES", 10)
        envelope = await gateway.call("task.create", TASK)
    assert envelope["error"]["code"] == "result_size_limit"
    assert (await gateway.ok("task.create", recover_only=True, **envelope["recovery"]))["title"] == "t"


async def test_every_decision_is_audited_under_its_trace_id_without_the_text(gateway):
    created = await gateway.call("task.create", TASK | {"instructions": "secret plan", "queue": True})
    task = created["data"]
    expected = [
        (created, "client_consent", "ok"),
        (await gateway.call("task.get", {"task_id": task["task_id"]}), "read_allowed", "ok"),
        (await gateway.call("task.requeue", ref(task)), "client_consent", "task_state_refused"),
        (await gateway.call("task.authorize_run", ref(task)), "refused", "approval_required"),
        (await gateway.call("task.create", {"secret plan": 1}), "refused", "invalid_arguments"),
        (await gateway.call("secret plan"), "refused", "unknown_operation"),
    ]
    for envelope, decision, outcome in expected:
        (entry,) = (await gateway.ok("audit.list", {"trace_id": envelope["trace_id"]}))["decisions"]
        assert (entry["decision"], entry["outcome"]) == (decision, outcome)
    everything = str(await gateway.sql("SELECT * FROM audit"))
    assert task["digest"] in everything
    assert "secret plan" not in everything


async def test_a_broken_config_is_named_stops_no_cancel_and_is_mended_without_a_restart(gateway, home):
    task, _ = await gateway.active()
    home.config.write_text("surprise = 1")
    assert (await gateway.ok("task.cancel", ref(task)))["cancellation_requested"]
    error = (await gateway.call("task.create", TASK))["error"]
    assert (error["code"], "surprise" in error["hint"]) == ("config_invalid", True)
    home.config.write_text("approval_wait_hours = 0")
    assert (await gateway.create(queue=True))["waiting_expires_at"] is None
