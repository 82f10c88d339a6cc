"""One run, from its claim to its recorded ending."""

import logging
import os
import time
from contextlib import AsyncExitStack, closing, suppress
from typing import TYPE_CHECKING

import anyio
import msgspec
from anyio.abc import TaskGroup

from shared.base import limits, text
from shared.base.clock import SECOND
from shared.base.concurrency import background
from shared.base.errors import Code, Refusal
from shared.installation.config import ProviderConfig
from shared.installation.home import Home
from shared.processes.process_tree import ProcessTree
from shared.records.workers import RunSite
from shared.spend.pricing import list_prices
from shared.store import Store
from shared.tasks import lifecycle
from shared.tasks.endings import Ending, ModelCall, Outcome
from shared.tasks.model import Parking, Task
from shared.tasks.runs import metering, result_upload, runs
from shared.tasks.runs.metering import SpendAllowance
from shared.tasks.runs.runs import Claim
from worker.base.failure import Failure, NotNow, caught
from worker.base.output import ERROR_CHARS, Output
from worker.base.stop_switch import StopSwitch
from worker.copies.copy import Host
from worker.copies.live_files import TooLarge
from worker.providers import PROVIDERS
from worker.run import environment, execution, launch, setup
from worker.run.hooks import Hooks
from worker.run.plan import LaunchPlan
from worker.run.resource_limits import ResourceLimits
from worker.run.workplaces import workplace_for
from worker.sandbox import probe
from worker.spend.meter import Meter, failure_of

if TYPE_CHECKING:
    from worker.spend.remote_hold import RemoteHold

log = logging.getLogger(__name__)

# Most scripts are over sooner than this, and never need a doorbell of their own.
_WATCH_AFTER_SECONDS = 0.05
_RETRY_SECONDS = 1
# How long an ending waits for the store before it is also written beside it.
_RECORD_PATIENCE_SECONDS = 5
_HURRIED_SECONDS = 20
_PRE_START_COOLDOWN = 30 * SECOND

_CANCELLED = Failure("cancelled", "It was stopped on request.", Outcome.CANCELLED)
_INTERRUPTED = Failure("worker_stopped", "The worker was stopped mid-run, so the outcome is unknown.", Outcome.UNKNOWN)


class Runner:
    def __init__(self, store: Store, home: Home, site: RunSite, task: Task, claim: Claim, echo: bool = False) -> None:
        self._store = store
        self._home = home
        self._site = site
        self._task = task
        self._claim = claim
        self._output = Output(home.run_log(claim.run_id), echo)
        self._workplace = workplace_for(task)(task, claim.run_id, store, home)
        self._scratch = self._workplace.scratch
        self._provider = PROVIDERS[task.spec.provider](task, self._output, self._workplace.heading)
        hook_variables = environment.for_run(claim.run_id, ProviderConfig(), home) if task.spec.resources else {}
        self._hooks = Hooks(task, home, self._scratch, hook_variables, self._output)
        self._stop_switch = StopSwitch()
        self._is_leaving = False
        self._calls: list[ModelCall] | None = []
        self._remote: RemoteHold | None = None
        self._bounds: ResourceLimits | None = None

    def cancel(self) -> None:
        self._is_leaving = True
        self._stop_switch.pull(_CANCELLED)

    def interrupt(self) -> None:
        self._is_leaving = True
        self._stop_switch.pull(_INTERRUPTED)

    def stop(self, reason: Failure) -> None:
        """End its processes. Unlike after `interrupt`, its ending then waits for the store however long."""
        self._stop_switch.pull(reason)

    async def run(self) -> Failure | None:
        """Do the work and clean up after it. What is returned must then go to `record` or to `hand_back`."""
        log.info("Task %s started: %s", self._task.id[:8], text.inert(self._task.title))
        with closing(self._output):
            async with background() as watchers:
                watchers.start_soon(self._watch)
                failure = await caught(self._carry_out(watchers))
            failure = await caught(self._after_hooks(failure))
        self._home.run_input(self._claim.run_id).unlink(missing_ok=True)
        return failure

    async def hand_back(self, reason: NotNow) -> None:
        log.info("Task %s goes back in line. %s", self._task.id[:8], text.inert(reason.message))
        try:
            await self._store.write(runs.hand_back, self._claim, reason.message, reason.changes)
        except Refusal:
            await self.record(reason)
        else:
            self._home.run_log(self._claim.run_id).unlink(missing_ok=True)
            if self._remote is not None:
                await self._remote.part(has_begun=False)
            await self._scratch.remove()

    async def record(self, failure: Failure | None) -> None:
        await self._store_ending(failure)
        if self._remote is not None:
            await self._remote.part(has_begun=True)
        await self._scratch.remove()

    async def _store_ending(self, failure: Failure | None) -> None:
        """If the store will not take it, leave it for recovery and keep trying while we live."""
        report = self._provider.report
        report.truncated = self._output.truncated
        if failure is not None:
            report.error_code, report.error = failure.code, text.storable(failure.message[-ERROR_CHARS:])
        outcome = failure.outcome if failure else Outcome.COMPLETED
        ending = Ending(outcome, report, self._output.result, self._provider.checkpoint, self._calls)
        log.info("Task %s ended: %s", self._task.id[:8], failure.code if failure else outcome)
        spool = self._home.run_ending(self._claim.run_id)
        spooled = False
        while True:
            try:
                await result_upload.send_ahead(self._store, self._claim.run_id, ending.result)
                with anyio.fail_after(_RECORD_PATIENCE_SECONDS):
                    await self._store.write(runs.finish, self._claim, ending)
            except (Refusal, TimeoutError) as error:
                if not spooled:
                    log.warning("Task %s: its ending is not stored yet. %s", self._task.id[:8], error)
                    await self._scratch.remove()  # It may be what has filled the disk.
                    with suppress(OSError):
                        spool.write_bytes(msgspec.json.encode(ending))
                        spooled = True
                if self._is_leaving or (isinstance(error, Refusal) and error.code is Code.RESTART_REQUIRED):
                    return
                await anyio.sleep(_RETRY_SECONDS)
            else:
                if spooled:
                    spool.unlink(missing_ok=True)
                return

    async def _after_hooks(self, failure: Failure | None) -> Failure | None:
        complaint = await self._hooks.after(completed=failure is None)
        return Failure("hook_failed", complaint) if complaint else failure

    async def _carry_out(self, watchers: TaskGroup) -> Failure | None:
        host = await self._check_the_ground()
        with self._stop_switch.interrupting():
            await self._reserve(watchers)
            if complaint := await self._hooks.before():
                raise NotNow(
                    "hook_failed",
                    complaint,
                    parked_for=Parking.PRE_START,
                    parked_until=self._store.now() + _PRE_START_COOLDOWN,
                )
        if self._stop_switch.reason is not None:
            return self._stop_switch.reason
        if self._task.cap_nanodollars:
            watchers.start_soon(list_prices.load)  # It is slow the first time, and so goes on while the copy is made.
        if not (self._task.has_private_home or self._task.spec.worktree):
            return await self._run_agent(host)
        self._scratch.make()
        self._bounds = ResourceLimits(self._workplace, self._site.config, self._stop_switch)
        watchers.start_soon(self._bounds.watch)
        failure = await caught(self._run_agent(host))
        return await self._conclude(await caught(self._bounds.finish()) or failure)

    async def _run_agent(self, host: Host) -> Failure | None:
        async with AsyncExitStack() as stack:
            plan = LaunchPlan(self._workplace, self._provider, self._site, host, stack)
            return await self._prepare(plan) or await self._execute(plan)

    async def _prepare(self, plan: LaunchPlan) -> Failure | None:
        with self._stop_switch.interrupting():
            try:
                await self._workplace.prepare(plan.host)
            except TooLarge as error:
                raise self._needs_consent_to_show(error.folders) from None
            await launch.add_surroundings(plan)
            await setup.run(plan, self._output, self._follow)
            await self._workplace.begin()
        return self._stop_switch.reason

    def _needs_consent_to_show(self, folders: list[str]) -> NotNow:
        spec = self._task.spec
        amended = msgspec.structs.replace(spec, uncopied=tuple(sorted({*spec.uncopied, *map(text.storable, folders)})))
        message = (
            f"With no overlays, these are too large to copy without their secrets: {', '.join(amended.uncopied)}. "
            "A queued task asks for consent to show them as they are."
        )
        return NotNow("folder_too_large", message, **lifecycle.amendment(self._task, amended, self._site))

    async def _conclude(self, failure: Failure | None) -> Failure | None:
        """Bring the work back. Once the run has been told to stop, that gets only a little longer."""

        async def hurry(scope: anyio.CancelScope) -> None:
            with self._stop_switch.interrupting():
                await anyio.sleep_forever()
            scope.deadline = anyio.current_time() + _HURRIED_SECONDS

        trouble: Failure | None = Failure("worktree_failed", "Its work is still only in its copy.")
        async with background() as tasks:
            with anyio.CancelScope() as scope:
                tasks.start_soon(hurry, scope)
                answer = self._output.result if failure is None else ""
                trouble = await caught(self._workplace.conclude(self._provider.report, answer))
        if trouble is None or failure is None or isinstance(failure, NotNow):
            return failure or trouble
        return Failure(failure.code, f"{failure.message}\n{trouble.message}", failure.outcome)

    async def _reserve(self, watchers: TaskGroup) -> None:
        """No network call sits inside a transaction, so the claim could not ask a remote ledger."""
        if (ledger := self._task.spec.ledger) and self._task.cap_nanodollars:
            from worker.spend.remote_hold import RemoteHold

            self._remote = RemoteHold(self._store, self._home, self._task, self._claim.run_id, ledger)
            await self._remote.reserve()
            watchers.start_soon(self._remote.keep, self._stop_switch)

    async def _execute(self, plan: LaunchPlan) -> Failure | None:
        run_id = self._claim.run_id
        plan.terms = terms = await self._terms()
        if terms is not None:
            await list_prices.load()
        await launch.add_agent(plan)
        assert plan.conversation is not None
        command, loan, root = plan.command([*plan.program, *plan.arguments]), plan.loan, plan.conversation.root
        if loan is not None:
            with self._stop_switch.interrupting():
                await loan.until_usable()
        meter = Meter(self._store, self._claim, terms, self._provider, root) if terms else None
        try:
            async with background() as tasks:
                if loan is not None:
                    tasks.start_soon(loan.keep_in_step)
                if meter is not None:
                    tasks.start_soon(meter.follow, self._stop_switch)
                failure = await execution.execute(
                    run_id, command, self._provider, self._output, self._stop_switch, self._attach
                )
        finally:
            if meter is not None:
                self._calls = await meter.account(was_stopped=self._stop_switch.reason is not None)
        return failure

    async def _terms(self) -> SpendAllowance | None:
        """What the ledger allows the run. It is stopped here if the owner has said so."""
        terms = (
            await self._store.read_inline(metering.terms, self._claim.run_id) if self._task.cap_nanodollars else None
        )
        if terms is not None and terms.stopped_by_owner:
            self._stop_switch.pull(failure_of(metering.STOPPED))
        return terms

    async def _check_the_ground(self) -> Host:
        """The claim went by stored paths and the last probe. If either has changed, another claim must judge."""
        spec = self._task.spec
        if moved := {path: real for path in (spec.folder, *spec.scopes) if (real := os.path.realpath(path)) != path}:
            message = "; ".join(f"{path} now leads to {real}" for path, real in moved.items())
            changes = lifecycle.amendment(self._task, spec.relocated(moved), self._site)
            raise NotNow("folder_invalid", f"{message}.", **changes)
        problem, has_overlays = await probe.run(self._scratch) if self._task.sandboxed else (None, False)
        if problem is not None:
            raise NotNow("sandbox_unavailable", f"No sandbox works. {problem}")
        return Host(self._scratch, self._task.sandboxed, has_overlays, str(self._home.root))

    def _follow(self, pid: int) -> None:
        if self._bounds is not None:
            self._bounds.follow(pid)

    async def _attach(self, tree: ProcessTree) -> None:
        assert tree.pid is not None
        self._follow(tree.pid)
        self._notice(await self._store.write(runs.attach, self._claim, tree.pid, tree.start_time))

    async def _watch(self) -> None:
        limit = self._task.spec.timeout_seconds
        # This clock stands still while the machine sleeps. The event loop's does not, on macOS.
        deadline = time.monotonic() + limit
        await anyio.sleep(_WATCH_AFTER_SECONDS)
        noted = None
        with self._store.listen(self._task.id) as bell:
            while (left := deadline - time.monotonic()) > 0:
                # Trouble with the store stops neither the run nor its clock.
                with anyio.move_on_after(min(left, limits.LOOK_SECONDS)), suppress(Refusal):
                    self._notice(await self._store.read_inline(runs.claimed_task, self._claim))
                    await self._terms()
                    if noted != (checkpoint := self._provider.checkpoint) and checkpoint is not None:
                        await self._store.write(runs.note_progress, self._claim, checkpoint)
                        noted = checkpoint
                await bell.wait(min(deadline - time.monotonic(), limits.LOOK_SECONDS))
        self._stop_switch.pull(Failure("timeout", f"It ran past its limit of {limit} s.", Outcome.TIMEOUT))

    def _notice(self, task: Task) -> None:
        if task.cancel_requested_at is not None:
            self._stop_switch.pull(_CANCELLED)
