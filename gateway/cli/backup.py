"""`solar backup`, `solar restore`, `solar resume`, `solar migrate` and `solar copy-store`."""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import click
from msgspec import Struct

from gateway.calls.call import Request
from gateway.cli import consent, options, render, session
from gateway.cli.nesting import refuse_in_a_run
from gateway.cli.options import SolarCommand
from gateway.cli.session import CliSession, in_session
from gateway.operations.resume import WorkResumed
from gateway.upkeep import migrate as migrating
from gateway.upkeep import restore as restoring
from gateway.upkeep.move import Moved, move
from gateway.upkeep.restore import Restored
from shared.base import clock, limits
from shared.base.errors import Code, Refusal
from shared.installation.home import Home
from shared.installation.invocation import solar, worker_command
from shared.processes import locks
from shared.store import backups, file_copies
from shared.store.schema import MigrationResult

_LIMITS_FROM_BACKUP_WARNING = (
    "as in the backup, so what was spent since is not counted. "
    "Lower, revoke or remove again whatever you have since: `budget`, `key`, `team`."
)


class BackupFile(Struct):
    path: str
    size_bytes: int


@click.command(cls=SolarCommand)
@click.argument("path", required=False, type=click.Path())
def backup(path: str | None) -> None:
    """Copy the store while it is in use, to the file or folder PATH; by default, to SOLAR_HOME/backups.

    The copy has tasks, results and the audit. It has no settings, secrets, logs or worktrees.
    """

    def work(home: Home) -> BackupFile:
        if home.is_shared:
            raise Refusal(Code.BACKUP_FAILED, "The store is in PostgreSQL. Back it up with `pg_dump --schema=solar`.")
        home.make()  # This refuses an embedded store that has been moved to PostgreSQL.
        if not home.has_embedded_data:
            raise Refusal(Code.BACKUP_FAILED, f"There is nothing in {home.root} to back up yet.")
        target = Path(path or home.backups)
        if not path or path.endswith("/") or target.is_dir():
            target = file_copies.dated_path(target, "manual", clock.now())
        backups.take(home, target)
        return BackupFile(str(target.absolute()), target.stat().st_size)

    session.run_standalone(work, lambda backup_file: render.line(backup_file.path))


@click.command(cls=SolarCommand)
@click.argument("path", required=False, type=click.Path(path_type=Path))
@click.option("--loaded", is_flag=True, help="In place of PATH: PostgreSQL's own tools have put a backup back.")
def restore(path: Path | None, loaded: bool) -> None:
    """Put the backup at PATH in the store's place, and keep what the store held in SOLAR_HOME/backups.

    Stop the worker first. Afterwards nothing runs until you have looked, and said `resume`.
    """

    if loaded == (path is not None):
        raise click.UsageError("Give either PATH or --loaded.")

    def work(home: Home) -> Restored:
        if home.is_shared and not loaded:
            raise click.UsageError(
                "The store is in PostgreSQL. Load a dump with `pg_restore`, then run `restore --loaded`."
            )
        if loaded and not home.is_shared:
            raise click.UsageError("--loaded is for PostgreSQL. Give a PATH.")
        if path is None:
            refuse_in_a_run(home, needs_store=True)
            return options.run_async(restoring.adopt_restored_database(home))
        if not path.is_file():
            raise Refusal(Code.BACKUP_INVALID, f"There is no such file. The worker's backups are in {home.backups}.")
        # Recover first, because only the store that is about to be replaced knows what a dead worker left running.
        if home.database.exists() and not locks.is_held(home.worker_lock):
            with suppress(subprocess.TimeoutExpired):
                subprocess.run(
                    worker_command("recover"), capture_output=True, timeout=limits.HELPER_SECONDS, check=False
                )
        return restoring.restore(home, path)

    session.run_standalone(work, _show_restored)


def _show_restored(restored: Restored) -> None:
    limits_state = "kept as they were just now" if restored.kept_limits_and_keys else _LIMITS_FROM_BACKUP_WARNING
    render.fields(
        {
            "tasks restored": restored.tasks,
            "runs marked unknown": restored.runs_marked_unknown,
            "consents voided": restored.consents_voided,
            "limits, keys and charges": limits_state,
            "the previous store": restored.previous,
            "next": f"Nothing runs until `{solar()} resume`.",
        }
    )


@click.command(cls=SolarCommand)
@in_session
async def resume(session: CliSession) -> None:
    """Let tasks run again after a restore, or try a provider before its usage limit is due to reset."""
    if not sys.stdin.isatty():
        raise Refusal(Code.TERMINAL_REQUIRED)
    resumed = await session.send(Request(operation="resume", show_form=consent.show_form), WorkResumed)
    session.show(lambda _: render.line("Resumed."), resumed)


@click.command(cls=SolarCommand)
@click.option("--no-backup", is_flag=True, help="Take no backup first, because you have made one.")
@click.option("--force", is_flag=True, help="On PostgreSQL: go on though it stops runs that are under way.")
def migrate(no_backup: bool, force: bool) -> None:
    """Bring the store to this version's format, after a backup in SOLAR_HOME/backups.

    A PostgreSQL database changes its format in no other way. An embedded store is also migrated at its first use.
    """
    session.run_standalone(
        lambda home: migrating.migrate(home, with_backup=not no_backup, force=force), _show_migration
    )


def _show_migration(migration: MigrationResult) -> None:
    if migration.from_format == migration.to_format:
        render.line(f"The store is in format {migration.to_format}, and needs no migration.")
        return
    render.line(f"The store went from format {migration.from_format} to {migration.to_format}.")
    if migration.backup:
        render.line(f"The backup is {migration.backup}.")


@click.command(cls=SolarCommand)
def copy_store() -> None:
    """Copy state.sqlite into the unused PostgreSQL database at SOLAR_DATABASE_URL, and check counts and totals.

    Stop the worker first. The file is backed up and then marked as moved, so that no queued task runs from both.
    """
    session.run_standalone(move, _show_moved)


def _show_moved(moved: Moved) -> None:
    rows = []
    for table in moved.tables:
        if table.rows:
            totals = ", ".join(f"{column} {total:,}" for column, total in table.totals.items())
            rows.append((table.name, f"{table.rows:,}", totals))
    render.table(("table", "rows", "totals in nano-dollars"), rows)
    render.line(f"\nThese are the same in PostgreSQL. This machine is {moved.machine}. The backup is {moved.backup}.")
