"""Running rules against the database: `write` for those that change it, `read` for those that do not."""

import sqlite3
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, closing
from operator import attrgetter
from typing import TypeVar, TypeVarTuple

import anyio

from shared import clock
from shared.clock import Instant
from shared.home import Home
from shared.store.connection import RETRY_SECONDS, Connection, explain, is_busy
from shared.store.doorbell import Doorbell
from shared.store.schema import VERSION, Schema
from shared.store.tx import Tx
from shared.store.writer import Writer

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

# Enough that one slow report delays no other read.
_READERS = 3


class _NotMigrated(Exception):
    pass


class Store:
    def __init__(
        self,
        writer: Writer,
        readers: list[Connection],
        glancing: sqlite3.Connection,
        schema: Schema,
        doorbell: Doorbell,
        now: Callable[[], Instant],
    ) -> None:
        self._writer = writer
        self._readers = readers
        self._glancing = glancing
        self._schema = schema
        self.listen = doorbell.listen
        self.now = now

    async def write(self, rule: Callable[[Tx, *Ts, Instant], T], *arguments: *Ts) -> T:
        """Run `rule(tx, *arguments, now)` under the write lock, and return its result once that is durable.

        If the rule raises, its changes are undone. If the caller is cancelled, a rule that has not begun
        never runs, and one that has begun finishes.
        """
        return await self._writer.submit(lambda tx, now: rule(tx, *arguments, now))

    async def read(self, query: Callable[[Tx, *Ts], T], *arguments: *Ts) -> T:
        """Run `query(tx, *arguments)` on one snapshot. It waits for no writer."""
        while True:
            reader = min(self._readers, key=attrgetter("load"))
            try:
                return await reader.run(self._in_snapshot, query, arguments)
            except _NotMigrated:
                await self.write(lambda tx, now: None)
            except sqlite3.Error as error:
                if not is_busy(error):
                    raise explain(error) from None
                await anyio.sleep(RETRY_SECONDS)

    async def glance(self, query: Callable[[Tx, *Ts], T], *arguments: *Ts) -> T:
        """`read`, for a query that fetches a few rows by key and does no other I/O.

        It runs on the event loop, because it is over in a fraction of the time that waking a thread takes. Its
        connection never waits for a lock; on any trouble, `read` takes over.
        """
        try:
            return self._in_snapshot(self._glancing, query, arguments)
        except (_NotMigrated, sqlite3.Error):
            return await self.read(query, *arguments)

    async def checkpoint(self) -> None:
        """Empty the write-ahead log into the database, unless someone is using it."""
        await self._writer.checkpoint()

    def _in_snapshot(self, connection: sqlite3.Connection, query: Callable[..., T], arguments: tuple[object, ...]) -> T:
        connection.execute("BEGIN")
        try:
            if self._schema.version(connection) < VERSION:
                raise _NotMigrated
            return query(Tx(connection), *arguments)
        finally:
            connection.rollback()


@asynccontextmanager
async def open_store(home: Home, now: Callable[[], Instant] = clock.now) -> AsyncIterator[Store]:
    """Open the database. This takes no lock: the first read or write checks the version and migrates."""
    home.make()
    async with AsyncExitStack() as stack:
        doorbell = stack.enter_context(closing(Doorbell(home.bells)))
        writing, *reading = [await stack.enter_async_context(_connect(home)) for _ in range(1 + _READERS)]
        glancing = stack.enter_context(closing(sqlite3.connect(home.database, timeout=0, isolation_level=None)))
        schema = Schema()
        writer = Writer(writing, schema, doorbell, now)
        tasks = await stack.enter_async_context(anyio.create_task_group())
        tasks.start_soon(writer.serve)
        stack.callback(tasks.cancel_scope.cancel)
        yield Store(writer, reading, glancing, schema, doorbell, now)


@asynccontextmanager
async def _connect(home: Home) -> AsyncIterator[Connection]:
    # A connection's thread would keep the process alive, so neither end of its life may be cancelled.
    with anyio.CancelScope(shield=True):
        try:
            connection = Connection(home.database)
            await connection
        except sqlite3.Error as error:
            raise explain(error) from None
    try:
        yield connection
    finally:
        with anyio.CancelScope(shield=True):
            await connection.close()
