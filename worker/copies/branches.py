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
        matches = ((pattern.fullmatch(ref), commit) for ref, commit in source.refs.items())
        self._tips = {int(match[1] or 1): commit for match, commit in matches if match}

    @property
    def latest(self) -> str:
        return name(self._task_id, max(self._tips, default=1))

    @property
    def latest_tip(self) -> str | None:
        return self._tips.get(max(self._tips, default=1))

    @property
    def unused(self) -> str:
        return name(self._task_id, max(self._tips, default=0) + 1)

    async def put(self, branch: str, old_tip: str | None, tip: str) -> str:
        """Move the branch, and return its name. If the user has moved it or has it checked out, take the next name."""
        found = next((commit for number, commit in self._tips.items() if name(self._task_id, number) == branch), None)
        if found == tip:
            return branch
        if found in (None, old_tip):
            try:
                await self._git.run("branch", "--force", "--no-track", branch, tip)
            except GitError:
                if found is None:
                    raise
            else:
                return branch
        elif found and await self._git.tree_of(found) == await self._git.tree_of(tip):
            return branch  # A worker put the same work there, and died before it could say so.
        await self._git.run("branch", "--no-track", self.unused, tip)
        return self.unused

    async def keep(self, branch: str, commit: str) -> str:
        """Give a commit a branch beside the task's, and return its name."""
        kept = f"{branch}-kept-{commit[:8]}"
        await self._git.run("update-ref", f"refs/heads/{kept}", commit)
        return kept

    async def drop_merged(self) -> None:
        """Git refuses to delete one that HEAD lacks, or that the user has checked out."""
        for number in list(self._tips):
            if await self._git.find("branch", "--delete", name(self._task_id, number)) is not None:
                del self._tips[number]
