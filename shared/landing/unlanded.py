"""Finding the work that has not landed, for someone who is about to remove Solar."""

from msgspec import Struct

from shared.git.commands import Git, GitError
from shared.landing import records
from shared.landing.records import LandingMethod
from shared.landing.work import read_heads
from shared.store import Store, Tx
from shared.tasks import rows
from shared.tasks.states import Event

_PREFIX = "solar/"
_ID_CHARS = 36


class UnlandedBranch(Struct, frozen=True):
    repository: str
    branch: str
    task_id: str
    title: str


class KeptFolder(Struct, frozen=True):
    """A folder under `SOLAR_HOME` that may hold work which exists nowhere else."""

    path: str
    reason: str


class _TaskBranches(Struct, frozen=True):
    task_id: str
    title: str
    checkout: str
    # The tips that have landed. After a squash, git alone could not tell.
    landed: set[str]


async def branches(store: Store) -> list[UnlandedBranch]:
    """Return the tasks' branches that have commits which none of the user's own branches has."""
    tasks = await store.read(_worktree_tasks)
    by_id = {task.task_id: task for task in tasks}
    found = []
    for checkout in dict.fromkeys(task.checkout for task in tasks):
        for name, tip in (await _unmerged_tips(checkout)).items():
            # A task's other branches have a suffix after its id.
            task = by_id.get(name.removeprefix(_PREFIX)[:_ID_CHARS])
            if task and task.checkout == checkout and tip not in task.landed:
                found.append(UnlandedBranch(checkout, name, task.task_id, task.title))
    return found


def _worktree_tasks(tx: Tx) -> list[_TaskBranches]:
    clauses = """WHERE spec_json LIKE '%"worktree":true%' AND last_event <> ? ORDER BY created_at"""
    tasks = []
    for task in rows.TASKS.all(tx, clauses, Event.DISCARDED):
        landings = records.done_for(tx, task.id)
        landed = {landing.tip for landing in landings if landing.change.method is not LandingMethod.PULL_REQUEST}
        tasks.append(_TaskBranches(task.id, task.title, task.known_spec.checkout, landed))
    return tasks


async def _unmerged_tips(checkout: str) -> dict[str, str]:
    """Return the tip of each unmerged branch of Solar's, by name. A repository that is gone has none."""
    git = Git.at(checkout)
    try:
        heads, _ = await read_heads(git)
        listed = await git.text("rev-list", f"--branches={_PREFIX}*", "--not", f"--exclude={_PREFIX}*", "--branches")
    except GitError:
        return {}
    unmerged = set(listed.split())
    return {name: tip for name, tip in heads.items() if tip in unmerged}
