import subprocess
import sys
import threading

import anyio
import pytest

from shared.base.errors import Code, Refusal
from shared.installation.home import Home
from shared.store import open_store
from shared.store.driver import ConstraintFailed
from shared.store.schema import VERSION
from shared.store.writer import BATCH_JOBS
from tests.support.outsider import connected, set_version, write_locked

pytestmark = pytest.mark.anyio


@pytest.fixture
async def notes(store):
    await store.write(lambda tx, now: tx.execute("CREATE TABLE notes (text TEXT)"))
    return store


def add(tx, text, now):
    tx.execute("INSERT INTO notes VALUES (?)", text)
    return tx


def stored(home):
    with connected(home) as other:
        return [text for (text,) in other.execute("SELECT text FROM notes")]


async def together(store, *rules):
    outcomes = [None] * len(rules)

    async def submit(index):
        try:
            outcomes[index] = await store.write(rules[index])
        except Exception as error:
            outcomes[index] = error

    async with anyio.create_task_group() as tasks:
        for index in range(len(rules)):
            tasks.start_soon(submit, index)
    return outcomes


def adding(text):
    return lambda tx, now: add(tx, text, now)


@pytest.mark.only_on("sqlite")
async def test_commits_are_fully_synchronous_in_wal(store):
    names = ("journal_mode", "synchronous", "fullfsync")
    assert await store.write(lambda tx, now: [tx.value(f"PRAGMA {name}") for name in names]) == ["wal", 2, 1]


async def test_callers_that_arrive_together_share_commits_of_bounded_size(notes, home):
    transactions = await together(notes, *(adding(str(number)) for number in range(BATCH_JOBS + 10)))
    assert len(set(transactions)) == 2
    assert len(stored(home)) == BATCH_JOBS + 10


async def test_a_rule_that_refuses_is_undone_and_its_neighbours_are_not(notes, home):
    def refuse(tx, now):
        add(tx, "undone", now)
        raise Refusal(Code.NO_CHANGES)

    first, second, third = await together(notes, adding("a"), refuse, adding("b"))
    assert first is third
    assert second.code is Code.NO_CHANGES
    assert stored(home) == ["a", "b"]


@pytest.mark.only_on("sqlite")
async def test_a_full_disk_fails_the_whole_batch_and_nothing_commits_by_itself(notes, home):
    await notes.write(lambda tx, now: tx.value(f"PRAGMA max_page_count = {tx.value('PRAGMA page_count') + 2}"))
    outcomes = await together(notes, adding("before"), adding("x" * 1_000_000), adding("after"))
    assert [outcome.code for outcome in outcomes] == [Code.STORAGE_FULL] * 3
    assert stored(home) == []
    await notes.write(add, "later")
    assert stored(home) == ["later"]


async def test_a_constraint_that_fails_at_the_commit_is_named_and_costs_only_the_rule_that_broke_it(notes, home):
    def define(tx, now):
        tx.execute("CREATE TABLE links (task_id TEXT REFERENCES tasks (id) DEFERRABLE INITIALLY DEFERRED)")

    def breaking(tx, now):
        tx.execute("INSERT INTO links VALUES ('no such task')")

    await notes.write(define)
    _, failure, _ = await together(notes, adding("a"), breaking, adding("b"))
    assert (type(failure), "foreign key" in str(failure).lower()) == (ConstraintFailed, True)
    assert stored(home) == ["a", "b"]


async def test_a_write_whose_caller_left_before_the_lock_was_held_never_runs(notes, home):
    async with anyio.create_task_group() as tasks:
        with write_locked(home):
            tasks.start_soon(notes.write, add, "patient")
            await anyio.wait_all_tasks_blocked()
            with anyio.move_on_after(0.25):
                await notes.write(add, "abandoned")
    assert stored(home) == ["patient"]


async def test_a_write_that_has_begun_finishes_though_its_caller_leaves(notes, home):
    begun, go_on = threading.Event(), threading.Event()

    def slow(tx, now):
        begun.set()
        go_on.wait()
        add(tx, "finished", now)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(notes.write, slow)
        await anyio.to_thread.run_sync(begun.wait)
        tasks.cancel_scope.cancel()
    go_on.set()
    await notes.write(add, "next")
    assert stored(home) == ["finished", "next"]


async def test_a_store_that_waits_for_the_lock_can_still_close(notes, home):
    with write_locked(home):
        async with open_store(home) as second:
            with anyio.move_on_after(0.2) as waiting:
                await second.write(add, "never")
        assert waiting.cancelled_caught
    assert stored(home) == []


async def test_reads_wait_for_no_writer(notes, home):
    await notes.write(add, "seen")
    with write_locked(home) as other:
        other.execute("INSERT INTO notes VALUES ('unseen')")
        for read in (notes.read, notes.read_inline):
            assert await read(lambda tx: tx.rows("SELECT text FROM notes")) == [("seen",)]


async def test_no_commit_can_fall_between_a_rules_read_and_its_write(notes, home):
    def count_and_add(tx, now):
        add(tx, str(tx.value("SELECT COUNT(*) FROM notes")), now)

    async def repeat(store):
        for _ in range(50):
            await store.write(count_and_add)

    async with open_store(home) as second, anyio.create_task_group() as tasks:
        tasks.start_soon(repeat, notes)
        tasks.start_soon(repeat, second)
    assert stored(home) == [str(number) for number in range(100)]


async def test_after_an_upgrade_a_running_process_asks_for_a_restart(notes, home):
    set_version(home, VERSION + 1)
    for attempt in (lambda: notes.write(add, "old"), lambda: notes.read(id), lambda: notes.read_inline(id)):
        with pytest.raises(Refusal) as refused:
            await attempt()
        assert refused.value.code is Code.RESTART_REQUIRED
    assert stored(home) == []


async def test_a_newer_database_is_refused_untouched(home):
    home.make()
    set_version(home, VERSION + 1)
    before = home.database.read_bytes()
    async with open_store(home) as store:
        (outcome,) = await together(store, adding("a"))
    assert outcome.code is Code.STORE_TOO_NEW
    assert home.database.read_bytes() == before


async def test_a_file_that_is_no_database_is_named_and_left_alone(home):
    home.make()
    home.database.write_bytes(b"not a database" * 100)
    async with open_store(home) as store:
        with pytest.raises(Refusal, match="damaged"):
            await store.read_inline(id)
    assert home.database.read_bytes() == b"not a database" * 100


OPENER = """
import sys, pathlib, uvloop
from shared.installation.home import Home
from shared.store import open_store
async def use(folder):
    async with open_store(Home(pathlib.Path(folder))) as store:
        await store.read(lambda tx: tx.rows("SELECT * FROM tasks"))
        await store.write(lambda tx, now: tx.execute("DELETE FROM workers"))
while folder := sys.stdin.readline().strip():
    uvloop.run(use(folder))
    print("opened", flush=True)
"""


@pytest.mark.full
def test_eight_processes_open_a_new_database_together(solar):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    openers = [solar.spawn("-I", "-c", OPENER, program=sys.executable, **pipes) for _ in range(8)]
    for round_number in range(25):
        for opener in openers:
            opener.stdin.write(f"{solar.root}/{round_number}\n".encode())
        assert [opener.stdout.readline() for opener in openers] == [b"opened\n"] * 8


@pytest.mark.only_on("sqlite", "postgresql")
@pytest.mark.parametrize("folder", ["short", "long" * 50] if sys.platform == "linux" else ["short"])
async def test_a_commit_rings_the_listeners_of_its_topics_only(tmp_path, folder, url):
    async with open_store(Home(tmp_path / folder, url)) as store:
        with store.listen("wanted") as wanted, store.listen("other") as other:
            for bell in (wanted, other) if url else ():
                await bell.wait(60)  # Each is rung once, when the listening connection is made.
            await store.write(lambda tx, now: tx.wake("wanted"))
            with anyio.fail_after(10):
                await wanted.wait(60)
            with anyio.move_on_after(0.05) as silence:
                await other.wait(60)
            assert silence.cancelled_caught


async def test_a_listener_that_never_reads_holds_up_no_writer(notes, home):
    with notes.listen("deaf"):
        for _ in range(600):
            await notes.write(lambda tx, now: tx.wake("deaf"))
    assert list(home.bells.iterdir()) == []


async def test_without_a_doorbell_writes_and_waits_still_end(notes, home):
    home.bells.rmdir()
    with notes.listen("topic") as bell:
        await notes.write(lambda tx, now: add(tx, "kept", now).wake("topic"))
        await bell.wait(0.01)
    assert stored(home) == ["kept"]
