"""The worker's duties in this process, under a wall clock that a test can move while the monotonic one stands."""

import os

import anyio
import pytest

from shared.base import limits
from shared.base.clock import DAY, HOUR, to_datetime
from shared.installation.config import ConfigFile
from shared.store import backups, file_copies
from shared.tasks.endings import USAGE_LIMIT, Outcome
from tests.support.in_process import say_yes
from tests.support.raw_client import ref
from tests.support.repositories import commit, write
from worker import supervisor
from worker.duties.backup import DailyBackup
from worker.duties.housekeeping import Housekeeping
from worker.lifecycle.installed_files import InstalledFiles

pytestmark = pytest.mark.anyio


async def count(gateway, *tables):
    return [(await gateway.sql(f"SELECT COUNT(*) FROM {table}"))[0][0] for table in tables]


async def run_steadily(duty, clock, until_day):
    """Jump ahead, and then run for long enough that the new time is trusted."""
    for half_days_left in reversed(range(8)):
        clock.ahead = until_day * DAY - half_days_left * DAY // 2
        await duty.run_once()


@pytest.mark.full
async def test_a_run_that_spans_a_sleep_finishes_and_what_fell_due_runs_once(gateway, home, clock):
    os.mkfifo(gate := gateway.workspace / "gate")
    running = await gateway.authorized(instructions="cat gate", timeout_seconds=60)
    daily = await gateway.authorized(instructions="echo ran >> runs", schedule={"cron": "@daily"})
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(supervisor.serve, home, 0, InstalledFiles(), clock)
        with await anyio.to_thread.run_sync(gate.open, "w") as to_run:
            clock.ahead = 3 * DAY
            # Nothing signals that a duty found nothing to do.
            await anyio.sleep(limits.POLL_SECONDS + 0.5)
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
    await run_steadily(duty, clock, until_day=31)
    assert await count(gateway, *tables) == [0, 0, 0, before[-1]]
    assert [path.exists() for path in (*logs, home.owner_lock("dead"))] == [False, True, False]
    await run_steadily(duty, clock, until_day=366)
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
    await run_steadily(duty, clock, until_day=31)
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
    await run_steadily(Housekeeping(store, home, ConfigFile(home.config)), clock, until_day=10)
    assert await count(gateway, "journal") == [0]
    assert await gateway.refusal("task.create", call, operation_id=operation_id) == "operation_expired"


@pytest.mark.parametrize("days_wrong", [400, -400, 5])
async def test_a_clock_that_is_wrong_for_a_while_costs_no_entry_audit_or_log(gateway, store, home, clock, days_wrong):
    operation_id, call = clock.operation_id(), {"title": "t", "instructions": "true", "provider": "shell"}
    first = await gateway.ok("task.create", call, operation_id=operation_id)
    await gateway.ended()
    ((run_id,),) = await gateway.sql("SELECT id FROM runs")
    home.run_log(run_id).write_text("x")
    await gateway.pipeline.audit.flush()
    tables = "journal", "approvals", "outbox", "audit"
    before = await count(gateway, *tables)
    for ahead in (days_wrong * DAY, days_wrong * DAY + HOUR, 2 * days_wrong * DAY, HOUR):
        clock.ahead = ahead
        await Housekeeping(store, home, ConfigFile(home.config)).run_once()
    assert (await count(gateway, *tables), home.run_log(run_id).exists()) == (before, True)
    assert await gateway.ok("task.create", call, operation_id=operation_id) == first
    await run_steadily(Housekeeping(store, home, ConfigFile(home.config)), clock, until_day=31)
    assert await count(gateway, "journal") == [0]


@pytest.mark.parametrize("schedule", [{"cron": "@daily"}, {"recurring": True}])
async def test_what_ran_under_a_clock_far_ahead_does_not_wait_for_that_future(gateway, store, home, clock, schedule):
    daily = await gateway.authorized(schedule=schedule)
    clock.ahead = 400 * DAY
    await gateway.finish(*await gateway.due())
    limited, claim = await gateway.active()
    await gateway.finish(claim, Outcome.FAILED, code=USAGE_LIMIT)
    clock.ahead = 0
    await Housekeeping(store, home, ConfigFile(home.config)).run_once()
    await gateway.finish(*await gateway.due())
    assert (await gateway.view(limited))["status"] == "completed"
    clock.ahead = DAY
    await gateway.finish(*await gateway.due())
    assert (await gateway.view(daily))["recurring_run_count"] == 2


async def test_a_clock_that_is_far_behind_for_a_while_repeats_no_occurrence(gateway, store, home, clock):
    await gateway.authorized(schedule={"recurring": True})
    await gateway.finish(*await gateway.due())
    for ahead in (-400 * DAY, -400 * DAY + HOUR, HOUR):
        clock.ahead = ahead
        await Housekeeping(store, home, ConfigFile(home.config)).run_once()
        assert await gateway.due() == []


@pytest.mark.only_on("sqlite")
async def test_a_backup_from_a_clock_far_ahead_displaces_no_later_one(gateway, store, home, clock):
    await gateway.create()
    home.config.write_text("backups_kept = 1")
    for days in 400, 0:
        clock.ahead = days * DAY
        await DailyBackup(store, home, ConfigFile(home.config)).run_once()
    assert [path.name for path in home.backups.iterdir()] == [f"daily-{to_datetime(clock()):%Y%m%d}.sqlite"]


@pytest.mark.only_on("sqlite")
async def test_there_is_one_backup_a_day_and_only_daily_ones_are_rotated(gateway, store, home, clock):
    task = await gateway.create(queue=True)
    await gateway.ok("task.authorize_run", ref(task), show_form=say_yes)
    backups.take(home, file_copies.dated_path(home.backups, "manual", clock()))
    home.config.write_text("backups_kept = 2")
    duty = DailyBackup(store, home, ConfigFile(home.config))
    for days in 0, 0, 1, 1, 2:
        clock.ahead = days * DAY
        await duty.run_once()
    assert sorted(path.name.partition("-")[0] for path in home.backups.iterdir()) == ["daily", "daily", "manual"]
