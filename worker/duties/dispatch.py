"""Claiming queued tasks, and starting a runner for each."""

from contextlib import suppress

import anyio
from anyio.abc import TaskGroup

from shared import limits
from shared.clock import Instant
from shared.errors import Code, Refusal
from shared.home import Home
from shared.store import Store, Tx
from shared.tasks import admission, orphans, rows, runs
from shared.tasks.model import Task
from shared.tasks.runs import Claim
from shared.workers import Site
from worker.duties.survey import Survey
from worker.failure import NotNow
from worker.run.runner import Runner

# How a run fails that needed a shared database while that was away.
_STORE_WAS_AWAY = (str(Code.STATE_UNAVAILABLE), str(Code.OUTCOME_UNKNOWN))


class Dispatch:
    topic = rows.QUEUE_TOPIC
    look_seconds = limits.LOOK_SECONDS

    def __init__(
        self, store: Store, home: Home, survey: Survey, owner: str, tasks: TaskGroup, runners: dict[str, Runner]
    ) -> None:
        self._store = store
        self._home = home
        self._survey = survey
        self._owner = owner
        self._tasks = tasks
        self._run_ended = anyio.Event()
        self._in_doubt = False
        self._is_leaving = False
        self.runners = runners

    async def run_once(self) -> None:
        await self._pick_up_lost_claims()
        site = await self._survey.site()
        self._in_doubt = True
        self._start(await self._store.write(admission.claim, self._owner, site), site)
        self._in_doubt = False

    async def drain(self) -> None:
        """Return once every run that this worker claimed has ended."""
        with suppress(Refusal):
            await self._pick_up_lost_claims()
        while self.runners:
            self._run_ended = anyio.Event()
            await self._run_ended.wait()

    def interrupt(self) -> None:
        self._is_leaving = True
        for runner in self.runners.values():
            runner.interrupt()

    async def _pick_up_lost_claims(self) -> None:
        """A claim that was cancelled, or whose commit failed, may have been stored all the same."""
        if self._in_doubt:
            self._start(await self._store.write(self._open_claims), await self._survey.site())
            self._in_doubt = False

    def _open_claims(self, tx: Tx, now: Instant) -> list[tuple[Task, Claim]]:
        unstarted = (run for run in runs.open_runs(tx) if run.owner == self._owner and run.pid is None)
        return [(rows.get(tx, run.task_id), run.claim) for run in unstarted if run.id not in self.runners]

    def _start(self, claims: list[tuple[Task, Claim]], site: Site) -> None:
        for task, claim in claims:
            self.runners[claim.run_id] = Runner(self._store, self._home, site, task, claim)
            self._tasks.start_soon(self._run, claim.run_id)

    async def _run(self, run_id: str) -> None:
        runner = self.runners[run_id]
        try:
            if isinstance(failure := await runner.run(), NotNow):
                if failure.code == "sandbox_unavailable":
                    self._survey.doubt_sandbox()
                await runner.hand_back(failure)
            elif not (failure and failure.code in _STORE_WAS_AWAY and await self._goes_back_in_line(run_id)):
                await runner.record(failure)
        finally:
            del self.runners[run_id]
            self._run_ended.set()

    async def _goes_back_in_line(self, run_id: str) -> bool:
        """An outage is no reason to fail a task that has not begun. If this worker leaves first, recovery decides."""
        while self._store.is_shared:
            with anyio.move_on_after(limits.LOOK_SECONDS) as pause:
                with suppress(Refusal):
                    return await self._store.write(orphans.hand_back_if_unstarted, run_id)
                await anyio.sleep_until(pause.deadline)
            if self._is_leaving:
                return True
        return False
