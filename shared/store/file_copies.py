"""Whole copies of a database that may be in use. Everything here blocks."""

import os
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from msgspec import Struct

from shared.base.clock import Instant, to_datetime
from shared.base.errors import Code, Refusal

_PAGES_PER_STEP = 4096
# Fewer than any store has, so that an overwrite can still be called off after its first step has taken the lock.
_PAGES_PER_CHECKED_STEP = 64
_LOCK_SECONDS = 30


class TableSummary(Struct, frozen=True):
    """What a copy into another database was checked by."""

    name: str
    rows: int
    # Of each column that holds money.
    totals: dict[str, int]


def dated_path(folder: Path, kind: str, now: Instant) -> Path:
    return folder / f"{kind}-{to_datetime(now):%Y%m%dT%H%M%S.%fZ}.sqlite"


def primary_code(error: BaseException) -> int:
    code: int = getattr(error, "sqlite_errorcode", 0)
    return code & 0xFF


def is_damaged(error: BaseException) -> bool:
    return primary_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def damaged_store() -> Refusal:
    hint = "state.sqlite in SOLAR_HOME is damaged. `restore` puts a backup in its place."
    return Refusal(Code.STATE_UNAVAILABLE, hint)


@contextmanager
def refusing_failure(target: Path) -> Iterator[None]:
    """Turn trouble with writing a backup of the store into a refusal."""
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        if is_damaged(error):
            raise damaged_store() from None
        raise Refusal(Code.BACKUP_FAILED, f"{target}: {getattr(error, 'strerror', error)}.") from error


def connect(path: Path) -> closing[sqlite3.Connection]:
    """A file that is not there is an error, and is not made."""
    connection = sqlite3.connect(
        f"{path.absolute().as_uri()}?mode=rw", uri=True, timeout=_LOCK_SECONDS, isolation_level=None
    )
    return closing(connection)


def _transfer(source: Path, target: Path, between_steps: Callable[[], None] = lambda: None) -> None:
    """Give `target` the content of one snapshot of `source`, in one transaction. No writer of `source` waits."""
    with connect(source) as reading, connect(target) as writing:
        # With no transaction to pin the snapshot, each write to the source would start the copy again.
        reading.execute("BEGIN")
        reading.execute("SELECT COUNT(*) FROM sqlite_schema").fetchall()
        writing.execute("PRAGMA fullfsync = ON")
        reading.backup(writing, pages=_PAGES_PER_STEP, progress=lambda *counts: between_steps())


@contextmanager
def draft_of(source: Path, target: Path, between_steps: Callable[[], None] = lambda: None) -> Iterator[Path]:
    """A checked copy in one private file, beside `target`. It is removed afterwards, unless `publish` moved it."""
    with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as scratch:
        (draft := Path(scratch, "state.sqlite")).touch(mode=0o600)
        _transfer(source, draft, between_steps)
        with connect(draft) as copy:
            copy.execute("PRAGMA journal_mode = DELETE").fetchall()
            if copy.execute("PRAGMA integrity_check(1)").fetchall() != [("ok",)]:
                error = sqlite3.DatabaseError("the database is damaged")
                error.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
                raise error
        yield draft


@contextmanager
def overwriting(target: Path, source: Path) -> Iterator[sqlite3.Connection]:
    """Keep `target` as it is while the block runs, and then give it the content of `source` in one transaction."""
    with connect(target) as writing, connect(target) as watching:
        writing.execute("PRAGMA fullfsync = ON")
        writing.execute("BEGIN IMMEDIATE")
        yield writing
        seen = watching.execute("PRAGMA data_version").fetchall()

        def require_unchanged(status: int, remaining: int, total: int) -> None:
            if remaining and watching.execute("PRAGMA data_version").fetchall() != seen:
                raise Refusal(Code.STORE_IN_USE, "A client wrote to the store at the last moment. Try again.")

        with connect(source) as reading:
            # Only a file in WAL mode can be read while it is written. Any other has no Solar process to watch for.
            is_live = writing.execute("PRAGMA journal_mode").fetchall() == [("wal",)]
            # SQLite's copy must take the lock for itself, which leaves an instant for another writer to get in.
            writing.rollback()
            reading.backup(writing, pages=_PAGES_PER_CHECKED_STEP, progress=require_unchanged if is_live else None)


def publish(draft: Path, target: Path) -> None:
    draft.replace(target)
    folder = os.open(target.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
