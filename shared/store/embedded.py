"""The default driver: one SQLite file in `SOLAR_HOME`."""

import sqlite3
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, closing
from functools import partial
from pathlib import Path
from typing import TypeVar

import aiosqlite
import anyio

from shared.base.errors import Code, Refusal
from shared.installation.home import Home
from shared.store import file_copies, file_format
from shared.store.doorbell import SocketDoorbell
from shared.store.driver import READERS, Connection, ConstraintFailed, Driver, NotMigrated
from shared.store.schema import Schema
from shared.store.tx import Tx

T = TypeVar("T")

# A thread inside SQLite cannot be cancelled, so it waits for a lock only this long, and its caller then retries.
_LOCK_SLICE_SECONDS = 0.1

_COMMIT_HINTS = {
    sqlite3.SQLITE_FULL: "The disk is full. Free some space, then resubmit the call with the same operation_id.",
    sqlite3.SQLITE_IOERR: (
        "The disk refused a write; it may be full. Free some space, then resubmit the call with the same operation_id."
    ),
}

_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = FULL",
    "fullfsync = ON",
    "foreign_keys = ON",
    "temp_store = MEMORY",
    "cache_size = -16384",
    "wal_autocheckpoint = 4096",
    "journal_size_limit = 33554432",
)


class _SqliteSession:
    skew = 0

    def __init__(self, home: Home, schema: Schema, doorbell: SocketDoorbell, connection: sqlite3.Connection) -> None:
        self._home = home
        self._schema = schema
        self._doorbell = doorbell
        self._connection = connection
        self._configured = False

    @property
    def in_transaction(self) -> bool:
        return self._connection.in_transaction

    def begin_reading(self) -> Tx:
        self._connection.execute("BEGIN")
        if self._is_behind():
            raise NotMigrated
        return Tx(self._connection)

    def begin_writing(self) -> Tx:
        if not self._configured:
            # Refuse a newer file before a pragma can change it.
            file_format.read_usable_format(self._connection, self._schema)
            for pragma in _PRAGMAS:
                self._connection.execute(f"PRAGMA {pragma}")
            self._configured = True
        self._connection.execute("BEGIN IMMEDIATE")
        while self._is_behind():
            self._connection.rollback()
            file_format.migrate(self._connection, self._schema, self._home)
            self._connection.execute("BEGIN IMMEDIATE")
        return Tx(self._connection)

    def begin_appending(self) -> Tx:
        return self.begin_writing()

    def commit(self, topics: set[str]) -> None:
        try:
            self._connection.execute("COMMIT")
        except sqlite3.IntegrityError as error:
            raise ConstraintFailed(str(error)) from error
        except sqlite3.Error as error:
            raise Refusal(Code.OUTCOME_UNKNOWN, _COMMIT_HINTS.get(file_copies.primary_code(error))) from error
        self._doorbell.ring(topics)

    def end(self) -> None:
        self._connection.rollback()

    def tidy(self) -> None:
        """Empty the write-ahead log into the database."""
        self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").close()

    def is_transient(self, error: Exception) -> bool:
        return file_copies.primary_code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL)

    def explain(self, error: Exception) -> Exception:
        return explain(error)

    def _is_behind(self) -> bool:
        return file_format.read_usable_format(self._connection, self._schema) < self._schema.version


class _SqliteConnection(aiosqlite.Connection):
    """An aiosqlite connection that runs a whole function on its thread, instead of one statement at a time."""

    def __init__(self, path: Path, make_session: Callable[[sqlite3.Connection], _SqliteSession]) -> None:
        def connect() -> sqlite3.Connection:
            connection = sqlite3.connect(path, timeout=_LOCK_SLICE_SECONDS, isolation_level=None, cached_statements=512)
            self._session = make_session(connection)
            return connection

        super().__init__(connect, iter_chunk_size=1)
        self.load = 0

    async def run(self, function: Callable[..., T], *arguments: object) -> T:
        self.load += 1
        try:
            result: T = await self._execute(function, self._session, *arguments)  # type: ignore[no-untyped-call]
            return result
        finally:
            self.load -= 1


@asynccontextmanager
async def open_driver(home: Home) -> AsyncIterator[Driver]:
    async with AsyncExitStack() as stack:
        doorbell = stack.enter_context(closing(SocketDoorbell(home.bells)))
        make_session = partial(_SqliteSession, home, Schema(), doorbell)

        async def connect() -> Connection:
            return await stack.enter_async_context(_opened(_SqliteConnection(home.database, make_session)))

        writing = await connect()
        reading = [await connect() for _ in range(READERS)]
        inline = stack.enter_context(closing(sqlite3.connect(home.database, timeout=0, isolation_level=None)))
        yield Driver(writing=writing, reading=reading, listen=doorbell.listen, inline_session=make_session(inline))


@asynccontextmanager
async def _opened(connection: _SqliteConnection) -> AsyncIterator[_SqliteConnection]:
    # A leftover connection thread would keep the process alive, so neither opening nor closing may be cancelled.
    with anyio.CancelScope(shield=True):
        try:
            await connection
        except sqlite3.Error as error:
            raise explain(error) from None
    try:
        yield connection
    finally:
        with anyio.CancelScope(shield=True):
            await connection.close()


def explain(error: Exception) -> Exception:
    """Turn a failure of the database file into a refusal. Any other error is returned unchanged."""
    match file_copies.primary_code(error):
        case sqlite3.SQLITE_FULL:
            return Refusal(Code.STORAGE_FULL)
        case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB:
            return file_copies.damaged_store()
        case sqlite3.SQLITE_IOERR | sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_READONLY | sqlite3.SQLITE_PERM:
            return Refusal(Code.STATE_UNAVAILABLE)
    return error
