"""Closing this machine's runs whose owner died: end what they left running, and record that their end is unknown."""

import logging
from contextlib import AsyncExitStack, suppress

import anyio
import msgspec

from shared.base import limits, text
from shared.installation.config import ConfigFile
from shared.installation.home import Home
from shared.installation.providers import ProviderName
from shared.processes import locks
from shared.processes.process_tree import ProcessTree
from shared.spend.pricing import list_prices
from shared.store import Store, open_store
from shared.tasks import rows
from shared.tasks.endings import Ending, ModelCall, Outcome, RunReport
from shared.tasks.model import Task
from shared.tasks.runs import orphans, result_upload, runs
from shared.tasks.runs.runs import Run
from worker.base.failure import caught
from worker.base.scratch import Scratch
from worker.logins.loans import Loan
from worker.providers import PROVIDERS
from worker.run import environment
from worker.run.workplaces import workplace_for
from worker.spend.tail import TranscriptReader

log = logging.getLogger(__name__)

_LOST = Ending(
    Outcome.UNKNOWN,
    RunReport(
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
        under_way = await self._store.read_inline(orphans.to_look_after)
        if not (dead := {run.owner for run in under_way if not locks.is_held(self._home.owner_lock(run.owner))}):
            return
        # `solar run` recovers its own child, and the worker may be doing the same.
        async with locks.hold_when_free(self._home.locks / "recovery"):
            # Read again, since an owner may have recorded more before it went.
            lost = [run for run in await self._store.read(orphans.to_look_after) if run.owner in dead]
            errors: list[Exception] = []

            async def recover(run: Run) -> None:
                try:
                    await ProcessTree(run.id, run.pid, run.process_start_time).end()
                    await self._close(run)
                except Exception as error:
                    errors.append(error)

            async with anyio.create_task_group() as tasks:
                for run in lost:
                    tasks.start_soon(recover, run)
        # Only now, so that a run which cannot be closed holds up no other.
        if errors:
            raise errors[0]

    async def _close(self, run: Run) -> None:
        spooled = self._home.run_ending(run.id)
        try:
            ending = msgspec.json.decode(spooled.read_bytes(), type=Ending)
        except (OSError, msgspec.DecodeError):
            ending = _LOST
        task = await self._store.read_inline(rows.get, run.task_id)
        handed_back = ending is _LOST and await self._store.write(orphans.hand_back_if_unstarted, run.id)
        if ending is _LOST and not handed_back:
            ending = await self._piece_together(run, task)
            # The transcript is about to go, and the store may not take the ending at the first try.
            with suppress(OSError):
                spooled.write_bytes(msgspec.json.encode(ending))
        scratch = Scratch(self._home.run_scratch(run.id))
        if failure := await caught(self._save_from_home(run, task, scratch)):
            log.warning("Task %s: its transcript or login could not be saved. %s", run.task_id[:8], failure.message)
        await scratch.remove()
        if ending.calls:
            await list_prices.load()
        if not handed_back:
            await result_upload.send_ahead(self._store, run.id, ending.result)
            await self._store.write(runs.finish, run.claim, ending)
        for leftover in (spooled, self._home.run_input(run.id), self._home.owner_lock(run.owner)):
            leftover.unlink(missing_ok=True)
        fate = "had not begun, so it goes back in line" if handed_back else f"is recorded as {ending.outcome}"
        log.info("Task %s: its run had lost its owner, and %s.", run.task_id[:8], fate)

    async def _piece_together(self, run: Run, task: Task) -> Ending:
        """Bring back the run's work, and find what it used. It gets its ending even if neither can be done."""
        report = msgspec.structs.replace(_LOST.report)

        async def conclude() -> None:
            await workplace_for(task)(task, run.id, self._store, self._home).conclude(report)

        if failure := await caught(conclude()):
            report.error = text.storable(f"{report.error}\n{failure.message}")
        calls = None
        try:
            calls = await self._calls(run, task)
        except Exception:
            log.exception("Task %s: its transcript could not be read.", run.task_id[:8])
        return Ending(Outcome.UNKNOWN, report, calls=calls)

    async def _calls(self, run: Run, task: Task) -> list[ModelCall] | None:
        """What the agent's transcripts say that it used, if they are to be found."""
        name, conversation_id = task.known_spec.provider, run.conversation_id
        if not (conversation_id and name in PROVIDERS and (transcripts := PROVIDERS[name].transcripts)):
            return None
        private_home = Scratch(self._home.run_scratch(run.id)).home if task.has_private_home else None
        tail = TranscriptReader(
            transcripts,
            transcripts.root(private_home, {} if private_home else self._variables(run, name)),
            run.started_at - self._store.skew(),
        )
        calls = await anyio.to_thread.run_sync(lambda: tail.read(conversation_id, is_last=True))
        return calls if calls or (tail.is_found and run.progress is None) else None

    def _variables(self, run: Run, name: ProviderName) -> dict[str, str]:
        return environment.for_run(run.id, ConfigFile(self._home.config).current().provider(name), self._home)

    async def _save_from_home(self, run: Run, task: Task, scratch: Scratch) -> None:
        name = task.known_spec.provider
        if run.conversation_id and name in PROVIDERS and (transcripts := PROVIDERS[name].transcripts):
            root, keeping = transcripts.root(scratch.home, {}), self._home.run_conversation(run.id)
            await anyio.to_thread.run_sync(transcripts.keep, root, run.conversation_id, keeping)
        if name in PROVIDERS and scratch.lent_login.exists():
            variables = self._variables(run, name)
            # Its CLI may have refreshed the login just before the crash, and ending a loan gives that back.
            async with AsyncExitStack() as stack:
                with suppress(OSError):
                    if login := PROVIDERS[name].login:
                        await Loan.open(login, variables, scratch, self._home.login_lock(name), stack)


async def run_alone(home: Home) -> None:
    async with open_store(home) as store:
        await Recovery(store, home).run_once()
