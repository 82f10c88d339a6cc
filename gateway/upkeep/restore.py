"""Putting a backup in the store's place. The store changes in one step, and what it held is kept."""

import sqlite3
from contextlib import ExitStack
from pathlib import Path

import anyio
from msgspec import Struct

from gateway.upkeep.carry_over import carry_over
from shared.base import clock, ids, limits
from shared.base.clock import SECOND, Instant
from shared.base.errors import Code, Refusal
from shared.consent import approvals
from shared.installation.config import ConfigFile
from shared.installation.home import Home
from shared.installation.machine import assumed_machine
from shared.processes import locks
from shared.records import audit, restores, workers
from shared.records.context import RuleContext
from shared.records.workers import RunSite
from shared.store import Store, Tx, file_copies, file_format, open_store
from shared.store.schema import Schema
from shared.tasks import lifecycle, occurrences, rows
from shared.tasks.endings import Ending, Outcome, RunReport
from shared.tasks.runs import runs
from shared.tasks.states import Event

_NEXT_BEAT_WITHIN = workers.HEARTBEAT + 2 * limits.LOOK_SECONDS * SECOND
_MAY_HAVE_RUN = "It may have run since the backup."
_UNKNOWN = Ending(
    Outcome.UNKNOWN,
    RunReport(error_code="restored", error="It was running when the backup was taken, so its outcome is unknown."),
)


class Restored(Struct):
    tasks: int
    runs_marked_unknown: int
    consents_voided: int
    # Where the store that was replaced is now.
    previous: str | None = None
    # Whether limits, prices, keys, members and charges are that store's. Otherwise they are the backup's.
    kept_limits_and_keys: bool = False


def restore(home: Home, backup: Path) -> Restored:
    """It blocks."""
    home.make()
    site = _site(home)
    with ExitStack() as stack:
        if not locks.shut_out_work(home, stack):
            raise Refusal(Code.STORE_IN_USE)
        try:
            draft = stack.enter_context(file_copies.draft_of(backup, home.database))
            restored = _make_safe(draft, site)
        except sqlite3.Error as error:
            raise Refusal(Code.BACKUP_INVALID, f"{backup}: {error}.") from error
        try:
            _swap(home, draft, restored)
        except sqlite3.Error as error:
            raise Refusal(Code.STATE_UNAVAILABLE, f"Nothing was restored: {error}.") from error
    return restored


async def adopt(home: Home) -> Restored:
    """Make safe a shared database that PostgreSQL's own tools have put back."""
    async with open_store(home) as store:
        if locks.is_held(home.worker_lock) or await _has_a_worker(store):
            raise Refusal(Code.STORE_IN_USE, "Stop the worker on every machine, then try again.")
        return await store.write(_distrust, _site(home))


async def _has_a_worker(store: Store) -> bool:
    """A dump has the leases of the workers that ran at the time. Only a heartbeat from now on shows that one lives."""
    asked_at = None
    while True:
        live = await store.read(lambda tx: workers.live(tx, store.now()))
        last_beat, asked_at = max((worker.seen_at for worker in live), default=0), asked_at or store.now()
        if last_beat > asked_at or last_beat + _NEXT_BEAT_WITHIN < store.now():
            return last_beat > asked_at
        await anyio.sleep(0.25)


def _site(home: Home) -> RunSite:
    return RunSite(assumed_machine(home), ConfigFile(home.config).current())


def _make_safe(draft: Path, site: RunSite) -> Restored:
    with file_copies.connect(draft) as connection:
        file_format.require_known(connection)
        if file_format.migrate(connection, Schema()).from_format == 0:
            raise Refusal(Code.BACKUP_INVALID, "It is empty, or another program's database.")
        connection.execute("BEGIN IMMEDIATE")
        restored = _distrust(Tx(connection), site, clock.now())
        connection.execute("COMMIT")
    return restored


def _distrust(tx: Tx, site: RunSite, now: Instant) -> Restored:
    """Whatever was about to happen when the backup was taken may have happened since."""
    context = RuleContext(now=now, actor="cli:restore", trace_id=ids.ordered_id())
    interrupted = runs.RUNS.all(tx, "WHERE ended_at IS NULL")
    for run in interrupted:
        runs.finish(tx, run.claim, _UNKNOWN, now)
    voided = approvals.void_unspent(tx, now)
    for task in rows.TASKS.all(tx, "WHERE status = 'queued'"):
        if task.unknown_settings:
            # This version cannot tell whether it recurs. The worker that can will ask for consent again.
            if task.authorized_digest is not None:
                rows.move(tx, task, Event.REASSESSED, context, note=_MAY_HAVE_RUN, authorized_digest=None)
                voided += 1
        elif (schedule := task.spec.recurrence) and task.occurrence_at is not None and task.occurrence_at <= now:
            following = schedule.next_after(now, task.occurrence_at)
            occurrences.skip(tx, task, following, _MAY_HAVE_RUN, context)
        elif schedule is None and task.authorized_digest is not None:
            lifecycle.withdraw_consent(tx, task, _MAY_HAVE_RUN, site, context)
            voided += 1
    voided += tx.execute(
        "UPDATE tasks SET authorized_digest = NULL WHERE status = 'error' AND authorized_digest IS NOT NULL"
    )
    tx.execute("DELETE FROM workers")
    tx.execute("DELETE FROM leases")
    restores.note(tx, now)
    audit.ENTRIES.insert(
        tx, audit.AuditEntry(ids.ordered_id(), now, context.trace_id, "", "cli", "restore", "operator", audit.OK)
    )
    return Restored(sum(rows.counts(tx, None).values()), len(interrupted), voided)


def _swap(home: Home, draft: Path, restored: Restored) -> None:
    home.backups.mkdir(mode=0o700, exist_ok=True)
    try:
        # Through SQLite and not by a rename, so that gateways which have the store open see the change.
        with file_copies.overwriting(home.database, draft) as current:
            file_format.require_known(current)
            if file_format.stored(current) != 0:
                previous = file_copies.dated_path(home.backups, "replaced", clock.now())
                with file_copies.draft_of(home.database, previous) as copy:
                    file_copies.publish(copy, previous)
                restored.previous, restored.kept_limits_and_keys = str(previous), carry_over(previous, draft)
    except sqlite3.Error as error:
        if not file_copies.is_damaged(error):
            raise
        previous = file_copies.dated_path(home.backups, "damaged", clock.now())
        for ending in ("-wal", "-shm", ""):
            if (part := Path(f"{home.database}{ending}")).exists():
                part.replace(f"{previous}{ending}")
        file_copies.publish(draft, home.database)
        restored.previous = str(previous)
