"""The one writing connection. Callers that arrive together share a commit, each under a savepoint."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

import anyio

from shared.base.clock import Instant
from shared.store.driver import RETRY_SECONDS, Connection, ConstraintFailed, Session
from shared.store.tx import Tx

T = TypeVar("T")

# Large enough to spread one fsync thin, small enough that another process soon gets the lock.
BATCH_JOBS = 128

# Requests that arrived together reach the store a few turns of the event loop apart.
_QUIET_TURNS = 4


@dataclass(slots=True)
class _Job:
    rule: Callable[[Tx, Instant], Any]
    caller: asyncio.Future[Any]
    result: Any = None
    error: Exception | None = None
    # It was in a batch whose commit failed a constraint. A transaction of its own shows whether it was at fault.
    runs_alone: bool = False

    def answer(self) -> None:
        if self.caller.cancelled():
            return
        if self.error is None:
            self.caller.set_result(self.result)
        else:
            self.caller.set_exception(self.error)


class Writer:
    def __init__(self, connection: Connection, now: Callable[[], Instant]) -> None:
        self._connection = connection
        self._now = now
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

    def _write_batch(self, session: Session) -> list[_Job]:
        """Run the waiting jobs in one transaction and return them, or return none if that must be tried again."""
        batch: list[_Job] = []
        try:
            tx = session.begin_writing()
            batch = self._take()
            for job in batch:
                self._apply(session, tx, job)
            session.commit(tx.topics)
        except Exception as error:
            session.end()
            has_suspects = isinstance(error, ConstraintFailed) and len(batch) > 1
            if has_suspects:
                for job in batch:
                    job.runs_alone = True
            if has_suspects or session.is_transient(error):
                self._jobs.extendleft(reversed(batch))
                while self._jobs and self._jobs[0].caller.cancelled():
                    self._jobs.popleft()
                return []
            # Even a job's own refusal may rest on an earlier job's lost change, so all get the same answer.
            batch = batch or self._take()
            for job in batch:
                job.error = session.explain(error)
        return batch

    def _take(self) -> list[_Job]:
        if self._jobs and self._jobs[0].runs_alone:
            return [self._jobs.popleft()]
        return [self._jobs.popleft() for _ in range(min(len(self._jobs), BATCH_JOBS))]

    def _apply(self, session: Session, tx: Tx, job: _Job) -> None:
        if job.caller.cancelled():
            return
        tx.execute("SAVEPOINT job")
        try:
            job.result, job.error = job.rule(tx, self._now() + session.skew), None
        except Exception as error:
            # A full disk rolls back the whole transaction. The next savepoint would then commit by itself.
            if not session.in_transaction:
                raise
            tx.execute("ROLLBACK TO job")
            job.error = session.explain(error)
        tx.execute("RELEASE job")
