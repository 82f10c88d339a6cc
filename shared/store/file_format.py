"""The format of an SQLite file, and bringing it up to date. Everything here blocks."""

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

# In place of a format, in a file that was copied to PostgreSQL. Its queued tasks must not run from both.
MOVED = -1

_BACKUP_KIND = "upgrade"


def stored(file: sqlite3.Connection) -> int:
    found: int = file.execute("PRAGMA user_version").fetchone()[0]
    return found


def admitted(file: sqlite3.Connection, schema: Schema) -> int:
    """The file's format. One that this process may not use is refused."""
    found = stored(file)
    if found == MOVED:
        raise Refusal(Code.STORE_MOVED)
    if found > schema.version and not _records_formats(file):
        raise Refusal(Code.STORE_TOO_NEW)
    return schema.admit(Tx(file), found)


def require_known(file: sqlite3.Connection) -> None:
    """Refuse any newer format, even an additive one: a copy or a restore would lose the tables it does not know."""
    if stored(file) > Schema().version:
        raise Refusal(Code.STORE_TOO_NEW)


def unmark(file: sqlite3.Connection) -> None:
    """Give a copy of a moved file the format that it had before the move."""
    if stored(file) == MOVED:
        before = Tx(file).value("SELECT MAX(format) FROM formats") if _records_formats(file) else 1
        file.execute(f"PRAGMA user_version = {before}")


def migrate(file: sqlite3.Connection, schema: Schema, home: Home | None = None) -> MigrationResult:
    """Run the missing migrations in a transaction of their own. With `home`, this is its store, and is backed up."""
    with _without_foreign_keys(file), ExitStack() as stack:
        file.execute("BEGIN IMMEDIATE")
        stack.callback(file.rollback)
        found = admitted(file, schema)
        if found >= schema.version:
            return MigrationResult(found, found)
        with ExitStack() as until_checked:
            backup = until_checked.enter_context(_backed_up(home)) if home and found else None
            for migration in schema.steps_from(Tx(file), found):
                _apply(file, migration)
        file.execute(f"PRAGMA user_version = {schema.version}")
        file.execute("COMMIT")
    return MigrationResult(found, schema.version, str(backup) if backup else None)


def _records_formats(file: sqlite3.Connection) -> bool:
    return bool(Tx(file).value("SELECT 1 FROM sqlite_schema WHERE name = 'formats'"))


@contextmanager
def _without_foreign_keys(file: sqlite3.Connection) -> Iterator[None]:
    """SQLite changes a constraint only by replacing the table, which the references to it would prevent."""
    before = Tx(file).value("PRAGMA foreign_keys")
    file.execute("PRAGMA foreign_keys = OFF")
    try:
        yield
    finally:
        file.execute(f"PRAGMA foreign_keys = {before}")


@contextmanager
def _backed_up(home: Home) -> Iterator[Path]:
    """Copy the store now, and keep the copy if the block succeeds. A migration that keeps failing fills no disk."""
    target = file_copies.dated_path(home.backups, _BACKUP_KIND, clock.now())
    with ExitStack() as stack:
        with file_copies.refusing_failure(target):
            home.backups.mkdir(mode=0o700, exist_ok=True)
            # The write lock is held, so these were left by a process that was killed.
            for unfinished in home.backups.glob(f".{_BACKUP_KIND}-*"):
                shutil.rmtree(unfinished)
            draft = stack.enter_context(file_copies.draft_of(home.database, target))
        yield target
        with file_copies.refusing_failure(target):
            file_copies.publish(draft, target)


def _apply(file: sqlite3.Connection, migration: Migration) -> None:
    dangling_before = _dangling_references(file)
    try:
        for statement in sql_text.statements(migration.script("sqlite")):
            file.execute(statement).close()
        dangling = _dangling_references(file) - dangling_before
    except sqlite3.Error as error:
        if file_copies.primary_code(error) in (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT):
            raise migration.failure(error) from error
        raise
    if dangling:
        table, parent = min(dangling)
        raise migration.failure(f"rows of `{table}` would refer to rows that `{parent}` lacks")


def _dangling_references(file: sqlite3.Connection) -> Counter[tuple[str, str]]:
    return Counter((table, parent) for table, _, parent, _ in file.execute("PRAGMA foreign_key_check"))
