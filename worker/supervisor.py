"""The worker's life: take the lock, run each duty whenever it is due, and drain on the way out.

`serve` starts the worker. It takes the worker lock, so that an installation has only one worker, and an owner lock,
which shows other processes that this worker's runs are still looked after. On a shared database it also takes a lease,
because other machines cannot see a file lock. It then surveys the machine, so that gateways know what can run here.

All further work is done by duties (`worker.duties`). Each duty runs in a loop of its own, which reports what the duty
raises and tries again later, so a failing duty stops neither the others nor the worker. The `Dispatch` duty claims
tasks and starts their runs. The runs have a task group of their own, so they go on after the duties are cancelled.

Three things stop the worker: a signal, an upgrade of Solar's files, and a store that no longer admits this version.
The duties are cancelled first, so nothing more is claimed. The runs under way then get `drain_seconds` to end, and a
second signal cuts that wait short. Runs that are still going are interrupted, and end with an unknown outcome. After an
upgrade, `serve` returns True, and `worker.main` replaces the process with the new version.

Nothing depends on an orderly stop. If the worker is killed, the system frees its locks, and the next worker's
`Recovery` duty closes the runs that were left open.
"""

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
from worker.duties.expired_leases import Lapses
from worker.duties.heartbeat import Heartbeat
from worker.duties.housekeeping import Housekeeping
from worker.duties.landings import Landings
from worker.duties.notices import AppriseNotices, LocalNotices
from worker.duties.recovery import Recovery
from worker.duties.rehearsals import Rehearsals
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

# A gateway holds the lock for an instant to see whether a worker runs, so one failed attempt to take it proves nothing.
_LOCK_PATIENCE_SECONDS = 0.5


class Supervisor:
    """Runs the duties until the worker is told to stop, and then drains the runs."""

    def __init__(self) -> None:
        self._stopping = anyio.Event()
        self._drain_scope = anyio.CancelScope()
        self.was_signalled = False
        # The store's refusal, once it no longer admits this version of Solar.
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
        with self._drain_scope, anyio.move_on_after(drain_seconds):
            await dispatch.drain()
        dispatch.interrupt()

    async def handle_signals(self, signals: AsyncIterator[signal.Signals]) -> None:
        """Stop at the first signal. A signal that arrives while the worker is stopping ends the wait for its runs."""
        async for _ in signals:
            if self._stopping.is_set():
                self._drain_scope.cancel()
            self.was_signalled = True
            self.stop()

    def stop(self) -> None:
        self._stopping.set()

    def stop_as_shut_out(self, refusal: Refusal) -> None:
        """Stop because the store no longer admits this version.

        The runs can no longer be metered or cancelled, so they get only as long as they would at any other stop.
        """
        self.shut_out_by = refusal
        self.stop()


async def serve(
    home: Home, drain_seconds: float, installed: InstalledFiles, now: Callable[[], Instant] = clock.now
) -> bool:
    """Work until there is a reason to stop. Return whether the process should restart as the upgraded version."""
    config = ConfigFile(home.config)
    supervisor = Supervisor()
    home.make()
    async with AsyncExitStack() as stack:
        await _take_worker_lock(home, stack)
        reporter = Reporter(home)
        stack.callback(reporter.withdraw)
        owner = stack.enter_context(locks.ownership(home))
        # Signals are handled until the store is closed, so that a request to stop is not lost to a restart.
        async with background() as tasks, open_store(home, now) as store:
            settings = config.current()
            if store.is_shared:
                await _join_shared_store(store, home, owner, settings.lease_seconds)
            survey = Survey(store, home, config, owner)
            await _run_first_survey(survey)
            tasks.start_soon(supervisor.handle_signals, stack.enter_context(receiving(*stop_signals())))
            loop = DutyLoop(store, reporter, supervisor.stop_as_shut_out)
            run_group = anyio.create_task_group()
            dispatch = Dispatch(store, home, survey, owner, run_group, installed)
            suspensions = stack.enter_context(anyio.open_signal_receiver(*suspend_signals()))
            tasks.start_soon(suspend_with_runs, suspensions, store, dispatch.under_way)
            duties: list[Duty] = [
                survey,
                Heartbeat(store, owner),
                Recovery(store, home),
                Timers(store, survey),
                Charges(store, home),
                Cleanup(store, home),
                Landings(store, home),
                Housekeeping(store, home, config),
                Lapses(store, settings.lease_seconds) if store.is_shared else DailyBackup(store, home, config),
                Telegram(store, home, loop, settings.lease_seconds),
                LocalNotices(store, home, loop, config),
                AppriseNotices(store, home, loop),
                Rehearsals(store, home, installed),
                Upgrade(installed, dispatch, reporter, supervisor.stop),
            ]
            providers = ", ".join([*settings.installed_agents(), SHELL])
            log.info("Worker ready for %s, with Solar %s and providers: %s.", home.root, __version__, providers)
            async with leasing.hold_owner_lease(store, owner, settings.lease_seconds, dispatch.runners), run_group:
                await supervisor.run(loop, dispatch, duties, drain_seconds)
    log.info("Worker stopped.")
    if installed.have_changed():
        return not supervisor.was_signalled
    if supervisor.shut_out_by:
        raise supervisor.shut_out_by
    return False


async def check(home: Home) -> None:
    """Raise a refusal for whatever would keep `serve` from starting. This is safe while another worker runs."""
    ConfigFile(home.config).current()
    # Opening an embedded store migrates it. That is for the new worker to do, and not for this check.
    if home.is_shared:
        async with open_store(home) as store:
            await store.read(workers.latest)


async def _run_first_survey(survey: Survey) -> None:
    """Survey the machine. A refusal stops the start, and any other error is left to the duty's next try."""
    try:
        await survey.site()
    except Refusal:
        raise
    except Exception:
        log.exception("The first survey of this machine failed.")


async def _take_worker_lock(home: Home, stack: AsyncExitStack) -> None:
    with anyio.move_on_after(_LOCK_PATIENCE_SECONDS):
        await stack.enter_async_context(locks.hold_when_free(home.worker_lock))
        return
    raise Refusal(Code.WORKER_ALREADY_RUNNING)


async def _join_shared_store(store: Store, home: Home, owner: str, lease_seconds: int) -> None:
    """Take this worker's lease on a shared database, unless a live worker already has this machine's name.

    Two installations with one name would each take the other's runs for dead runs of its own.
    """
    for worker in await store.read(lambda tx: workers.live(tx, store.now())):
        # A worker that crashed on this machine has left its lock file, and is no reason to refuse.
        if worker.name == home.machine and not home.owner_lock(worker.id).exists():
            hint = (
                f"A worker still has a lease as {home.machine}. If that is this machine's last one, wait for its lease"
                f" to run out. If {home.machine_file} was copied from another machine, remove it."
            )
            raise Refusal(Code.WORKER_ALREADY_RUNNING, hint)
    await store.write(leases.take, owner, lease_seconds)
