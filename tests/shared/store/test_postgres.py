"""What only the PostgreSQL driver has to cope with. The store's other tests run on both databases."""

import random
import time

import anyio
import pytest

from shared.base.clock import HOUR, SECOND
from shared.base.errors import Code, Refusal
from shared.installation.home import Home
from shared.store import open_store
from shared.tasks.runs import result_upload
from tests.support import postgres
from tests.support.installation import eventually
from worker import supervisor
from worker.lifecycle.installed_files import InstalledFiles

pytestmark = [pytest.mark.anyio, pytest.mark.only_on("postgresql")]

TASK = {"title": "t", "instructions": "true", "provider": "shell"}


@pytest.fixture
def home(tmp_path, url, relay):
    return Home(tmp_path / "solar", relay.url(url))


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("shared.store.postgres.server.PATIENCE_SECONDS", 0.3)


@pytest.fixture
async def notes(store):
    await store.write(lambda tx, now: tx.execute("CREATE TABLE notes (number BIGINT)"))
    return store


def add(tx, number, now):
    tx.execute("INSERT INTO notes VALUES (?)", number)
    return number


@pytest.mark.parametrize("lost", ["request", "answer"])
async def test_a_commit_that_was_cut_off_has_its_effect_once_and_the_caller_gets_its_result(notes, relay, url, lost):
    relay.lose = lost
    assert await notes.write(add, 7) == 7
    assert (relay.lose, postgres.sql(url, "SELECT * FROM notes")) == (None, [(7,)])


@pytest.mark.parametrize(("lost", "stored"), [("request", 0), ("answer", 1)])
async def test_the_journal_settles_a_commit_whose_server_stayed_away(gateway, relay, url, impatient, lost, stored):
    await gateway.ok("task.list")
    await gateway.pipeline.audit.flush()
    relay.lose, relay.stays_down = lost, True
    envelope = await gateway.call("task.create", TASK)
    assert envelope["error"]["code"] == "outcome_unknown"
    assert postgres.sql(url, "SELECT COUNT(*) FROM tasks") == [(stored,)]
    relay.is_down = False
    task = await gateway.ok("task.create", TASK, **envelope["recovery"])
    assert postgres.sql(url, "SELECT id FROM tasks") == [(task["task_id"],)]


@pytest.mark.parametrize("seed", range(3))
async def test_however_connections_are_cut_each_answered_write_is_stored_once(notes, relay, url, seed):
    chance, answered = random.Random(seed), []

    async def write(numbers):
        for number in numbers:
            if chance.random() < 0.1:
                relay.lose = chance.choice(["request", "answer"])
            elif chance.random() < 0.05:
                relay.cut()
                relay.is_down = False
            try:
                answered.append(await notes.write(add, number))
            except Refusal as refusal:
                assert refusal.code is Code.STATE_UNAVAILABLE  # noqa: PT017 (it is rare, and not required)

    async with anyio.create_task_group() as tasks:
        for first in range(4):
            tasks.start_soon(write, range(first, 120, 4))
    assert len(answered) > 100
    assert sorted(number for (number,) in postgres.sql(url, "SELECT * FROM notes")) == sorted(answered)


async def test_calls_wait_out_a_short_outage_and_the_doorbell_rings_again(notes, relay):
    with notes.listen("topic") as bell, anyio.fail_after(10):
        await bell.wait(60)
        relay.cut()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(notes.write, add, 1)
            tasks.start_soon(notes.read, id)
            await anyio.sleep(0.3)
            relay.is_down = False
        await bell.wait(60)
        await notes.write(lambda tx, now: tx.wake("topic"))
        await bell.wait(60)
    assert await notes.read(lambda tx: tx.rows("SELECT * FROM notes")) == [(1,)]


async def test_a_long_outage_is_named_and_the_same_process_works_after_it(gateway, relay, impatient):
    await gateway.create()
    relay.cut()
    for operation, arguments in (("task.create", TASK), ("task.list", {})):
        error = (await gateway.call(operation, arguments))["error"]
        assert (error["code"], "PostgreSQL cannot be reached" in error["hint"]) == ("state_unavailable", True)
    relay.is_down = False
    assert (await gateway.ok("task.list"))["count"] == 1


async def test_a_run_that_a_long_outage_kept_from_starting_goes_back_in_line(gateway, home, relay, impatient):
    task = await gateway.authorized(instructions="echo ran >> runs")
    relay.lose, relay.at, relay.stays_down = "request", b"UPDATE runs SET pid", True
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(supervisor.serve, home, 0, InstalledFiles())
        await anyio.to_thread.run_sync(eventually, lambda: relay.is_down)
        await anyio.sleep(1)
        relay.is_down = False
        waited = await gateway.ok("task.wait", {"task_id": task["task_id"], "timeout_seconds": 20})
        tasks.cancel_scope.cancel()
    assert (waited["status"], (gateway.workspace / "runs").read_text()) == ("completed", "ran\n")
    assert len(await gateway.notes(task, "handed_back")) == 1


async def test_a_long_result_crosses_a_slow_link_once_and_holds_up_no_other_writer(gateway, home, relay, url, tmp_path):
    task = await gateway.authorized(instructions="head -c 9000000 /dev/zero | tr '\\0' x")
    relay.bytes_per_second, waits = 10_000_000 / 8, []
    async with open_store(Home(tmp_path / "other", url)) as other, anyio.create_task_group() as tasks:
        tasks.start_soon(supervisor.serve, home, 0, InstalledFiles())
        with anyio.fail_after(60):
            while not await other.read(lambda tx: tx.value("SELECT ended_at FROM runs")):
                for store in (other, gateway.store):
                    asked_at = time.monotonic()
                    await store.write(lambda tx, now: None)
                    waits.append(time.monotonic() - asked_at)
                await anyio.sleep(0.1)
        tasks.cancel_scope.cancel()
    ((stored,),) = postgres.sql(url, "SELECT SUM(LENGTH(text)) FROM result_chunks")
    assert (await gateway.view(task))["status"] == "completed"
    assert 8_000_000 < stored < relay.bytes_passed < 1.2 * stored
    # The whole result takes 7 s to cross.
    assert max(waits) < 3


async def test_an_upload_that_broke_off_goes_on_where_it_stopped_and_shows_only_when_whole(gateway, relay, impatient):
    task, claim = await gateway.active()
    result = "".join(f"{number:9}\n" for number in range(300_000))
    relay.lose, relay.at, relay.stays_down = "request", b" 200000\n", True
    with pytest.raises(Refusal):
        await result_upload.send_ahead(gateway.store, claim.run_id, result)
    relay.is_down, relay.bytes_passed = False, 0
    assert (await gateway.view(task, "result", attempt=1))["result"] is None
    await result_upload.send_ahead(gateway.store, claim.run_id, result)
    await gateway.finish(claim, result=result)
    assert relay.bytes_passed < len(result) / 2
    assert "".join(text for (text,) in await gateway.sql("SELECT text FROM result_chunks ORDER BY position")) == result


async def test_a_rule_that_keeps_ending_its_connection_is_given_up(notes):
    with pytest.raises(Refusal, match="broke off"):
        await notes.write(lambda tx, now: tx.value("SELECT pg_terminate_backend(pg_backend_pid())"))
    assert await notes.write(add, 1) == 1


async def test_rules_go_by_the_databases_clock(store, monkeypatch):
    real = time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: real() - 1000 * HOUR)
    for now in (await store.write(lambda tx, now: now), store.now()):
        assert abs(now - real() // 1000) < 5 * SECOND


async def test_text_sorts_by_its_bytes_whatever_the_databases_collation(gateway, url):
    names = ["B", "_", "a", "a-c", "ab", "é"]
    assert postgres.sql(url, "SELECT 'a' < 'B'") == [(True,)]
    for name in reversed(names):
        await gateway.store.write(
            lambda tx, name, now: tx.execute("INSERT INTO usage_limits VALUES (?, 0, 0)", name), name
        )
    assert await gateway.sql("SELECT provider FROM usage_limits ORDER BY provider") == [(name,) for name in names]


async def test_marks_in_a_literal_or_a_value_stay_text(gateway):
    assert await gateway.sql("SELECT 'it''s ?%s $1', ?, 7 % ?", "?%s $2", 4) == [("it's ?%s $1", "?%s $2", 3)]


async def test_a_commit_is_durable_though_the_database_is_set_otherwise(store, url):
    postgres.sql(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET synchronous_commit = off")
    assert await store.write(lambda tx, now: tx.value("SHOW synchronous_commit")) == "on"


async def test_stores_that_open_an_empty_database_together_migrate_it_once(tmp_path, url):
    async def use(number):
        async with open_store(Home(tmp_path / str(number), url)) as store:
            assert await store.read(lambda tx: tx.value("SELECT COUNT(*) FROM spend_rules")) == 1

    async with anyio.create_task_group() as tasks:
        for number in range(8):
            tasks.start_soon(use, number)


async def test_a_database_that_is_not_in_utf8_is_refused(tmp_path, server, database):
    postgres.sql(server.url(), "CREATE DATABASE latin TEMPLATE template0 ENCODING 'LATIN1'")
    async with open_store(Home(tmp_path, server.url("latin"))) as store:
        with pytest.raises(Refusal, match="UTF8"):
            await store.read(id)
