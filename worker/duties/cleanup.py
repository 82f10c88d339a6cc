"""Removing the worktrees of archived tasks. What is not merged stays on its branch."""

import logging

from shared.git import GitError
from shared.home import Home
from shared.store import Store, Tx
from shared.tasks import rows
from shared.tasks.model import Task
from worker.failure import Failure
from worker.worktrees import Worktree

log = logging.getLogger(__name__)


class Cleanup:
    topic = rows.ARCHIVE_TOPIC
    look_seconds = 60

    def __init__(self, store: Store, home: Home) -> None:
        self._store = store
        self._home = home
        self._given_up: set[str] = set()

    async def run_once(self) -> None:
        present = {path.name for path in self._home.worktrees.glob("*")} - self._given_up
        for task in await self._store.read(_archived, present) if present else ():
            if task.unknown_settings:
                continue  # A newer version knows what else it left.
            try:
                await (await Worktree.of(task, self._home)).remove()
            except (GitError, Failure, OSError) as error:
                self._given_up.add(task.id)
                log.warning("Task %s: its worktree is kept. %s", task.id[:8], error)


def _archived(tx: Tx, task_ids: set[str]) -> list[Task]:
    return [
        task for task_id in task_ids if (task := rows.TASKS.first(tx, "WHERE id = ? AND status = 'archived'", task_id))
    ]
