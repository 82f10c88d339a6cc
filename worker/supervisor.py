"""The worker's life: take the lock, run each duty whenever it is due, and drain on the way out."""

import logging
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, nullcontext

import anyio

from shared import clock, leases, locks, workers
from shared.clock import Instant
from shared.concurrency import background
from shared.config import ConfigFile
from shared.errors import Code, Refusal
from shared.home import Home
from shared.signals import stop_signals
from shared.store import Store, open_store
from worker import leasing
from worker.duties import Duty
from worker.duties.backup import DailyBackup
from worker.duties.charges import Charges
from worker.duties.cleanup import Cleanup
from worker.duties.dispatch import Dispatch
from worker.duties.housekeeping import Housekeeping
from worker.duties.lapses import Lapses
from worker.duties.recovery import Recovery
from worker.duties.survey import Survey
from worker.duties.telegram import Telegram
from worker.duties.timers import Timers
from worker.run.runner import Runner

log = logging.getLogger(__name__)

# A gateway that asks whether a worker runs holds the lock for an instant, so one refusal proves nothing.
_LOCK_PATIENCE_SECONDS = 0.5


class Supervisor:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._stopping = anyio.Event()
        self._hurry = anyio.CancelScope()
        self.outdated: Refusal | None = None

    async def run(self, dispatch: Dispatch, duties: list[Duty], drain_seconds: float) -> None:
        async with background() as tasks:
            for duty in (dispatch, *duties):
                tasks.start_soon(self.keep_doing, duty)
            await self._stopping.wait()
        if dispatch.runners:
            log.info(
                "Waiting up to %g s for the runs under way (%d). Signal again to stop them now.",
                drain_seconds,
                len(dispatch.runners),
            )
        with self._hurry, anyio.move_on_after(drain_seconds):
            await dispatch.drain()
        dispatch.interrupt()

    async def obey(self, signals: AsyncIterator[signal.Signals]) -> None:
        async for _ in signals:
            if self._stopping.is_set():
                self._hurry.cancel()
            self._stopping.set()

    async def keep_doing(self, duty: Duty) -> None:
        complaint = None
        with self._store.listen(duty.topic) if duty.topic else nullcontext() as bell:
            while True:
                due = None
                try:
                    due = await duty.run_once()
                    complaint = None
                except Refusal as refusal:
                    if refusal.code is Code.RESTART_REQUIRED:
                        self.outdated = refusal
                        self._stopping.set()
                    elif complaint != (complaint := str(refusal)):
                        log.warning("%s is held up: %s", type(duty).__name__, complaint)
                seconds = duty.look_seconds if due is None else min(duty.look_seconds, (due - self._store.now()) / 1e6)
                await (bell.wait if bell else anyio.sleep)(max(0, seconds))


async def serve(home: Home, drain_seconds: float, now: Callable[[], Instant] = clock.now) -> None:
    config = ConfigFile(home.config)
    home.make()
    async with AsyncExitStack() as stack:
        await _become_the_worker(home, stack)
        owner = stack.enter_context(locks.ownership(home))
        async with open_store(home, now) as store, background() as tasks:
            lease_seconds = config.current().lease_seconds
            if store.is_shared:
                await _join_the_others(store, home, owner, lease_seconds)
            survey = Survey(store, home, config, owner)
            agents = (await survey.site()).machine.agents
            supervisor = Supervisor(store)
            signals = stack.enter_context(anyio.open_signal_receiver(*stop_signals()))
            tasks.start_soon(supervisor.obey, signals)
            log.info("Worker ready for %s, with providers: %s.", home.root, ", ".join([*agents, "shell"]))
            runners: dict[str, Runner] = {}
            async with leasing.covering(store, owner, lease_seconds, runners), anyio.create_task_group() as runs:
                dispatch = Dispatch(store, home, survey, owner, runs, runners)
                chores: list[Duty] = [
                    Charges(store, home),
                    Cleanup(store, home),
                    Housekeeping(store, home, config),
                    Lapses(store, lease_seconds) if store.is_shared else DailyBackup(store, home, config),
                    Telegram(store, home, supervisor.keep_doing, lease_seconds),
                ]
                await supervisor.run(
                    dispatch, [survey, Recovery(store, home), Timers(store, survey), *chores], drain_seconds
                )
    log.info("Worker stopped.")
    if supervisor.outdated:
        raise supervisor.outdated


async def _become_the_worker(home: Home, stack: AsyncExitStack) -> None:
    with anyio.move_on_after(_LOCK_PATIENCE_SECONDS):
        return await stack.enter_async_context(locks.hold_when_free(home.worker_lock))
    raise Refusal(Code.WORKER_ALREADY_RUNNING)


async def _join_the_others(store: Store, home: Home, owner: str, lease_seconds: int) -> None:
    """Two installations under one name would each take the other's runs for dead ones of its own."""
    for worker in await store.read(lambda tx: workers.live(tx, store.now())):
        # A worker that crashed here has left its lock file.
        if worker.name == home.machine and not home.owner_lock(worker.id).exists():
            hint = (
                f"A worker still has a lease as {home.machine}. If that is this machine's last one, wait for its lease"
                f" to run out. If {home.machine_file} was copied from another machine, remove it."
            )
            raise Refusal(Code.WORKER_ALREADY_RUNNING, hint)
    await store.write(leases.take, owner, lease_seconds)
