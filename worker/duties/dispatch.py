"""Claiming queued tasks, and starting a runner for each."""

from contextlib import suppress

import anyio
from anyio.abc import TaskGroup

from shared import limits
from shared.clock import Instant
from shared.errors import Refusal
from shared.home import Home
from shared.store import Store, Tx
from shared.tasks import admission, rows, runs
from shared.tasks.model import Task
from shared.tasks.runs import Claim
from shared.workers import Site
from worker.duties.survey import Survey
from worker.failure import NotNow
from worker.runner import Runner


class Dispatch:
    topic = rows.QUEUE_TOPIC
    look_seconds = limits.LOOK_SECONDS

    def __init__(self, store: Store, home: Home, survey: Survey, owner: str, tasks: TaskGroup) -> None:
        self._store = store
        self._home = home
        self._survey = survey
        self._owner = owner
        self._tasks = tasks
        self._run_ended = anyio.Event()
        self._in_doubt = False
        self.runners: dict[str, Runner] = {}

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
            else:
                await runner.record(failure)
        finally:
            del self.runners[run_id]
            self._run_ended.set()
