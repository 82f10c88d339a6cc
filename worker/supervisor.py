"""The worker's life: take the lock, run each duty whenever it is due, and drain on the way out."""

import logging
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack

import anyio

from shared import __version__
from shared.base import clock
from shared.base.clock import Instant
from shared.base.concurrency import background
from shared.base.errors import Code, Refusal
from shared.installation.config import ConfigFile
from shared.installation.home import Home
from shared.installation.providers import SHELL
from shared.processes import locks
from shared.processes.signals import receiving, stop_signals, suspend_signals
from shared.records import workers
from shared.store import Store, leases, open_store
from worker.duties.backup import DailyBackup
from worker.duties.charges import Charges
from worker.duties.cleanup import Cleanup
from worker.duties.dispatch import Dispatch
from worker.duties.heartbeat import Heartbeat
from worker.duties.housekeeping import Housekeeping
from worker.duties.lapses import Lapses
from worker.duties.recovery import Recovery
from worker.duties.survey import Survey
from worker.duties.telegram import Telegram
from worker.duties.timers import Timers
from worker.duties.upgrade import Upgrade
from worker.lifecycle import leasing
from worker.lifecycle.duty_loop import Duty, DutyLoop
from worker.lifecycle.installed_files import InstalledFiles
from worker.lifecycle.reporter import Reporter
from worker.lifecycle.suspension import suspend_with_runs

log = logging.getLogger(__name__)

# A gateway that asks whether a worker runs holds the lock for an instant, so one refusal proves nothing.
_LOCK_PATIENCE_SECONDS = 0.5


class Supervisor:
    def __init__(self) -> None:
        self._stopping = anyio.Event()
        self._hurry = anyio.CancelScope()
        self.was_signalled = False
        # Why the store no longer admits this version, if it does not.
        self.shut_out_by: Refusal | None = None

    async def run(self, loop: DutyLoop, dispatch: Dispatch, duties: list[Duty], drain_seconds: float) -> None:
        async with background() as tasks:
            for duty in (dispatch, *duties):
                tasks.start_soon(loop.keep_doing, duty)
            await self._stopping.wait()
        if dispatch.under_way:
            log.info(
                "Waiting up to %g s for the runs under way (%d). Signal again to stop them now.",
                drain_seconds,
                len(dispatch.under_way),
            )
        with self._hurry, anyio.move_on_after(drain_seconds):
            await dispatch.drain()
        dispatch.interrupt()

    async def obey(self, signals: AsyncIterator[signal.Signals]) -> None:
        async for _ in signals:
            if self._stopping.is_set():
                self._hurry.cancel()
            self.was_signalled = True
            self.stop()

    def stop(self) -> None:
        self._stopping.set()

    def note_shut_out(self, refusal: Refusal) -> None:
        """Its runs can no longer be metered or cancelled, so they get only as long as at any other stop."""
        self.shut_out_by = refusal
        self.stop()


async def serve(
    home: Home, drain_seconds: float, sources: InstalledFiles, now: Callable[[], Instant] = clock.now
) -> bool:
    """Work until there is a reason to stop. Returns whether an upgrade was the reason."""
    config = ConfigFile(home.config)
    supervisor = Supervisor()
    home.make()
    async with AsyncExitStack() as stack:
        await _become_the_worker(home, stack)
        reporter = Reporter(home)
        stack.callback(reporter.withdraw)
        owner = stack.enter_context(locks.ownership(home))
        # Signals are heard until the store is closed, so that none is lost to a restart.
        async with background() as tasks, open_store(home, now) as store:
            settings = config.current()
            if store.is_shared:
                await _join_the_others(store, home, owner, settings.lease_seconds)
            survey = Survey(store, home, config, owner)
            await _survey_first(survey)
            tasks.start_soon(supervisor.obey, stack.enter_context(receiving(*stop_signals())))
            loop, runs = DutyLoop(store, reporter, supervisor.note_shut_out), anyio.create_task_group()
            dispatch = Dispatch(store, home, survey, owner, runs, sources)
            suspensions = stack.enter_context(anyio.open_signal_receiver(*suspend_signals()))
            tasks.start_soon(suspend_with_runs, suspensions, store, dispatch.under_way)
            duties: list[Duty] = [
                survey,
                Heartbeat(store, owner),
                Recovery(store, home),
                Timers(store, survey),
                Charges(store, home),
                Cleanup(store, home),
                Housekeeping(store, home, config),
                Lapses(store, settings.lease_seconds) if store.is_shared else DailyBackup(store, home, config),
                Telegram(store, home, loop, settings.lease_seconds),
                Upgrade(sources, dispatch, reporter, supervisor.stop),
            ]
            providers = ", ".join([*settings.installed_agents(), SHELL])
            log.info("Worker ready for %s, with Solar %s and providers: %s.", home.root, __version__, providers)
            async with leasing.covering(store, owner, settings.lease_seconds, dispatch.runners), runs:
                await supervisor.run(loop, dispatch, duties, drain_seconds)
    log.info("Worker stopped.")
    if sources.have_changed():
        return not supervisor.was_signalled
    if supervisor.shut_out_by:
        raise supervisor.shut_out_by
    return False


async def check(home: Home) -> None:
    """Refuse what would keep `serve` from starting, while another worker still runs."""
    ConfigFile(home.config).current()
    # An embedded store is migrated by whoever opens it, which is for the worker to do and not for its trial.
    if home.is_shared:
        async with open_store(home) as store:
            await store.read(workers.latest)


async def _survey_first(survey: Survey) -> None:
    """A store that refuses stops the start, with its reason. Any other error is left to the duty's next try."""
    try:
        await survey.site()
    except Refusal:
        raise
    except Exception:
        log.exception("The first survey of this machine failed.")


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
