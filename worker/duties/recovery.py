"""Closing the runs whose owner died: end what they left running, and record that nobody knows how they ended."""

import logging
from contextlib import AsyncExitStack, suppress

import anyio
import msgspec

from shared import limits, locks
from shared.config import ConfigFile
from shared.home import Home
from shared.processes import Tree
from shared.store import Store, open_store
from shared.tasks import rows, runs
from shared.tasks.endings import Ending, Outcome, Report
from shared.tasks.runs import Run
from worker import environment
from worker.logins import Loan
from worker.providers import PROVIDERS
from worker.scratch import Scratch

log = logging.getLogger(__name__)

_LOST = Ending(
    Outcome.UNKNOWN,
    Report(
        error_code="executor_lost",
        error="The process in charge of this run died, so its outcome is unknown. Its log shows how far it got.",
    ),
)


class Recovery:
    topic = None
    look_seconds = limits.LOOK_SECONDS

    def __init__(self, store: Store, home: Home) -> None:
        self._store = store
        self._home = home

    async def run_once(self) -> None:
        orphans = [
            run for run in await self._store.read(runs.open_runs) if not locks.is_held(self._home.owner_lock(run.owner))
        ]
        async with anyio.create_task_group() as tasks:
            for run in orphans:
                tasks.start_soon(Tree(run.id, run.pid, run.process_start_time).end)
        for run in orphans:
            await self._close(run)

    async def _close(self, run: Run) -> None:
        spooled = self._home.run_ending(run.id)
        try:
            ending = msgspec.json.decode(spooled.read_bytes(), type=Ending)
        except (OSError, msgspec.DecodeError):
            ending = _LOST
        await self._clear_scratch(run)
        await self._store.write(runs.finish, run.claim, ending)
        for leftover in (spooled, self._home.run_input(run.id), self._home.owner_lock(run.owner)):
            leftover.unlink(missing_ok=True)
        log.info("Task %s: its run had lost its owner, and is recorded as %s.", run.task_id[:8], ending.outcome)

    async def _clear_scratch(self, run: Run) -> None:
        scratch = Scratch(self._home.run_scratch(run.id))
        if scratch.lent_login.exists():
            name = (await self._store.glance(rows.get, run.task_id)).spec.provider
            variables = environment.for_run(run.id, ConfigFile(self._home.config).current().provider(name), self._home)
            # Its CLI may have refreshed the login just before the crash, and ending a loan gives that back.
            async with AsyncExitStack() as stack:
                with suppress(OSError):
                    if login := PROVIDERS[name].login:
                        await Loan.open(login, variables, scratch, self._home.login_lock(name), stack)
        await scratch.remove()


async def run_alone(home: Home) -> None:
    async with open_store(home) as store:
        await Recovery(store, home).run_once()
