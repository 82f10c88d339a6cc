"""What a restore keeps of the ledger. tests/end_to_end/test_backup.py has the commands."""

import sqlite3
from contextlib import closing

import anyio
import pytest

from gateway.upkeep import carry_over
from gateway.upkeep.restore import restore
from shared.base import ids
from shared.base.errors import Code, Refusal
from shared.spend.usage import Tokens
from shared.store import backups, file_copies
from shared.tasks.endings import Ending, ModelCall, Outcome, RunReport
from shared.tasks.runs import runs
from tests.support.ledger import CHEAP, Ledger, planned

pytestmark = [pytest.mark.anyio, pytest.mark.only_on("sqlite")]

GO_BACK_TO_THE_BACKUP = {
    *("tasks", "task_dependents", "task_counts", "task_words", "task_events", "runs", "result_chunks", "usage_limits"),
    *("workers", "leases", "restores", "outbox", "telegram_links", "telegram_prompts"),
    *("notice_channels", "notice_deliveries"),
    *("approvals", "journal", "audit", "formats", "trusts", "landings", "leftovers", "telegram_offers"),
}


@pytest.fixture
async def ledger(gateway, operator, clock):
    ledger = Ledger(gateway, operator, clock)
    for provider in ("acme", "anthropic"):
        await operator.ok("prices.set", {"provider": provider, "model": "cheap", "input": 1, "output": 1})
    await ledger.limit(10)
    return ledger


@pytest.fixture
def backup(tmp_path):
    return tmp_path / "backup.sqlite"


async def begin_run(gateway):
    _, claim = await gateway.active(provider="claude", budget_usd=4)
    await gateway.store.write(runs.attach, claim, 1, None)
    return claim


async def test_every_table_is_either_carried_over_or_known_to_go_back(gateway):
    tables = {name for (name,) in await gateway.sql("SELECT name FROM sqlite_schema WHERE type = 'table'")}
    assert tables - set(carry_over.TABLES) == GO_BACK_TO_THE_BACKUP


async def test_a_limit_that_was_reached_since_the_backup_still_denies(ledger, home, backup):
    backups.take(home, backup)
    await ledger.spend(10, tags={"team": "a"})
    costs = await ledger.ok("get_costs", {"group_by": "tag:team"})
    assert restore(home, backup).kept_limits_and_keys
    assert not (await ledger.check(0.01))["allowed"]
    assert (await ledger.ok("get_costs", {"group_by": "tag:team"}))["groups"] == costs["groups"]
    assert await ledger.sql("PRAGMA foreign_key_check") == []


async def test_a_hold_and_a_charge_since_the_backup_count_once_when_their_calls_are_repeated(ledger, home, backup):
    backups.take(home, backup)
    calls = [("budget_check", planned(2)), ("record_call", CHEAP | {"input_tokens": 1_000_000})]
    operation_ids = [ids.ordered_id() for _ in calls]

    async def send():
        return [await ledger.ok(*call, operation_id=one) for call, one in zip(calls, operation_ids, strict=True)]

    answers = await send()
    restore(home, backup)
    assert (await send(), await ledger.spent_and_held()) == (answers, (1, 2))
    await ledger.confirm(answers[0], 3)
    assert await ledger.spent_and_held() == (4, 0)


async def test_a_run_that_has_ended_since_costs_what_it_did_and_one_begun_since_keeps_no_hold(
    gateway, ledger, home, backup
):
    claim = await begin_run(gateway)
    backups.take(home, backup)
    calls = [ModelCall("1", "cheap", Tokens(input_tokens=1_000_000))]
    await gateway.store.write(runs.finish, claim, Ending(Outcome.COMPLETED, RunReport(), calls=calls))
    await begin_run(gateway)
    restore(home, backup)
    assert await ledger.spent_and_held() == (1 + 4, 0)


async def test_charges_that_only_the_backup_has_are_added_to_those_of_the_store(ledger, home, backup, tmp_path):
    await ledger.spend(1)
    backups.take(home, earlier := tmp_path / "earlier.sqlite")
    await ledger.spend(2)
    backups.take(home, backup)
    with file_copies.overwriting(home.database, earlier):
        pass  # As if the file had been put back by hand.
    await ledger.spend(4)
    for _ in range(2):
        restore(home, backup)
        assert await ledger.spent_and_held() == (7, 0)


async def test_no_charge_that_is_answered_during_a_restore_is_lost(ledger, home, backup):
    backups.take(home, backup)
    answered, restored = 0, anyio.Event()

    async def restore_in_a_thread():
        try:
            await anyio.to_thread.run_sync(restore, home, backup)
        except Refusal as refusal:
            assert refusal.code is Code.STORE_IN_USE  # noqa: PT017 (it is rare, and not required)
        restored.set()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(restore_in_a_thread)
        while not restored.is_set():
            await ledger.spend(0.001)
            answered += 1
    assert await ledger.sql("SELECT COUNT(*) FROM spend_events") == [(answered,)]


async def test_a_write_in_the_instant_before_the_copy_calls_the_restore_off(ledger, home, backup, monkeypatch):
    backups.take(home, backup)

    class Overtaken(sqlite3.Connection):
        def rollback(self):
            super().rollback()
            with closing(connect(home.database, isolation_level=None)) as other:
                other.execute("INSERT INTO usage_limits VALUES ('claude', 0, 0)")

    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda *given, **named: connect(*given, **named, factory=Overtaken))
    with pytest.raises(Refusal, match="last moment"), file_copies.overwriting(home.database, backup):
        pass
    assert await ledger.sql("SELECT provider FROM usage_limits") == [("claude",)]


async def test_an_extra_run_that_the_backup_still_waits_for_is_not_repeated(gateway, home, backup):
    schedule = {"cron": "@yearly", "starts_at": "2100-01-01T00:00:00Z"}
    task = await gateway.create(provider="claude", ask={}, schedule=schedule, queue=True)
    await gateway.ok("task.run_now", {"task_id": task["task_id"]})
    backups.take(home, backup)
    restore(home, backup)
    assert await gateway.sql("SELECT is_extra, parked_for FROM tasks") == [(False, "outside_schedule")]
