"""Reading the format of an SQLite file, and bringing it up to date. Every function here blocks."""

import shutil
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from shared.base import clock
from shared.base.errors import Code, Refusal
from shared.installation.home import Home
from shared.store import file_copies, sql_text
from shared.store.schema import Migration, MigrationResult, Schema
from shared.store.tx import Tx

# This replaces the format number in a file that was copied to PostgreSQL, so that its queued tasks cannot run twice.
MOVED = -1

_BACKUP_KIND = "upgrade"


def read_format(connection: sqlite3.Connection) -> int:
    """Return the format number that the file records, without checking it."""
    stored_format: int = connection.execute("PRAGMA user_version").fetchone()[0]
    return stored_format


def read_usable_format(connection: sqlite3.Connection, schema: Schema) -> int:
    """Return the file's format, or refuse if this process may not use that format."""
    stored_format = read_format(connection)
    if stored_format == MOVED:
        raise Refusal(Code.STORE_MOVED)
    if stored_format > schema.version and not _has_formats_table(connection):
        raise Refusal(Code.STORE_TOO_NEW)
    return schema.admit(Tx(connection), stored_format)


def require_known(connection: sqlite3.Connection) -> None:
    """Refuse any newer format, even an additive one: a copy or a restore would lose the tables it does not know."""
    if read_format(connection) > Schema().version:
        raise Refusal(Code.STORE_TOO_NEW)


def clear_moved_mark(connection: sqlite3.Connection) -> None:
    """Give a copy of a file that is marked `MOVED` the format that it had before the move."""
    if read_format(connection) == MOVED:
        before = Tx(connection).value("SELECT MAX(format) FROM formats") if _has_formats_table(connection) else 1
        connection.execute(f"PRAGMA user_version = {before}")


def migrate(connection: sqlite3.Connection, schema: Schema, home: Home | None = None) -> MigrationResult:
    """Run the missing migrations in one transaction. If `home` is given, the file is its store, and is backed up."""
    with _without_foreign_keys(connection), ExitStack() as stack:
        connection.execute("BEGIN IMMEDIATE")
        stack.callback(connection.rollback)
        stored_format = read_usable_format(connection, schema)
        if stored_format >= schema.version:
            return MigrationResult(stored_format, stored_format)
        with ExitStack() as backup_stack:
            backup = None
            if home and stored_format:
                backup = backup_stack.enter_context(_backed_up(home))
            for migration in schema.steps_from(Tx(connection), stored_format):
                _apply(connection, migration)
        connection.execute(f"PRAGMA user_version = {schema.version}")
        connection.execute("COMMIT")
    return MigrationResult(stored_format, schema.version, str(backup) if backup else None)


def _has_formats_table(connection: sqlite3.Connection) -> bool:
    """Return whether the file has the table `formats`, which the first format lacks."""
    return bool(Tx(connection).value("SELECT 1 FROM sqlite_schema WHERE name = 'formats'"))


@contextmanager
def _without_foreign_keys(connection: sqlite3.Connection) -> Iterator[None]:
    """Switch foreign keys off. SQLite changes a constraint only by replacing the table, which they would prevent."""
    before = Tx(connection).value("PRAGMA foreign_keys")
    connection.execute("PRAGMA foreign_keys = OFF")
    try:
        yield
    finally:
        connection.execute(f"PRAGMA foreign_keys = {before}")


@contextmanager
def _backed_up(home: Home) -> Iterator[Path]:
    """Copy the store now, and keep the copy only if the block succeeds, so repeated failures cannot fill the disk."""
    target = file_copies.dated_path(home.backups, _BACKUP_KIND, clock.now())
    with ExitStack() as stack:
        with file_copies.failure_as_refusal(target):
            home.backups.mkdir(mode=0o700, exist_ok=True)
            # This process holds the write lock, so any unfinished backup was left by a process that was killed.
            for unfinished in home.backups.glob(f".{_BACKUP_KIND}-*"):
                shutil.rmtree(unfinished)
            draft = stack.enter_context(file_copies.draft_of(home.database, target))
        yield target
        with file_copies.failure_as_refusal(target):
            file_copies.publish(draft, target)


def _apply(connection: sqlite3.Connection, migration: Migration) -> None:
    dangling_before = _dangling_references(connection)
    try:
        for statement in sql_text.statements(migration.script("sqlite")):
            connection.execute(statement).close()
        dangling = _dangling_references(connection) - dangling_before
    except sqlite3.Error as error:
        if file_copies.primary_code(error) in (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT):
            raise migration.failure(error) from error
        raise
    if dangling:
        table, parent = min(dangling)
        raise migration.failure(f"rows of `{table}` would refer to rows that `{parent}` lacks")


def _dangling_references(connection: sqlite3.Connection) -> Counter[tuple[str, str]]:
    """Count the rows that refer to a missing row, for each pair of a table and its parent table."""
    return Counter((table, parent) for table, _, parent, _ in connection.execute("PRAGMA foreign_key_check"))
