"""Dropping the branches of a landed or discarded task, and keeping for a while any tip that would be lost."""

from shared.git.commands import Git
from shared.landing.leftovers import KEPT_REFS
from shared.landing.records import Landing, LandingMethod
from shared.landing.work import read_heads
from shared.tasks.model import Task
from shared.tasks.states import Event
from worker.copies import branches

_KEEP_THE_COMMITS = (LandingMethod.FAST_FORWARD, LandingMethod.MERGE)


async def drop_branches(git: Git, task: Task, landings: list[Landing]) -> bool:
    """Drop the branches that have landed, or all of a discarded task's. Return whether the task has any kept ref."""
    methods = {landing.tip: landing.change.method for landing in landings}
    heads, _ = await read_heads(git)
    for name, tip in heads.items():
        has_landed = methods.get(tip) not in (None, LandingMethod.PULL_REQUEST)
        if not name.startswith(branches.name(task.id)) or not (has_landed or task.last_event is Event.DISCARDED):
            continue
        if methods.get(tip) not in _KEEP_THE_COMMITS:
            await git.run("update-ref", f"{KEPT_REFS}/{name.removeprefix('solar/')}", tip)
        # Git refuses to delete a branch that the user has checked out.
        await git.find("branch", "--delete", "--force", name)
    return bool(await _kept_refs(git, task.id))


async def expire(git: Git, task_id: str) -> None:
    for ref in await _kept_refs(git, task_id):
        await git.run("update-ref", "-d", ref)


async def _kept_refs(git: Git, task_id: str) -> list[str]:
    return (await git.text("for-each-ref", "--format=%(refname)", f"{KEPT_REFS}/{task_id}*")).split()
