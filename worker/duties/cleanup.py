"""Removing the copies of archived tasks, and what dead runs left. Work that is not merged stays on its branch."""

import logging
import time
from contextlib import suppress

from shared.base import ids
from shared.git.commands import Git
from shared.installation.home import Home
from shared.store import Store, Tx
from shared.tasks import rows
from shared.tasks.model import Task
from shared.tasks.runs import orphans
from worker.base.failure import caught
from worker.base.scratch import Scratch
from worker.copies.branches import Branches
from worker.copies.source_repository import SourceRepository
from worker.copies.worktree import Worktree

log = logging.getLogger(__name__)

# A probe or a trial has a scratch folder and no run, and is over long before this.
_ABANDONED_SECONDS = 3600


class Cleanup:
    topic = rows.ARCHIVE_TOPIC
    look_seconds = 60

    def __init__(self, store: Store, home: Home) -> None:
        self._store = store
        self._home = home
        self._given_up: set[str] = set()
        self._sweep_at = 0.0

    async def run_once(self) -> None:
        present = {path.stem for path in self._home.worktrees.glob("*")} - self._given_up
        for task in await self._store.read(_archived, present) if present else ():
            # A newer version knows what else a task with unknown settings left.
            if not task.unknown_settings and (failure := await caught(self._remove_copy(task))):
                self._given_up.add(task.id)
                log.warning("Task %s: its worktree is kept. %s", task.id[:8], failure.message)
        if self._sweep_at <= time.monotonic():
            self._sweep_at = time.monotonic() + _ABANDONED_SECONDS
            await self._remove_abandoned_scratch()

    async def _remove_copy(self, task: Task) -> None:
        scratch = Scratch(self._home.run_scratch(ids.random_id()))
        try:
            git = await Git.around(task.spec.checkout)
            await Worktree(task, self._home, scratch).retire(git)
            await Branches(await SourceRepository.of(git), task.id).drop_merged()
        finally:
            await scratch.remove()

    async def _remove_abandoned_scratch(self) -> None:
        found = list(self._home.runs.glob("*.scratch"))
        in_use = {run.id for run in await self._store.read(orphans.to_look_after)} if found else set()
        for folder in found:
            with suppress(OSError):
                if folder.stem not in in_use and time.time() - folder.stat().st_mtime > _ABANDONED_SECONDS:
                    await Scratch(folder).remove()


def _archived(tx: Tx, task_ids: set[str]) -> list[Task]:
    return [
        task for task_id in task_ids if (task := rows.TASKS.first(tx, "WHERE id = ? AND status = 'archived'", task_id))
    ]
