"""The one writing connection of a process. Callers that arrive together share a commit.

A durable commit costs an fsync, which takes far longer than most rules do. So `submit` only queues a job, and `serve`
hands the waiting jobs to the connection's thread as one batch. The thread takes the write lock, runs each job's rule
under a savepoint, and commits once. Callers are answered only after that, so nobody sees a result that is not durable.

What happens after a failure depends on how much it destroyed:

- If a rule raises, its savepoint is rolled back. Its caller gets the exception, and the rest of the batch commits.
- If the failure is transient, such as a busy database or a lost connection, nothing was committed. The jobs go back to
  the front of the queue and run again, so a rule may run more than once.
- If a deferred constraint fails at the commit, any job in the batch could be at fault. The jobs go back to the queue,
  and each is retried in a transaction of its own.
- If the whole transaction is lost for another reason, such as a full disk, every job in the batch gets that error.

Cancelling a caller does not interrupt the thread. A job whose caller has gone is skipped if its rule has not begun, and
a rule that has begun runs to its end.
"""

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

# A batch is large enough to share one fsync among many jobs, and small enough that another process soon gets the lock.
BATCH_JOBS = 128

# Requests that arrived together reach the store a few turns of the event loop apart.
_QUIET_TURNS = 4


@dataclass(slots=True)
class _Job:
    rule: Callable[[Tx, Instant], Any]
    caller: asyncio.Future[Any]
    result: Any = None
    error: Exception | None = None
    # Whether the job was in a batch that failed a constraint. Running it alone shows whether it was at fault.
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
                await self._wait_for_more_jobs()
                batch = await self._connection.run(self._write_batch)
                for job in batch:
                    job.answer()
                if not batch:
                    await anyio.sleep(RETRY_SECONDS)
            self._arrived.clear()

    async def _wait_for_more_jobs(self) -> None:
        """Yield to the event loop until no more jobs arrive or the batch is full. No timer is involved.

        This lets the calls that are already in this process join the batch. If they were still running, the
        connection's thread would compete with them for the interpreter's lock at every statement.
        """
        seen = 0
        while seen < len(self._jobs) < BATCH_JOBS:
            seen = len(self._jobs)
            for _ in range(_QUIET_TURNS):
                await asyncio.sleep(0)

    # Everything below runs on the connection's thread.

    def _write_batch(self, session: Session) -> list[_Job]:
        """Run the waiting jobs in one transaction and return them. Return an empty list if they must be retried."""
        batch: list[_Job] = []
        try:
            tx = session.begin_writing()
            batch = self._take_batch()
            for job in batch:
                self._apply(session, tx, job)
            session.commit(tx.topics)
        except Exception as error:
            session.end()
            must_isolate = isinstance(error, ConstraintFailed) and len(batch) > 1
            if must_isolate:
                for job in batch:
                    job.runs_alone = True
            if must_isolate or session.is_transient(error):
                self._jobs.extendleft(reversed(batch))
                while self._jobs and self._jobs[0].caller.cancelled():
                    self._jobs.popleft()
                return []
            # Even a job's own refusal may depend on an earlier job's lost change, so every job gets the same error.
            batch = batch or self._take_batch()
            for job in batch:
                job.error = session.explain(error)
        return batch

    def _take_batch(self) -> list[_Job]:
        if self._jobs and self._jobs[0].runs_alone:
            return [self._jobs.popleft()]
        return [self._jobs.popleft() for _ in range(min(len(self._jobs), BATCH_JOBS))]

    def _apply(self, session: Session, tx: Tx, job: _Job) -> None:
        if job.caller.cancelled():
            return
        tx.execute("SAVEPOINT job")
        try:
            job.result = job.rule(tx, self._now() + session.skew)
            job.error = None  # An earlier attempt at this job may have left one.
        except Exception as error:
            # A full disk rolls back the whole transaction. The next savepoint would then commit by itself.
            if not session.in_transaction:
                raise
            tx.execute("ROLLBACK TO job")
            job.error = session.explain(error)
        tx.execute("RELEASE job")
