"""A run's conversation with its agent: resuming an earlier one, and keeping this one for later runs."""

from pathlib import Path

import anyio

from shared.installation.home import Home
from shared.store import Store, Tx
from shared.tasks.model import Task
from shared.tasks.runs import runs
from shared.tasks.runs.runs import Run
from worker.base.failure import Failure
from worker.providers.base import Provider
from worker.providers.transcripts import fork, is_plain_id, put_back
from worker.run import handover

_INTERRUPTED = "A usage limit interrupted you. Go on from where you were, and repeat nothing that is done. The task:"


class Conversation:
    def __init__(self, provider: Provider, run_id: str, home: Home) -> None:
        self._provider = provider
        self._run_id = run_id
        self._home = home
        # The folder in which the CLI keeps its transcripts.
        self.root: Path | None = None
        # The id and the transcript of the conversation that the run resumes, if it resumes one.
        self.id: str | None = None
        self.transcript: Path | None = None

    async def open(
        self, store: Store, private_home: Path | None, variables: dict[str, str], context: list[str]
    ) -> None:
        """Find the conversation that this run should resume, if any, and put its transcript within the CLI's reach."""
        task = self._provider.task
        transcripts = self._provider.transcripts
        if transcripts is not None:
            self.root = transcripts.root(private_home, variables)
        follows_a_run = task.deferrals or task.spec.replies or task.spec.continues
        if follows_a_run and self._provider.conversation_id is None:
            others_runs = await store.read(_runs_to_take_over, task)
            if others_runs:
                context.append(await handover.account(store, self._home, task, others_runs))
                return
        can_resume = transcripts is not None or private_home is None
        if can_resume and await self._resume_own(store):
            return
        earlier = await store.read(_interrupted_run, task) if task.deferrals and can_resume else None
        # In the user's own home, a transcript is shared with the user and with other follow-ups of the same run.
        # A follow-up therefore works on a fork of it.
        must_fork = earlier is None and private_home is None
        if earlier is not None:
            context.append(_INTERRUPTED)
        elif task.spec.continues is not None:
            earlier = await store.read(runs.continued_run, task.spec.continues) if can_resume else None
            if earlier is None or not earlier.conversation_id:
                raise Failure("conversation_unavailable", "The earlier task left no conversation that can be resumed.")
        if earlier is not None:
            await anyio.to_thread.run_sync(self._resume, earlier.id, earlier.conversation_id or "", must_fork)

    async def keep(self) -> None:
        """Save this run's transcript for later runs. Call this once the run's processes are gone."""
        conversation_id = self._provider.conversation_id
        transcripts = self._provider.transcripts
        if transcripts and self.root and conversation_id:
            saved_in = self._home.run_conversation(self._run_id)
            await anyio.to_thread.run_sync(transcripts.keep, self.root, conversation_id, saved_in)

    async def _resume_own(self, store: Store) -> bool:
        """For a reply or a fix round, resume the task's own conversation, and return whether that could be done.

        If not, the agent is given its whole task again. It still finds its work so far in its folder.
        """
        provider = self._provider
        run_id = self._run_id
        conversation_id = provider.conversation_id
        if conversation_id is None and provider.task.spec.replies:
            earlier = await store.read(runs.last_conversation, provider.task.id)
            if earlier is not None:
                run_id = earlier.id
                conversation_id = earlier.conversation_id
        if conversation_id is None:
            return False
        try:
            await anyio.to_thread.run_sync(self._resume, run_id, conversation_id, False)
        except Failure:
            self.id = None
            return False
        provider.knows_task = True
        return True

    def _resume(self, run_id: str, conversation_id: str, must_fork: bool) -> None:
        self.id = conversation_id
        if not is_plain_id(self.id):
            raise Failure("conversation_unavailable", "The earlier run's conversation has no usable id.")
        transcripts = self._provider.transcripts
        if not (transcripts and self.root):
            return
        # Solar's saved copy of the transcript is preferred to the CLI's own.
        folder = self._home.run_conversation(run_id)
        transcript = transcripts.find(folder, self.id)
        if transcript is None:
            folder = self.root
            transcript = transcripts.find(folder, self.id)
        if transcript is None:
            raise Failure("conversation_unavailable", "The earlier run's transcript is gone. Start a new task.")
        if not transcripts.must_be_put_back:
            self.transcript = transcript
        elif must_fork:
            self.id, self.transcript = fork(transcript, self.id, self.root / transcript.parent.relative_to(folder))
        else:
            self.transcript = put_back(transcript, self.root / transcript.relative_to(folder))


def _interrupted_run(tx: Tx, task: Task) -> Run | None:
    """Return the last run with a conversation among those that a usage limit has interrupted."""
    current = runs.of_task(tx, task)
    if not current:
        return None
    return runs.last_conversation(tx, task.id, first_attempt=current.attempt - task.deferrals)


def _runs_to_take_over(tx: Tx, task: Task) -> list[Run]:
    """If another provider has the conversation that this run would resume, return the runs that led up to this one."""
    continued = runs.conversation_to_continue(tx, task)
    earlier = {run.id: run for run in (continued, *runs.interrupted(tx, task)) if run and run.conversation_id}
    in_order = list(earlier.values())
    if in_order and runs.provider_of(tx, in_order[-1]) != task.spec.provider:
        return in_order
    return []
