"""A task's branches in the user's repository: `solar/ID`, then `solar/ID-2` and so on."""

import re

from shared.git.commands import GitError
from worker.copies.source_repository import SourceRepository


def name(task_id: str, number: int = 1) -> str:
    return f"solar/{task_id}" if number == 1 else f"solar/{task_id}-{number}"


class Branches:
    def __init__(self, source: SourceRepository, task_id: str) -> None:
        self._git = source.git
        self._task_id = task_id
        pattern = re.compile(rf"refs/heads/{name(task_id)}(?:-([0-9]+))?")
        # The commit at the tip of each branch, by the branch's number.
        self._tips: dict[int, str] = {}
        for ref, commit in source.refs.items():
            match = pattern.fullmatch(ref)
            if match:
                self._tips[int(match[1] or 1)] = commit

    @property
    def latest(self) -> str:
        return name(self._task_id, max(self._tips, default=1))

    @property
    def latest_tip(self) -> str | None:
        return self._tips.get(max(self._tips, default=1))

    @property
    def unused(self) -> str:
        return name(self._task_id, max(self._tips, default=0) + 1)

    async def move(self, branch: str, old_tip: str | None, tip: str) -> str:
        """Point the branch at `tip`, and return the name of the branch that now has the work.

        If the user has moved the branch away from `old_tip`, or has it checked out, the next unused name is taken.
        """
        current_tip = self._tip_of(branch)
        if current_tip == tip:
            return branch
        if current_tip in (None, old_tip):
            try:
                await self._git.run("branch", "--force", "--no-track", branch, tip)
            except GitError:
                if current_tip is None:
                    raise
            else:
                return branch
        elif current_tip and await self._git.tree_of(current_tip) == await self._git.tree_of(tip):
            return branch  # An earlier worker put the same work there, and died before it could record that.
        await self._git.run("branch", "--no-track", self.unused, tip)
        return self.unused

    async def add_side_branch(self, branch: str, commit: str) -> str:
        """Keep a commit on a branch beside the task's own, and return that branch's name."""
        kept = f"{branch}-kept-{commit[:8]}"
        await self._git.run("update-ref", f"refs/heads/{kept}", commit)
        return kept

    async def drop_merged(self) -> None:
        """Delete the branches that are merged into HEAD. Git refuses any other, and any that is checked out."""
        for number in list(self._tips):
            if await self._git.find("branch", "--delete", name(self._task_id, number)) is not None:
                del self._tips[number]

    def _tip_of(self, branch: str) -> str | None:
        for number, commit in self._tips.items():
            if name(self._task_id, number) == branch:
                return commit
        return None
