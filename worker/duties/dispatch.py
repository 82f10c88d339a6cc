"""Claiming queued tasks, and seeing each run through to an ending."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import anyio
from anyio.abc import TaskGroup

from shared.base import limits
from shared.base.clock import Instant
from shared.base.errors import Code, Refusal
from shared.installation.home import Home
from shared.records.workers import RunSite
from shared.store import Store, Tx
from shared.tasks import rows
from shared.tasks.model import Task
from shared.tasks.queueing import admission
from shared.tasks.runs import orphans, runs
from shared.tasks.runs.runs import Claim
from worker.base.failure import CannotStartYet, Failure
from worker.duties.isolation import write_around_faults
from worker.duties.survey import Survey
from worker.lifecycle.installed_files import InstalledFiles
from worker.run import recheck
from worker.run.runner import Runner

log = logging.getLogger(__name__)

T = TypeVar("T")

# The codes with which a run fails if it needed a shared database while that was unreachable.
_STORE_OUTAGE_CODES = (str(Code.STATE_UNAVAILABLE), str(Code.OUTCOME_UNKNOWN))


class Dispatch:
    topic = rows.QUEUE_TOPIC
    look_seconds = limits.POLL_SECONDS

    def __init__(
        self, store: Store, home: Home, survey: Survey, owner: str, tasks: TaskGroup, installed: InstalledFiles
    ) -> None:
        self._store = store
        self._home = home
        self._survey = survey
        self._owner = owner
        self._tasks = tasks
        self._installed = installed
        self._run_ended = anyio.Event()
        self._may_have_lost_claims = False
        self._is_stopping = False
        # The ids of the runs that this worker has claimed and not yet finished with.
        self.under_way: set[str] = set()
        # The runner of each of those runs that has begun, by run id.
        self.runners: dict[str, Runner] = {}

    async def run_once(self) -> None:
        await self._pick_up_lost_claims()
        if self._installed.have_changed():
            return
        site = await self._survey.site()
        self._may_have_lost_claims = True
        claims = await write_around_faults(self._store, admission.claim, self._owner, site)
        self._start(claims, site)
        self._may_have_lost_claims = False

    async def drain(self) -> None:
        """Return once every run that this worker claimed has ended."""
        with suppress(Exception):  # The next worker's recovery finds those claims too.
            await self._pick_up_lost_claims()
        while self.under_way:
            self._run_ended = anyio.Event()
            await self._run_ended.wait()

    def interrupt(self) -> None:
        self._is_stopping = True
        for runner in self.runners.values():
            runner.interrupt()

    async def _pick_up_lost_claims(self) -> None:
        """Start the runs of a claim that was stored although its write was cancelled or its commit seemed to fail."""
        if self._may_have_lost_claims:
            site = await self._survey.site()
            self._start(await self._store.write(self._open_claims), site)
            self._may_have_lost_claims = False

    def _open_claims(self, tx: Tx, now: Instant) -> list[tuple[Task, Claim]]:
        unstarted = (run for run in runs.open_runs(tx) if run.owner == self._owner and run.pid is None)
        return [(rows.get(tx, run.task_id), run.claim) for run in unstarted if run.id not in self.under_way]

    def _start(self, claims: list[tuple[Task, Claim]], site: RunSite) -> None:
        for task, claim in claims:
            self.under_way.add(claim.run_id)
            self._tasks.start_soon(self._supervise_run, task, claim, site)

    async def _supervise_run(self, task: Task, claim: Claim, site: RunSite) -> None:
        """Carry out a run. If its runner raises, the run's state is unknown, so recovery closes it as after a crash."""
        try:
            await self._run(task, claim, site)
        except Exception:
            log.exception("Task %s: its run failed unexpectedly, and is left to recovery.", task.id[:8])
            await self._write_with_retries(orphans.disown, claim.run_id, despite=Exception)
        finally:
            self.runners.pop(claim.run_id, None)
            self.under_way.remove(claim.run_id)
            self._run_ended.set()

    async def _run(self, task: Task, claim: Claim, site: RunSite) -> None:
        if self._is_stopping:
            return  # The run has not begun, so the next worker's recovery puts its task back in line.
        runner = Runner(self._store, self._home, site, task, claim)
        self.runners[claim.run_id] = runner
        failure = await runner.run()
        if isinstance(failure, CannotStartYet):
            if failure.code in (recheck.SANDBOX_UNAVAILABLE, recheck.SEAL_UNAVAILABLE):
                self._survey.doubt_sandbox()
            await runner.hand_back(failure)
        elif failure is None or not await self._try_hand_back(claim.run_id, failure):
            await runner.record(failure)

    async def _try_hand_back(self, run_id: str, failure: Failure) -> bool:
        """Hand back a run that an outage or an upgrade kept from beginning. Return False if it needs an ending."""
        if self._store.is_shared and failure.code in _STORE_OUTAGE_CODES:
            was_handed_back = await self._write_with_retries(orphans.hand_back_if_unstarted, run_id, despite=Refusal)
            # None means that the worker is stopping, and leaves the run to the next worker's recovery.
            return was_handed_back is None or was_handed_back
        if self._installed.have_changed():
            with suppress(Refusal):
                return await self._store.write(orphans.hand_back_if_unstarted, run_id)
        return False

    async def _write_with_retries(
        self, rule: Callable[[Tx, str, Instant], T], run_id: str, *, despite: type[Exception]
    ) -> T | None:
        """Retry a write until the store takes it. Return None if this worker stops first."""
        while True:
            with anyio.move_on_after(limits.POLL_SECONDS) as pause:
                with suppress(despite):
                    return await self._store.write(rule, run_id)
                await anyio.sleep_until(pause.deadline)
            if self._is_stopping:
                return None
