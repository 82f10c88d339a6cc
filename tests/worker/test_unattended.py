"""The worker's duties in this process, under a wall clock that a test can move while the monotonic one stands."""

import os

import anyio
import pytest

from shared import backups, limits
from shared.clock import DAY
from shared.config import ConfigFile
from tests.support.in_process import say_yes
from tests.support.raw_client import ref
from tests.support.repositories import commit, write
from worker import supervisor
from worker.duties.backup import DailyBackup
from worker.duties.housekeeping import Housekeeping

pytestmark = pytest.mark.anyio


async def count(gateway, *tables):
    return [(await gateway.sql(f"SELECT COUNT(*) FROM {table}"))[0][0] for table in tables]


async def test_a_run_that_spans_a_sleep_finishes_and_what_fell_due_runs_once(gateway, home, clock):
    os.mkfifo(gate := gateway.workspace / "gate")
    running = await gateway.authorized(instructions="cat gate", timeout_seconds=60)
    daily = await gateway.authorized(instructions="echo ran >> runs", schedule={"cron": "@daily"})
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(supervisor.serve, home, 0, clock)
        with await anyio.to_thread.run_sync(gate.open, "w") as to_run:
            clock.ahead = 3 * DAY
            # Nothing signals that a duty found nothing to do.
            await anyio.sleep(limits.LOOK_SECONDS + 0.5)
            to_run.write("woke")
        result = (await gateway.ok("task.wait", {"task_id": running["task_id"]}))["result"]
        waited = await gateway.ok("task.wait", {"task_id": daily["task_id"], "after_attempt": 0})
        health = (await gateway.ok("resource.read", {"uri": "solar://health"}))["contents"]
        tasks.cancel_scope.cancel()
    assert (result["outcome"], result["text"]) == ("completed", "woke")
    assert (waited["status"], (gateway.workspace / "runs").read_text()) == ("queued", "ran\n")
    assert {part["component"]: part["state"] for part in health["components"]}["worker"] == "ok"


async def test_housekeeping_removes_what_has_expired_and_never_a_result(gateway, store, home, clock):
    done = await gateway.ended(result="kept")
    await gateway.active()
    logs = [home.run_log(run_id) for (run_id,) in await gateway.sql("SELECT id FROM runs ORDER BY ended_at IS NULL")]
    for path in (*logs, home.owner_lock("dead")):
        path.write_text("x")
    duty = Housekeeping(store, home, ConfigFile(home.config))
    tables = "journal", "approvals", "outbox", "audit"
    await gateway.pipeline.audit.flush()
    before = await count(gateway, *tables)
    await duty.run_once()
    assert await count(gateway, *tables) == before
    assert all(before)
    assert home.is_shared or home.database.with_suffix(".sqlite-wal").stat().st_size == 0
    clock.ahead = 31 * DAY
    await duty.run_once()
    assert await count(gateway, *tables) == [0, 0, 0, before[-1]]
    assert [path.exists() for path in (*logs, home.owner_lock("dead"))] == [False, True, False]
    clock.ahead = 366 * DAY
    await duty.run_once()
    assert await count(gateway, "audit") == [0]
    assert (await gateway.view(done, "result"))["result"]["text"] == "kept"


async def test_a_snapshot_is_kept_while_its_review_may_run_and_then_as_long_as_a_log(gateway, store, home, clock):
    commit(gateway.workspace, {"a.txt": "old"})
    review = {"provider": "claude", "review": {"working_tree": True}}
    await gateway.create(**review)
    assert not any(home.snapshots.iterdir())
    write(gateway.workspace, {"a.txt": "first"})
    first = await gateway.create(**review)
    write(gateway.workspace, {"a.txt": "second"})
    second = await gateway.create(**review)
    await gateway.ok("task.archive", ref(first) | {"reason": "Done with."})
    duty = Housekeeping(store, home, ConfigFile(home.config))
    await duty.run_once()
    assert len([*home.snapshots.iterdir()]) == 2
    clock.ahead = 31 * DAY
    await duty.run_once()
    kept = (await gateway.view(second, "config"))["config"]["review"]["commit"]
    assert [*home.snapshots.iterdir()] == [home.snapshot(kept)]


@pytest.mark.only_on("sqlite")
async def test_a_long_log_of_the_worker_is_moved_aside_under_whoever_appends_to_it(store, home):
    with home.worker_log.open("ab", buffering=0) as log:
        log.write(b"x" * 9 * limits.MIB)
        await Housekeeping(store, home, ConfigFile(home.config)).run_once()
        log.write(b"later")
    assert home.worker_log.read_bytes() == b"later"
    assert (home.root / "worker.log.1").stat().st_size == 9 * limits.MIB


async def test_an_id_whose_entry_was_removed_is_still_not_run_again(gateway, store, home, clock):
    operation_id, call = clock.operation_id(), {"title": "t", "instructions": "true", "provider": "shell"}
    await gateway.ok("task.create", call, operation_id=operation_id)
    clock.ahead = 10 * DAY
    await Housekeeping(store, home, ConfigFile(home.config)).run_once()
    assert await gateway.refusal("task.create", call, operation_id=operation_id) == "operation_expired"


@pytest.mark.only_on("sqlite")
async def test_there_is_one_backup_a_day_and_only_daily_ones_are_rotated(gateway, store, home, clock):
    task = await gateway.create(queue=True)
    await gateway.ok("task.authorize_run", ref(task), show_form=say_yes)
    backups.take(home, backups.path_for(home.backups, "manual", clock()))
    home.config.write_text("backups_kept = 2")
    duty = DailyBackup(store, home, ConfigFile(home.config))
    for days in 0, 0, 1, 1, 2:
        clock.ahead = days * DAY
        await duty.run_once()
    assert sorted(path.name.partition("-")[0] for path in home.backups.iterdir()) == ["daily", "daily", "manual"]
