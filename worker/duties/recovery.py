"""Closing this machine's runs whose owner died: end what they left running, and record that their end is unknown."""

import logging
from contextlib import suppress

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
from worker.base.failure import catch_failure
from worker.base.scratch import Scratch
from worker.providers import PROVIDERS
from worker.run import environment
from worker.run.workplaces import workplace_for
from worker.spend import call_log
from worker.spend.transcript_reader import TranscriptReader

log = logging.getLogger(__name__)

_LOST_ENDING = Ending(
    Outcome.UNKNOWN,
    RunReport(
        error_code="executor_lost",
        error="The process in charge of this run died, so its outcome is unknown. Its log shows how far it got.",
    ),
)


class Recovery:
    topic = None
    look_seconds = limits.POLL_SECONDS

    def __init__(self, store: Store, home: Home) -> None:
        self._store = store
        self._home = home

    async def run_once(self) -> None:
        under_way = await self._store.read_inline(orphans.possibly_running_here)
        dead_owners = {run.owner for run in under_way if not locks.is_held(self._home.owner_lock(run.owner))}
        if not dead_owners:
            return
        # `solar run` recovers its own child, and the worker may be doing the same.
        async with locks.hold_when_free(self._home.locks / "recovery"):
            # The runs are read again, since an owner may have recorded more just before it died.
            lost = [run for run in await self._store.read(orphans.possibly_running_here) if run.owner in dead_owners]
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
        # An error is raised only now, so that a run that cannot be closed holds up no other.
        if errors:
            raise errors[0]

    async def _close(self, run: Run) -> None:
        """Store the ending that the owner left on disk. Without one, hand the run back or reconstruct an ending."""
        spooled = self._home.run_ending(run.id)
        try:
            ending = msgspec.json.decode(spooled.read_bytes(), type=Ending)
        except (OSError, msgspec.DecodeError):
            ending = _LOST_ENDING
        task = await self._store.read_inline(rows.get, run.task_id)
        handed_back = False
        if ending is _LOST_ENDING:
            handed_back = await self._store.write(orphans.hand_back_if_unstarted, run.id)
        task = task.as_run_by(run.fallback)
        if ending is _LOST_ENDING and not handed_back:
            ending = await self._reconstruct_ending(run, task)
            # The ending is saved on disk, because the transcript is about to be removed and the store's write may fail.
            with suppress(OSError):
                spooled.write_bytes(msgspec.json.encode(ending))
        scratch = Scratch(self._home.run_scratch(run.id))
        failure = await catch_failure(self._save_from_home(run, task, scratch))
        if failure:
            log.warning("Task %s: its transcript could not be saved. %s", run.task_id[:8], failure.message)
        await scratch.remove()
        if ending.calls:
            await list_prices.load()
        if not handed_back:
            await result_upload.send_ahead(self._store, run.id, ending.result)
            await self._store.write(runs.finish, run.claim, ending)
        for leftover in (spooled, self._home.run_input(run.id), self._home.owner_lock(run.owner)):
            leftover.unlink(missing_ok=True)
        result = "had not begun, so it goes back in line" if handed_back else f"is recorded as {ending.outcome}"
        log.info("Task %s: its run had lost its owner, and %s.", run.task_id[:8], result)

    async def _reconstruct_ending(self, run: Run, task: Task) -> Ending:
        """Bring back the run's work and find what it used. An ending is returned even if both steps fail."""
        report = msgspec.structs.replace(_LOST_ENDING.report)

        async def conclude() -> None:
            workplace = workplace_for(task)(task, run.id, self._store, self._home)
            await workplace.conclude(report)

        failure = await catch_failure(conclude())
        if failure:
            report.error = text.storable(f"{report.error}\n{failure.message}")
        calls = None
        try:
            calls = await self._read_calls(run, task)
        except Exception:
            log.exception("Task %s: its transcript could not be read.", run.task_id[:8])
        return Ending(Outcome.UNKNOWN, report, calls=calls)

    async def _read_calls(self, run: Run, task: Task) -> list[ModelCall] | None:
        """Return the model calls that the proxy or else the agent noted, or None if it is unknown which it made."""
        proxied = call_log.read(Scratch(self._home.run_scratch(run.id)).call_log)
        if proxied is not None:
            return proxied
        name = task.known_spec.provider
        conversation_id = run.conversation_id
        transcripts = PROVIDERS[name].transcripts if name in PROVIDERS else None
        if not (conversation_id and transcripts):
            return None
        if task.has_private_home:
            root = transcripts.root(Scratch(self._home.run_scratch(run.id)).home, {})
        else:
            root = transcripts.root(None, self._variables(run, name))
        reader = TranscriptReader(transcripts, root, run.started_at - self._store.skew())
        calls = await anyio.to_thread.run_sync(lambda: reader.read(conversation_id, is_last=True))
        if calls:
            return calls
        # A transcript without calls is believed only if the run recorded no progress either.
        return [] if reader.is_found and run.progress is None else None

    def _variables(self, run: Run, name: ProviderName) -> dict[str, str]:
        return environment.for_provider(name, ConfigFile(self._home.config).current(), self._home, run.id)

    async def _save_from_home(self, run: Run, task: Task, scratch: Scratch) -> None:
        """Save the transcript from the run's private home, before that is removed."""
        name = task.known_spec.provider
        if name not in PROVIDERS:
            return
        provider = PROVIDERS[name]
        if run.conversation_id and provider.transcripts:
            root = provider.transcripts.root(scratch.home, {})
            destination = self._home.run_conversation(run.id)
            await anyio.to_thread.run_sync(provider.transcripts.keep, root, run.conversation_id, destination)


async def run_alone(home: Home) -> None:
    """Run one pass of recovery in a process that is not a worker."""
    async with open_store(home) as store:
        await Recovery(store, home).run_once()
