"""One run, from its claim to its recorded ending."""

import logging
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import anyio
import msgspec

from shared import limits, processes, text
from shared.config import Config
from shared.errors import Code, Refusal
from shared.home import Home
from shared.processes import Tree
from shared.store import Store
from shared.tasks import runs
from shared.tasks.model import Task
from shared.tasks.runs import Claim, Ending, Outcome
from worker import child, environment
from worker.child import Child, Command
from worker.output import ERROR_CHARS, Output
from worker.providers import PROVIDERS, Failure

log = logging.getLogger(__name__)

# Most scripts are over sooner than this, and never need a doorbell of their own.
_WATCH_AFTER_SECONDS = 0.05
_RETRY_SECONDS = 1
# How long an ending waits for the store before it is also written beside it.
_RECORD_PATIENCE_SECONDS = 5

_CANCELLED = Failure("cancelled", "It was cancelled.", Outcome.CANCELLED)
_INTERRUPTED = Failure("worker_stopped", "The worker was stopped mid-run, so the outcome is unknown.", Outcome.UNKNOWN)


class Runner:
    def __init__(self, store: Store, home: Home, config: Config, task: Task, claim: Claim, echo: bool = False) -> None:
        self._store = store
        self._home = home
        self._config = config
        self._task = task
        self._spec = task.spec
        self._claim = claim
        self._output = Output(home.run_log(claim.run_id), echo)
        self._provider = PROVIDERS[self._spec.provider](task, self._output)
        self._until_stopped = anyio.CancelScope()
        self._stopped_by: Failure | None = None
        self._worker_is_leaving = False

    def cancel(self) -> None:
        self._worker_is_leaving = True
        self._stop(_CANCELLED)

    def interrupt(self) -> None:
        self._worker_is_leaving = True
        self._stop(_INTERRUPTED)

    async def run(self) -> None:
        log.info("Task %s started: %s", self._task.id[:8], text.inert(self._task.title))
        with closing(self._output):
            try:
                failure = await self._execute()
            except Exception:
                log.exception("Task %s: the worker failed.", self._task.id[:8])
                failure = Failure("executor_failed", "The worker failed; its log has details.", Outcome.UNKNOWN)
            finally:
                self._home.run_input(self._claim.run_id).unlink(missing_ok=True)
        report = self._provider.report
        report.truncated = self._output.truncated
        if failure is not None:
            report.error_code, report.error = failure.code, text.storable(failure.message[-ERROR_CHARS:])
        outcome = failure.outcome if failure else Outcome.COMPLETED
        await self._record(Ending(outcome, report, self._output.result, self._provider.checkpoint))
        log.info("Task %s ended: %s", self._task.id[:8], failure.code if failure else outcome)

    def _stop(self, reason: Failure) -> None:
        self._stopped_by = self._stopped_by or reason
        self._until_stopped.cancel()

    async def _execute(self) -> Failure | None:
        released = False
        try:
            async with child.start(self._command()) as process:
                tree = Tree(self._claim.run_id, process.pid, processes.start_time(process.pid))
                self._notice(await self._store.write(runs.attach, self._claim, tree.pid, tree.start_time))
                if self._stopped_by is not None:
                    return self._stopped_by
                released = True
                process.release()
                return await self._follow(process, tree)
        except (Refusal, OSError) as error:
            if released:
                raise
            if isinstance(error, Refusal):
                return Failure(str(error.code), error.hint)
            return Failure("start_failed", f"It could not be started: {error}")

    def _command(self) -> Command:
        name = self._spec.provider
        if (program := self._config.command(name)) is None:
            hint = f"{name} is not on the worker's PATH. Install it, or set providers.{name}.command in config.toml."
            raise Refusal(Code.PROVIDER_UNAVAILABLE, hint)
        folder = Path(self._spec.folder)
        if not folder.is_dir() or folder.resolve() != folder:
            raise Refusal(Code.FOLDER_INVALID, f"{folder} is gone, or has become a link to somewhere else.")
        settings = self._config.provider(name)
        input_file = self._home.run_input(self._claim.run_id)
        input_file.write_bytes(self._provider.input().encode())
        arguments, stdin = self._provider.invocation(settings.args, input_file)
        variables = environment.for_run(self._claim.run_id, settings, self._home)
        return Command([*program, *arguments], stdin, self._spec.folder, variables)

    async def _follow(self, process: Child, tree: Tree) -> Failure | None:
        async with anyio.create_task_group() as pumps:
            pumps.start_soon(process.stdout.pump, partial(self._consume, self._provider.on_stdout))
            pumps.start_soon(process.stderr.pump, partial(self._consume, self._provider.on_stderr))
            with self._until_stopped:
                async with anyio.create_task_group() as watchers:
                    watchers.start_soon(self._watch)
                    await process.wait()
                    watchers.cancel_scope.cancel()
            # From here on, a stop comes too late to be the reason for anything.
            stopped_by = self._stopped_by if process.is_running else None
            if stopped_by is not None:
                await tree.end()
            process.kill_group()
            exit_code = await process.wait()
            process.stdout.finish()
            process.stderr.finish()
        failure = self._provider.conclude(exit_code)
        await self._echo()
        return stopped_by or failure

    async def _consume(self, parse: Callable[[bytes], None], data: bytes) -> None:
        parse(data)
        await self._echo()

    async def _echo(self) -> None:
        try:
            await self._output.echo()
        except OSError:
            self.cancel()  # Its reader has left, which ends any other command in a pipeline too.

    async def _watch(self) -> None:
        # This clock stands still while the machine sleeps. The event loop's does not, on macOS.
        deadline = time.monotonic() + self._spec.timeout_seconds
        await anyio.sleep(_WATCH_AFTER_SECONDS)
        noted = self._provider.checkpoint
        with self._store.listen(self._task.id) as bell:
            while (left := deadline - time.monotonic()) > 0:
                # Trouble with the store stops neither the run nor its clock.
                with anyio.move_on_after(min(left, limits.LOOK_SECONDS)), suppress(Refusal):
                    self._notice(await self._store.glance(runs.claimed_task, self._claim))
                    if noted != (checkpoint := self._provider.checkpoint) and checkpoint is not None:
                        await self._store.write(runs.note_progress, self._claim, checkpoint)
                        noted = checkpoint
                await bell.wait(min(deadline - time.monotonic(), limits.LOOK_SECONDS))
        self._stop(
            Failure("timeout", f"It ran past its limit of {self._spec.timeout_seconds} seconds.", Outcome.TIMEOUT)
        )

    def _notice(self, task: Task) -> None:
        if task.cancel_requested_at is not None:
            self._stop(_CANCELLED)

    async def _record(self, ending: Ending) -> None:
        """Store the ending. If the store will not take it, leave it for recovery and keep trying while we live."""
        spool = self._home.run_ending(self._claim.run_id)
        spooled = False
        while True:
            try:
                with anyio.fail_after(_RECORD_PATIENCE_SECONDS):
                    await self._store.write(runs.finish, self._claim, ending)
            except (Refusal, TimeoutError) as error:
                if not spooled:
                    log.warning("Task %s: its ending is not stored yet. %s", self._task.id[:8], error)
                    with suppress(OSError):
                        spool.write_bytes(msgspec.json.encode(ending))
                        spooled = True
                is_outdated = isinstance(error, Refusal) and error.code is Code.RESTART_REQUIRED
                if self._worker_is_leaving or is_outdated:
                    return
                await anyio.sleep(_RETRY_SECONDS)
            else:
                if spooled:
                    spool.unlink(missing_ok=True)
                return
