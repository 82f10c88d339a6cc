"""One SQLite connection on its own thread, and what its errors mean to a caller."""

import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import aiosqlite

from shared.errors import Code, Refusal

T = TypeVar("T")

# A thread inside SQLite cannot be cancelled, so it waits for a lock only this long, and is then asked again.
LOCK_SLICE_SECONDS = 0.1
# Some lock conflicts skip SQLite's own wait (the switch to WAL is one), so a retry always pauses.
RETRY_SECONDS = 0.002


class Connection(aiosqlite.Connection):
    """Runs a whole function on the connection's thread: one hop, however many statements it holds."""

    def __init__(self, path: Path) -> None:
        super().__init__(
            lambda: sqlite3.connect(path, timeout=LOCK_SLICE_SECONDS, isolation_level=None, cached_statements=512),
            iter_chunk_size=1,
        )
        self.load = 0

    async def run(self, function: Callable[..., T], *arguments: object) -> T:
        self.load += 1
        try:
            result: T = await self._execute(function, self._conn, *arguments)  # type: ignore[no-untyped-call]
            return result
        finally:
            self.load -= 1


def _primary_code(error: BaseException) -> int:
    code: int = getattr(error, "sqlite_errorcode", 0)
    return code & 0xFF


def is_busy(error: BaseException) -> bool:
    return _primary_code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL)


def is_full(error: BaseException) -> bool:
    return _primary_code(error) == sqlite3.SQLITE_FULL


def is_damaged(error: BaseException) -> bool:
    return _primary_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def explain(error: Exception) -> Exception:
    """Turn trouble with the file into a refusal. Anything else is a rule's own exception, and stays as it is."""
    match _primary_code(error):
        case sqlite3.SQLITE_FULL:
            return Refusal(Code.STORAGE_FULL)
        case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB:
            return Refusal(
                Code.STATE_UNAVAILABLE, "state.sqlite in SOLAR_HOME is damaged. `restore` puts a backup in its place."
            )
        case sqlite3.SQLITE_IOERR | sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_READONLY | sqlite3.SQLITE_PERM:
            return Refusal(Code.STATE_UNAVAILABLE)
    return error
