"""A run's conversation with its agent: the earlier one that it goes on with, and keeping its own for later runs."""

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

_INTERRUPTED = "A usage limit interrupted you. Go on from where you were, and repeat nothing that is done. The task:"


class Conversation:
    def __init__(self, provider: Provider, run_id: str, home: Home) -> None:
        self._provider = provider
        self._run_id = run_id
        self._home = home
        self.root: Path | None = None
        # Of the earlier conversation.
        self.id: str | None = None
        self.transcript: Path | None = None

    async def open(
        self, store: Store, private_home: Path | None, variables: dict[str, str], context: list[str]
    ) -> None:
        task, transcripts = self._provider.task, self._provider.transcripts
        if transcripts is not None:
            self.root = transcripts.root(private_home, variables)
        can_resume = transcripts is not None or private_home is None
        earlier = await store.read(_interrupted, task) if task.deferrals and can_resume else None
        # In the user's own home the transcript is shared: with the user, and with other follow-ups of the same run.
        forks = earlier is None and private_home is None
        if earlier is not None:
            context.append(_INTERRUPTED)
        elif task.spec.continues is not None:
            earlier = await store.read(runs.continued, task.spec.continues) if can_resume else None
            if earlier is None or not earlier.conversation_id:
                raise Failure("conversation_unavailable", "The earlier task left no conversation that can be resumed.")
        if earlier is not None:
            await anyio.to_thread.run_sync(self._resume, earlier, forks)

    async def keep(self) -> None:
        """Call this once the run's processes are gone."""
        conversation_id, transcripts = self._provider.conversation_id, self._provider.transcripts
        if transcripts and self.root and conversation_id:
            keeping = self._home.run_conversation(self._run_id)
            await anyio.to_thread.run_sync(transcripts.keep, self.root, conversation_id, keeping)

    def _resume(self, earlier: Run, forks: bool) -> None:
        self.id = earlier.conversation_id or ""
        if not is_plain_id(self.id):
            raise Failure("conversation_unavailable", "The earlier run's conversation has no usable id.")
        transcripts, keeping = self._provider.transcripts, self._home.run_conversation(earlier.id)
        if not (transcripts and self.root):
            return
        copy = transcripts.find(keeping, self.id)
        source = keeping if copy else self.root
        if (found := copy or transcripts.find(source, self.id)) is None:
            raise Failure("conversation_unavailable", "The earlier run's transcript is gone. Start a new task.")
        if not transcripts.must_be_put_back:
            self.transcript = found
        elif forks:
            self.id, self.transcript = fork(found, self.id, self.root / found.parent.relative_to(source))
        else:
            self.transcript = put_back(found, self.root / found.relative_to(source))
        self._provider.resumes(self.transcript)


def _interrupted(tx: Tx, task: Task) -> Run | None:
    this = runs.of_task(tx, task)
    return runs.last_conversation(tx, task.id, first_attempt=this.attempt - task.deferrals) if this else None
