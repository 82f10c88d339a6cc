"""Removing every task's copy for `solar uninstall`, which has made sure that nothing is running.

The work in a copy is first put on a branch, as it is when a task is archived. A copy stays if that cannot be done.
"""

from pathlib import Path

from shared.base import ids
from shared.git.commands import Git, GitError
from shared.installation.home import Home
from shared.landing.unlanded import KeptFolder
from shared.store import Store, open_store
from shared.tasks import rows
from shared.tasks.model import Task
from shared.tasks.states import Event
from worker.base.failure import Failure, catch_failure
from worker.base.scratch import Scratch
from worker.copies import wording
from worker.copies.secret_guard import SecretGuard
from worker.copies.worktree import Worktree
from worker.duties.cleanup import Cleanup
from worker.duties.recovery import Recovery


async def remove_all(home: Home) -> list[KeptFolder]:
    """Remove the copies, and return those that had to stay."""
    kept = []
    async with open_store(home) as store:
        # The copy of a run that crashed holds work that has not been brought back yet.
        await Recovery(store, home).run_once()
        await Cleanup(store, home).run_once()
        for task_id in sorted({path.stem for path in home.worktrees.glob("[!.]*")}):
            failure = await catch_failure(_remove(store, home, task_id))
            if failure:
                kept.append(KeptFolder(str(home.worktrees / task_id), failure.message))
    return kept


async def _remove(store: Store, home: Home, task_id: str) -> None:
    task = await store.read(rows.TASKS.first, "WHERE id = ?", task_id)
    scratch = Scratch(home.run_scratch(ids.random_id()))
    try:
        if not (home.worktrees / task_id).exists():
            # The user has removed the copy by hand, which leaves only Solar's notes about it.
            scratch.discard(home.worktrees / f"{task_id}.state")
        elif task is None:
            raise Failure("worktree_failed", "The store has no task for it, so its work cannot be put on a branch.")
        else:
            await _retire(task, Worktree(task, home, scratch, SecretGuard.for_task(task)))
    finally:
        await scratch.remove()


async def _retire(task: Task, worktree: Worktree) -> None:
    is_discarded = task.last_event is Event.DISCARDED
    manifest = worktree.read_manifest()
    if manifest and not is_discarded:
        if manifest.is_withheld:
            raise Failure("worktree_failed", "Its run let a secret out, so its work was kept off every branch.")
        if manifest.left_behind:
            raise Failure("worktree_failed", wording.section("This is on no branch:", manifest.left_behind))
    checkout = Path(task.spec.checkout)
    try:
        git = await Git.discover(checkout)
    except GitError:
        raise Failure("worktree_failed", f"Its repository, {checkout}, is gone or cannot be read.") from None
    await worktree.retire(git, is_discarded=is_discarded)
