"""Making complete copies of an SQLite database that may be in use. Every function here blocks."""

import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from msgspec import Struct

from shared.base import files
from shared.base.clock import Instant, to_datetime
from shared.base.errors import Code, Refusal

_PAGES_PER_STEP = 4096
# Every store has more pages than this, so an overwrite can still be called off after its first step takes the lock.
_PAGES_PER_CHECKED_STEP = 64
_LOCK_SECONDS = 30


class TableSummary(Struct, frozen=True):
    """The figures by which the copy of one table into another database was checked."""

    name: str
    rows: int
    # The sum of each column that holds money.
    totals: dict[str, int]


def dated_path(folder: Path, kind: str, now: Instant) -> Path:
    return folder / f"{kind}-{to_datetime(now):%Y%m%dT%H%M%S.%fZ}.sqlite"


def primary_code(error: BaseException) -> int:
    """Return SQLite's primary result code for an error, or 0 if the error is not SQLite's."""
    code: int = getattr(error, "sqlite_errorcode", 0)
    return code & 0xFF


def is_damaged(error: BaseException) -> bool:
    return primary_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def damaged_store() -> Refusal:
    hint = "state.sqlite in SOLAR_HOME is damaged. `restore` puts a backup in its place."
    return Refusal(Code.STATE_UNAVAILABLE, hint)


@contextmanager
def failure_as_refusal(target: Path) -> Iterator[None]:
    """Turn a failure to write a backup of the store into a refusal."""
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        if is_damaged(error):
            raise damaged_store() from None
        raise Refusal(Code.BACKUP_FAILED, f"{target}: {getattr(error, 'strerror', error)}.") from error


def connect(path: Path) -> closing[sqlite3.Connection]:
    """Open an existing database file. A missing file is an error, and is not created."""
    connection = sqlite3.connect(
        f"{path.absolute().as_uri()}?mode=rw", uri=True, timeout=_LOCK_SECONDS, isolation_level=None
    )
    return closing(connection)


def _transfer(source: Path, target: Path, between_steps: Callable[[], None] = lambda: None) -> None:
    """Copy one snapshot of `source` over `target`, in one transaction. Writers of `source` do not have to wait."""
    with connect(source) as reading, connect(target) as writing:
        # With no transaction to pin the snapshot, each write to the source would start the copy again.
        reading.execute("BEGIN")
        reading.execute("SELECT COUNT(*) FROM sqlite_schema").fetchall()
        writing.execute("PRAGMA fullfsync = ON")
        reading.backup(writing, pages=_PAGES_PER_STEP, progress=lambda *counts: between_steps())


@contextmanager
def draft_of(source: Path, target: Path, between_steps: Callable[[], None] = lambda: None) -> Iterator[Path]:
    """Yield a checked, private copy of `source` near `target`. It is removed afterwards, unless `publish` moved it."""
    with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as scratch:
        draft = Path(scratch, "state.sqlite")
        draft.touch(mode=0o600)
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
    """Hold the write lock of `target` while the block runs, then copy `source` over it in one transaction."""
    with connect(target) as writing, connect(target) as watching:
        writing.execute("PRAGMA fullfsync = ON")
        writing.execute("BEGIN IMMEDIATE")
        yield writing
        data_version = watching.execute("PRAGMA data_version").fetchall()

        def require_unchanged(status: int, remaining: int, total: int) -> None:
            if remaining and watching.execute("PRAGMA data_version").fetchall() != data_version:
                raise Refusal(Code.STORE_IN_USE, "A client wrote to the store at the last moment. Try again.")

        with connect(source) as reading:
            # Only a file in WAL mode can be read while it is written. No Solar process is using a file in any other
            # mode, so such a file need not be watched.
            is_wal = writing.execute("PRAGMA journal_mode").fetchall() == [("wal",)]
            # SQLite's copy must take the lock for itself, which leaves an instant for another writer to get in.
            writing.rollback()
            reading.backup(writing, pages=_PAGES_PER_CHECKED_STEP, progress=require_unchanged if is_wal else None)


def publish(draft: Path, target: Path) -> None:
    """Move a finished draft to its final name, durably."""
    draft.replace(target)
    files.sync_folder(target.parent)
