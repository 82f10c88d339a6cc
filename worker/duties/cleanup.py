"""Removing the copies of archived tasks, the branches of landed and discarded ones, and what dead runs left.

Work that is neither merged nor discarded stays on its branch.
"""

import logging
import time
from contextlib import suppress

from shared.base import ids
from shared.base.clock import Instant
from shared.git.commands import Git, GitError
from shared.installation.home import Home
from shared.landing import leftovers, records
from shared.landing.leftovers import Leftover, LeftoverStep
from shared.processes import locks
from shared.records.context import RuleContext
from shared.store import Store, Tx, open_store
from shared.tasks import rows
from shared.tasks.model import Task
from shared.tasks.runs import orphans
from shared.tasks.states import Event, Status
from worker.base.failure import catch_failure
from worker.base.scratch import Scratch
from worker.copies import discarded_refs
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
        # With no worker running, a landing starts a process that does the same.
        async with locks.hold_when_free(self._home.locks / "cleanup"):
            for leftover in await self._store.read_inline(leftovers.due, self._store.now()):
                await self._remove_leftover(leftover)
            await self._remove_archived_copies()
        if self._sweep_at <= time.monotonic():
            self._sweep_at = time.monotonic() + _ABANDONED_SECONDS
            await self._remove_abandoned_scratch()

    async def _remove_leftover(self, leftover: Leftover) -> None:
        if leftover.step is LeftoverStep.STOPPING:
            await self._store.write(_discard_once_stopped, leftover.task_id)
            return
        task = await self._store.read_inline(rows.get, leftover.task_id)
        scratch = Scratch(self._home.run_scratch(ids.random_id()))
        try:
            git = await Git.discover(task.known_spec.checkout)
            if leftover.step is LeftoverStep.KEPT_REFS:
                await discarded_refs.expire(git, task.id)
                has_kept_refs = False
            else:
                if task.status is Status.ARCHIVED and not task.unknown_settings:
                    # A copy that cannot be removed now is reported with the other archived tasks' copies.
                    await catch_failure(self._retire(task, git, scratch))
                landings = await self._store.read_inline(records.done_for, task.id)
                has_kept_refs = await discarded_refs.drop_branches(git, task, landings)
        except GitError as error:
            log.warning("Task %s: its branches are kept for now. %s", task.id[:8], error)
            await self._store.write(leftovers.postpone, leftover)
        else:
            await self._store.write(leftovers.advance, leftover, has_kept_refs)
        finally:
            await scratch.remove()

    async def _remove_archived_copies(self) -> None:
        task_ids = {path.stem for path in self._home.worktrees.glob("*")} - self._unremovable_ids
        archived = await self._store.read(_archived_tasks, task_ids) if task_ids else []
        for task in archived:
            if task.unknown_settings:
                continue  # Only a newer version of Solar knows what else this task left behind.
            failure = await catch_failure(self._remove_copy(task))
            if failure:
                self._unremovable_ids.add(task.id)
                log.warning("Task %s: its worktree is kept. %s", task.id[:8], failure.message)

    async def _retire(self, task: Task, git: Git, scratch: Scratch) -> None:
        worktree = Worktree(task, self._home, scratch, SecretGuard.for_task(task))
        await worktree.retire(git, is_discarded=task.last_event is Event.DISCARDED)

    async def _remove_copy(self, task: Task) -> None:
        scratch = Scratch(self._home.run_scratch(ids.random_id()))
        try:
            git = await Git.discover(task.spec.checkout)
            await self._retire(task, git, scratch)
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


def _discard_once_stopped(tx: Tx, task_id: str, now: Instant) -> None:
    leftovers.discard_once_stopped(tx, task_id, RuleContext.by_worker(now))


def _archived_tasks(tx: Tx, task_ids: set[str]) -> list[Task]:
    tasks = (rows.TASKS.first(tx, "WHERE id = ? AND status = 'archived'", task_id) for task_id in task_ids)
    # A task that was landed or discarded a moment ago has its copy removed together with its branches.
    return [task for task in tasks if task and not leftovers.awaits_first_step(tx, task.id)]


async def run_alone(home: Home) -> None:
    """Run one pass in a process that is not a worker."""
    async with open_store(home) as store:
        await Cleanup(store, home).run_once()
