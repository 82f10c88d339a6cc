"""The one writing connection. Callers that arrive together share a commit, each under a savepoint."""

import asyncio
import sqlite3
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

import anyio

from shared.clock import Instant
from shared.errors import Code, Refusal
from shared.store.connection import RETRY_SECONDS, Connection, explain, is_busy, is_full
from shared.store.doorbell import Doorbell
from shared.store.schema import Schema
from shared.store.tx import Tx

T = TypeVar("T")

# Large enough to spread one fsync thin, small enough that another process soon gets the lock.
BATCH_JOBS = 128

# Requests that arrived together reach the store a few turns of the event loop apart.
_QUIET_TURNS = 4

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


@dataclass(slots=True)
class _Job:
    rule: Callable[[Tx, Instant], Any]
    caller: asyncio.Future[Any]
    result: Any = None
    error: Exception | None = None

    def answer(self) -> None:
        if self.caller.cancelled():
            return
        if self.error is None:
            self.caller.set_result(self.result)
        else:
            self.caller.set_exception(self.error)


class Writer:
    def __init__(self, connection: Connection, schema: Schema, doorbell: Doorbell, now: Callable[[], Instant]) -> None:
        self._connection = connection
        self._schema = schema
        self._doorbell = doorbell
        self._now = now
        self._configured = False
        # The event loop appends, and the connection's thread pops.
        self._jobs: deque[_Job] = deque()
        self._arrived = asyncio.Event()

    async def submit(self, rule: Callable[[Tx, Instant], T]) -> T:
        caller: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._jobs.append(_Job(rule, caller))
        self._arrived.set()
        return await caller

    async def serve(self) -> NoReturn:
        while True:
            await self._arrived.wait()
            while self._jobs:
                await self._gather()
                batch = await self._connection.run(self._write_batch)
                for job in batch:
                    job.answer()
                if not batch:
                    await anyio.sleep(RETRY_SECONDS)
            self._arrived.clear()

    async def checkpoint(self) -> None:
        try:
            await self._connection.run(lambda connection: connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").close())
        except sqlite3.Error as error:
            if not is_busy(error):
                raise explain(error) from None

    async def _gather(self) -> None:
        """Let the calls that are already in this process catch up, which takes turns of the loop and no timer.

        Beside a busy event loop, the thread would fight it for the interpreter's lock at every statement.
        """
        seen = 0
        while seen < len(self._jobs) < BATCH_JOBS:
            seen = len(self._jobs)
            for _ in range(_QUIET_TURNS):
                await anyio.lowlevel.checkpoint()

    # Everything below runs on the connection's thread.

    def _write_batch(self, connection: sqlite3.Connection) -> list[_Job]:
        """Run the waiting jobs in one transaction and return them, or return none if the lock was not to be had."""
        batch: list[_Job] = []
        tx = Tx(connection)
        try:
            self._begin(connection)
            batch = self._take()
            for job in batch:
                self._apply(connection, tx, job)
            _commit(connection)
        except Exception as error:
            if connection.in_transaction:
                connection.rollback()
            if is_busy(error) and not batch:
                while self._jobs and self._jobs[0].caller.cancelled():
                    self._jobs.popleft()
                return []
            # Even a job's own refusal may rest on an earlier job's lost change, so all get the same answer.
            batch = batch or self._take()
            for job in batch:
                job.error = explain(error)
        else:
            self._doorbell.ring(tx.topics)
        return batch

    def _begin(self, connection: sqlite3.Connection) -> None:
        if not self._configured:
            self._schema.version(connection)  # Refuse a newer file before a pragma can change it.
            for pragma in _PRAGMAS:
                connection.execute(f"PRAGMA {pragma}")
            self._configured = True
        connection.execute("BEGIN IMMEDIATE")
        self._schema.migrate(connection)

    def _take(self) -> list[_Job]:
        return [self._jobs.popleft() for _ in range(min(len(self._jobs), BATCH_JOBS))]

    def _apply(self, connection: sqlite3.Connection, tx: Tx, job: _Job) -> None:
        if job.caller.cancelled():
            return
        connection.execute("SAVEPOINT job")
        try:
            job.result = job.rule(tx, self._now())
        except Exception as error:
            # A full disk rolls back the whole transaction. The next savepoint would then commit by itself.
            if not connection.in_transaction:
                raise
            connection.execute("ROLLBACK TO job")
            job.error = explain(error)
        connection.execute("RELEASE job")


def _commit(connection: sqlite3.Connection) -> None:
    try:
        connection.execute("COMMIT")
    except sqlite3.Error as error:
        cause = "The disk is full." if is_full(error) else "The disk refused a write; it may be full."
        hint = f"{cause} Free some space, then resubmit the call with the same operation_id."
        raise Refusal(Code.OUTCOME_UNKNOWN, hint) from error
