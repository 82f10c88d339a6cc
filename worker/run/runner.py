"""One run, from its claim to its recorded ending.

The worker's dispatch duty, or `solar run`, makes one `Runner` for each claim. `Runner.run` then goes through these
steps:

1. Check that the task's folders, the sandbox, the seal and any trust are still as they were at the claim.
2. Reserve money on the remote ledger if there is one, and run the `pre_start` hooks.
3. Give the agent its turns (`turns.py`), each in a workplace from which its work is brought back and then checked.
4. Run the `post_complete` or `on_error` hooks.

A step reports a problem by raising or returning a `Failure`, and `run` returns that failure, or None. The caller then
passes the result to `record`, which stores the run's ending. A `CannotStartYet` means that the run never began, so
the worker passes it to `hand_back` instead, which returns the task to the queue.

Background tasks watch the run meanwhile: for its timeout, a cancel or a reply, its budget, and its use of the disk.
Each of them stops the run by pulling the same `StopSwitch`, which keeps the first reason. Pulling it does not cancel
the runner. It interrupts only the blocks that are marked with `interrupting()`, so the runner still ends the run's
processes, brings its work back and records its ending.

An ending must not be lost. If the store will not take it, the runner writes it to a file and keeps trying. If this
process exits first, the recovery duty of the next worker stores the ending from that file.
"""

import logging
import sys
import time
from contextlib import closing, suppress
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
from shared.records.workers import RunSite
from shared.spend.pricing import list_prices
from shared.store import Store
from shared.tasks.endings import Ending, Outcome
from shared.tasks.model import Parking, Task
from shared.tasks.runs import result_upload, runs
from shared.tasks.runs.runs import Claim
from worker.base.failure import CannotStartYet, Failure, NothingToDo, catch_failure
from worker.base.output import ERROR_CHARS, Output
from worker.base.stop_switch import StopSwitch
from worker.copies.copy import Confinement
from worker.logins.access import ModelAccess
from worker.run import environment, model_access, recheck
from worker.run.hooks import Hooks
from worker.run.turns import CANCELLED, Turns
from worker.run.workplaces import workplace_for

if TYPE_CHECKING:
    from worker.spend.remote_hold import RemoteHold

log = logging.getLogger(__name__)

# Most scripts finish sooner than this, and so never need to listen for changes to their task.
_WATCH_AFTER_SECONDS = 0.05
_RETRY_SECONDS = 1
# How long the runner waits for the store to take an ending before it also writes the ending to a file.
_RECORD_PATIENCE_SECONDS = 5
_PRE_START_COOLDOWN = 30 * SECOND

_INTERRUPTED = Failure("worker_stopped", "The worker was stopped mid-run, so the outcome is unknown.", Outcome.UNKNOWN)


class Runner:
    def __init__(
        self,
        store: Store,
        home: Home,
        site: RunSite,
        task: Task,
        claim: Claim,
        *,
        in_foreground: bool = False,
        echo: bool = False,
    ) -> None:
        self._store = store
        self._home = home
        self._site = site
        self._task = task
        # The run goes by this one. Only the stored task may be amended.
        self._assigned = task.as_run_by(claim.fallback)
        self._claim = claim
        self._in_foreground = in_foreground
        self._access: ModelAccess | None = None
        self._output = Output(home.run_log(claim.run_id), echo)
        self._workplace = workplace_for(task)(self._assigned, claim.run_id, store, home)
        self._scratch = self._workplace.scratch
        hook_variables = environment.for_run(claim.run_id, ProviderConfig(), home) if task.spec.resources else {}
        self._hooks = Hooks(task, home, self._scratch, hook_variables, self._output)
        self._stop_switch = StopSwitch()
        self._turns = Turns(task, self._workplace, site, claim, self._output, self._stop_switch)
        self._workplace.secrets.on_exposure = self._stop_switch.pull
        if task.has_private_home:
            self._output.redact = self._workplace.secrets.redact
        self._is_leaving = False
        self._remote_hold: RemoteHold | None = None

    def cancel(self) -> None:
        """Stop the run at the user's request."""
        self._is_leaving = True
        self._stop_switch.pull(CANCELLED)

    def interrupt(self) -> None:
        """Stop the run because the worker is shutting down."""
        self._is_leaving = True
        self._stop_switch.pull(_INTERRUPTED)

    def stop(self, reason: Failure) -> None:
        """Stop the run. Unlike after `cancel` or `interrupt`, `record` then waits for the store as long as it takes."""
        self._stop_switch.pull(reason)

    async def run(self) -> Failure | None:
        """Do the work and clean up after it. The caller must pass the result to `record` or to `hand_back`."""
        log.info("Task %s started: %s", self._task.id[:8], text.terminal_safe(self._task.title))
        with closing(self._output):
            async with background() as watchers:
                watchers.start_soon(self._watch)
                failure = await catch_failure(self._carry_out(watchers))
            failure = await catch_failure(self._after_hooks(failure))
        self._home.run_input(self._claim.run_id).unlink(missing_ok=True)
        return failure

    async def hand_back(self, reason: CannotStartYet) -> None:
        """Return the task to the queue. If the store refuses that, record the reason as the run's failure."""
        log.info("Task %s goes back in line. %s", self._task.id[:8], text.terminal_safe(reason.message))
        try:
            await self._store.write(runs.hand_back, self._claim, reason.message, reason.changes)
        except Refusal:
            await self.record(reason)
        else:
            self._home.run_log(self._claim.run_id).unlink(missing_ok=True)
            if self._remote_hold is not None:
                await self._remote_hold.close(has_begun=False)
            await self._scratch.remove()

    async def record(self, failure: Failure | None) -> None:
        """Store the run's ending, and remove its scratch folder."""
        await self._store_ending(failure)
        if self._remote_hold is not None:
            await self._remote_hold.close(has_begun=True)
        await self._scratch.remove()

    async def _store_ending(self, failure: Failure | None) -> None:
        """Store the ending. If the store will not take it, leave it in a file for recovery, and keep trying."""
        report = self._turns.provider.report
        report.truncated = self._output.truncated
        if failure is not None:
            report.error_code = failure.code
            report.error = text.storable(failure.message[-ERROR_CHARS:])
        outcome = failure.outcome if failure else Outcome.COMPLETED
        ending = Ending(
            outcome=outcome,
            report=report,
            result=self._output.result,
            checkpoint=self._turns.provider.checkpoint,
            calls=self._turns.calls,
        )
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
                    await self._scratch.remove()  # The scratch folder may be what has filled the disk.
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
        hook_error = await self._hooks.after(completed=failure is None or isinstance(failure, NothingToDo))
        return Failure("hook_failed", hook_error) if hook_error else failure

    async def _carry_out(self, watchers: TaskGroup) -> Failure | None:
        confinement = await self._recheck_claim()
        with self._stop_switch.interrupting():
            await self._reserve(watchers)
            hook_error = await self._hooks.before()
            if hook_error:
                raise CannotStartYet(
                    "hook_failed",
                    hook_error,
                    parked_for=Parking.PRE_START,
                    parked_until=self._store.now() + _PRE_START_COOLDOWN,
                )
        if self._stop_switch.reason is not None:
            return self._stop_switch.reason
        if self._task.cap_nanodollars:
            # Loading the prices is slow the first time, so it goes on while the copy is made.
            watchers.start_soon(list_prices.load)
        return await self._turns.run(confinement, self._access)

    async def _reserve(self, watchers: TaskGroup) -> None:
        """Take a hold on the remote ledger, if any. The claim could not, as a transaction makes no network calls."""
        ledger = self._task.spec.ledger
        if ledger and self._task.cap_nanodollars:
            from worker.spend.remote_hold import RemoteHold

            self._remote_hold = RemoteHold(self._store, self._home, self._assigned, self._claim.run_id, ledger)
            await self._remote_hold.reserve()
            watchers.start_soon(self._remote_hold.keep_renewed, self._stop_switch)

    async def _recheck_claim(self) -> Confinement:
        task = self._task
        if sys.platform == "darwin":
            recheck.folder_is_open(task)
        recheck.paths_are_unmoved(task, self._site)
        confinement = await recheck.sandbox_works(task, self._scratch, self._home)
        await recheck.own_sandbox_starts(self._assigned, self._scratch)
        if not self._in_foreground:
            await recheck.trust_stands(task, self._site, self._store)
        if task.has_private_home or self._turns.provider.always_uses_proxy:
            self._access = await model_access.find(self._assigned.spec.provider, self._site.config, self._home)
        if task.sandboxed and self._access is not None:
            not_sealed = recheck.why_not_sealed(task, self._access)
            # `solar run` relies on no consent, so it goes ahead and says so.
            if not_sealed is not None and task.sealed and not self._in_foreground:
                raise CannotStartYet(recheck.SEAL_UNAVAILABLE, f"It cannot be sealed after all. {not_sealed}")
            self._turns.provider.report.not_sealed = not_sealed
        return confinement

    async def _watch(self) -> None:
        """Stop the run at its timeout or when someone asks for that, and store its checkpoints meanwhile."""
        limit = self._task.spec.timeout_seconds
        # This clock stands still while the machine sleeps. The event loop's does not, on macOS.
        deadline = time.monotonic() + limit
        await anyio.sleep(_WATCH_AFTER_SECONDS)
        stored_checkpoint = None
        with self._store.listen(self._task.id) as bell:
            while True:
                seconds_left = deadline - time.monotonic()
                if seconds_left <= 0:
                    break
                # Trouble with the store stops neither the run nor its clock.
                with anyio.move_on_after(min(seconds_left, limits.POLL_SECONDS)), suppress(Refusal):
                    self._turns.stop_if_asked(await self._store.read_inline(runs.claimed_task, self._claim))
                    await self._turns.read_allowance()
                    checkpoint = self._turns.provider.checkpoint
                    if checkpoint is not None and checkpoint != stored_checkpoint:
                        await self._store.write(runs.record_progress, self._claim, checkpoint)
                        stored_checkpoint = checkpoint
                await bell.wait(min(deadline - time.monotonic(), limits.POLL_SECONDS))
        self._stop_switch.pull(Failure("timeout", f"It ran past its limit of {limit} s.", Outcome.TIMEOUT))
