"""Restoring the store from a backup.

A backup is out of date in two dangerous ways. Work that it shows as waiting or running may have been done since, and
must not be done twice. And it lacks the later charges, limits and key revocations, which must still apply. So a restore
never puts the backup in place as it is. While it keeps the worker and every effect locked out, it does this:

1. It copies the backup to a private draft, checks the draft and migrates it. The backup itself is never changed.
2. It invalidates the draft's pending work. Open runs end with an unknown outcome, unspent approvals are voided, queued
   one-off tasks lose their consent, and due occurrences of recurring tasks are skipped. The restore is put on record,
   which pauses claims and notices until the owner runs `solar resume`.
3. Under the store's write lock, it saves the current store in the backups folder. If that store descends from the
   backup, `carry_over` copies its ledger, limits and keys into the draft.
4. It overwrites the store with the draft in one SQLite transaction, so an earlier failure leaves the store as it was.

A store that is too damaged for the last two steps is moved to the backups folder, and the draft is renamed into its
place. A PostgreSQL database is restored with PostgreSQL's own tools, after which `adopt_restored_database` applies step
2 to it.
"""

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
from shared.records import audit, deliveries, restores, workers
from shared.records.context import RuleContext
from shared.records.workers import RunSite
from shared.store import Store, Tx, file_copies, file_format, open_store
from shared.store.schema import Schema
from shared.tasks import extra_runs, lifecycle, occurrences, rows
from shared.tasks.endings import Ending, Outcome, RunReport
from shared.tasks.runs import runs
from shared.tasks.states import Event

_NEXT_HEARTBEAT_WITHIN = workers.HEARTBEAT + 2 * limits.POLL_SECONDS * SECOND
_MAY_HAVE_RUN = "It may have run since the backup."
_UNKNOWN_ENDING = Ending(
    Outcome.UNKNOWN,
    RunReport(error_code="restored", error="It was running when the backup was taken, so its outcome is unknown."),
)


class Restored(Struct):
    tasks: int
    runs_marked_unknown: int
    consents_voided: int
    # Where the store that was replaced is now.
    previous: str | None = None
    # Whether limits, prices, keys, members and charges come from the replaced store, and not from the backup.
    kept_limits_and_keys: bool = False


def restore(home: Home, backup: Path) -> Restored:
    """Replace the embedded store with a backup. This blocks."""
    home.make()
    site = _run_site(home)
    with ExitStack() as stack:
        if not locks.shut_out_work(home, stack):
            raise Refusal(Code.STORE_IN_USE)
        try:
            draft = stack.enter_context(file_copies.draft_of(backup, home.database))
            restored = _prepare_draft(draft, site)
        except sqlite3.Error as error:
            raise Refusal(Code.BACKUP_INVALID, f"{backup}: {error}.") from error
        try:
            _replace_store(home, draft, restored)
        except sqlite3.Error as error:
            raise Refusal(Code.STATE_UNAVAILABLE, f"Nothing was restored: {error}.") from error
    return restored


async def adopt_restored_database(home: Home) -> Restored:
    """Invalidate the pending work in a shared database that PostgreSQL's own tools have restored."""
    async with open_store(home) as store:
        if locks.is_held(home.worker_lock) or await _has_live_worker(store):
            raise Refusal(Code.STORE_IN_USE, "Stop the worker on every machine, then try again.")
        return await store.write(_invalidate_pending_work, _run_site(home))


async def _has_live_worker(store: Store) -> bool:
    """Wait until a worker sends a heartbeat or every heartbeat is overdue, and return whether one came.

    A dump contains the leases of the workers that ran when it was taken, so only a new heartbeat proves anything.
    """
    started_at = None
    while True:
        live = await store.read(lambda tx: workers.live(tx, store.now()))
        last_heartbeat_at = max((worker.seen_at for worker in live), default=0)
        started_at = started_at or store.now()
        if last_heartbeat_at > started_at:
            return True
        if last_heartbeat_at + _NEXT_HEARTBEAT_WITHIN < store.now():
            return False
        await anyio.sleep(0.25)


def _run_site(home: Home) -> RunSite:
    return RunSite(assumed_machine(home), ConfigFile(home.config).current())


def _prepare_draft(draft: Path, site: RunSite) -> Restored:
    with file_copies.connect(draft) as connection:
        file_format.require_known(connection)
        if file_format.migrate(connection, Schema()).from_format == 0:
            raise Refusal(Code.BACKUP_INVALID, "It is empty, or another program's database.")
        connection.execute("BEGIN IMMEDIATE")
        restored = _invalidate_pending_work(Tx(connection), site, clock.now())
        connection.execute("COMMIT")
    return restored


def _invalidate_pending_work(tx: Tx, site: RunSite, now: Instant) -> Restored:
    """End or withdraw whatever was about to happen when the backup was taken, because it may have happened since."""
    context = RuleContext(now=now, actor="cli:restore", trace_id=ids.ordered_id())
    interrupted = runs.RUNS.all(tx, "WHERE ended_at IS NULL")
    for run in interrupted:
        runs.finish(tx, run.claim, _UNKNOWN_ENDING, now)
    voided = approvals.void_unspent(tx, now)
    extra_runs.drop_all(tx, _MAY_HAVE_RUN, context)
    for task in rows.TASKS.all(tx, "WHERE status = 'queued'"):
        if task.unknown_settings:
            # This version cannot tell whether the task recurs. A newer worker can, and will ask for consent again.
            if task.authorized_digest is not None:
                rows.move(tx, task, Event.REASSESSED, context, note=_MAY_HAVE_RUN, authorized_digest=None)
                voided += 1
            continue
        schedule = task.spec.recurrence
        if schedule and task.occurrence_at is not None and task.occurrence_at <= now:
            following = schedule.next_after(now, task.occurrence_at)
            occurrences.skip(tx, task, following, _MAY_HAVE_RUN, context)
        elif schedule is None and task.authorized_digest is not None:
            lifecycle.withdraw_consent(tx, task, _MAY_HAVE_RUN, site, context)
            voided += 1
    voided += tx.execute(
        "UPDATE tasks SET authorized_digest = NULL WHERE status = 'error' AND authorized_digest IS NOT NULL"
    )
    voided += tx.execute("DELETE FROM trusts")
    voided += tx.execute("DELETE FROM landings WHERE state <> 'landed'")
    tx.execute("DELETE FROM telegram_offers")
    deliveries.skip_unsettled(tx, "It may have been sent after the backup was made.")
    tx.execute("DELETE FROM workers")
    tx.execute("DELETE FROM leases")
    restores.record_restore(tx, now)
    entry = audit.AuditEntry(
        id=ids.ordered_id(),
        at=now,
        trace_id=context.trace_id,
        workspace="",
        actor="cli",
        operation="restore",
        decision="operator",
        outcome=audit.OK,
    )
    audit.ENTRIES.insert(tx, entry)
    task_count = sum(rows.counts(tx, None).values())
    return Restored(tasks=task_count, runs_marked_unknown=len(interrupted), consents_voided=voided)


def _replace_store(home: Home, draft: Path, restored: Restored) -> None:
    """Put the draft in the store's place, and record in `restored` what became of the old store."""
    home.backups.mkdir(mode=0o700, exist_ok=True)
    try:
        # SQLite copies the draft in, because gateways that have the store open would not see a rename.
        with file_copies.overwriting(home.database, draft) as current:
            file_format.require_known(current)
            if file_format.read_format(current) != 0:
                previous = file_copies.dated_path(home.backups, "replaced", clock.now())
                with file_copies.draft_of(home.database, previous) as copy:
                    file_copies.publish(copy, previous)
                restored.kept_limits_and_keys = carry_over(previous, draft)
                restored.previous = str(previous)
    except sqlite3.Error as error:
        if not file_copies.is_damaged(error):
            raise
        previous = file_copies.dated_path(home.backups, "damaged", clock.now())
        for suffix in ("-wal", "-shm", ""):
            part = Path(f"{home.database}{suffix}")
            if part.exists():
                part.replace(f"{previous}{suffix}")
        file_copies.publish(draft, home.database)
        restored.previous = str(previous)
