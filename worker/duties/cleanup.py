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
from worker.base.failure import catch_failure
from worker.base.scratch import Scratch
from worker.copies.branches import Branches
from worker.copies.secret_guard import SecretGuard
from worker.copies.source_repository import SourceRepository
from worker.copies.worktree import Worktree

log = logging.getLogger(__name__)

# A sandbox probe or a provider trial has a scratch folder but no run. Either ends long before its folder is this old.
_ABANDONED_SECONDS = 3600


class Cleanup:
    topic = rows.ARCHIVE_TOPIC
    look_seconds = 60

    def __init__(self, store: Store, home: Home) -> None:
        self._store = store
        self._home = home
        self._unremovable_ids: set[str] = set()
        self._sweep_at = 0.0

    async def run_once(self) -> None:
        task_ids = {path.stem for path in self._home.worktrees.glob("*")} - self._unremovable_ids
        archived = await self._store.read(_archived_tasks, task_ids) if task_ids else []
        for task in archived:
            if task.unknown_settings:
                continue  # Only a newer version of Solar knows what else this task left behind.
            failure = await catch_failure(self._remove_copy(task))
            if failure:
                self._unremovable_ids.add(task.id)
                log.warning("Task %s: its worktree is kept. %s", task.id[:8], failure.message)
        if self._sweep_at <= time.monotonic():
            self._sweep_at = time.monotonic() + _ABANDONED_SECONDS
            await self._remove_abandoned_scratch()

    async def _remove_copy(self, task: Task) -> None:
        scratch = Scratch(self._home.run_scratch(ids.random_id()))
        try:
            git = await Git.discover(task.spec.checkout)
            await Worktree(task, self._home, scratch, SecretGuard.for_task(task)).retire(git)
            await Branches(await SourceRepository.read(git), task.id).drop_merged()
        finally:
            await scratch.remove()

    async def _remove_abandoned_scratch(self) -> None:
        folders = list(self._home.runs.glob("*.scratch"))
        if not folders:
            return
        in_use = {run.id for run in await self._store.read(orphans.possibly_running_here)}
        for folder in folders:
            with suppress(OSError):
                if folder.stem not in in_use and time.time() - folder.stat().st_mtime > _ABANDONED_SECONDS:
                    await Scratch(folder).remove()


def _archived_tasks(tx: Tx, task_ids: set[str]) -> list[Task]:
    tasks = (rows.TASKS.first(tx, "WHERE id = ? AND status = 'archived'", task_id) for task_id in task_ids)
    return [task for task in tasks if task]
