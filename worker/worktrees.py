"""A task's git worktree, under `SOLAR_HOME`, and its branches: `solar/ID`, then `solar/ID-2` and so on.

The run could write anything in the worktree, its `.git` file included, so git is always told where the repository is.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import anyio

from shared import files, locks, text
from shared.git import PLAIN_DIFF, Git, Snapshot
from shared.home import Home
from shared.tasks.endings import Changes
from shared.tasks.model import Task
from worker.failure import Failure

_SUMMARY_FILES = 20
_IGNORED = ("--others", "--ignored", "--exclude-standard", "--directory", "--no-empty-directory")


class Worktree:
    def __init__(self, repository: Git, task: Task, home: Home) -> None:
        self.repository = repository
        self.path = home.worktrees / task.id
        self._task = task
        self._git_dir = repository.common_dir / "worktrees" / task.id
        self.branch = branch_name(task.id)
        # Git trips over a worktree that another git is still making.
        self._lock = home.locks / "worktrees"

    @classmethod
    async def of(cls, task: Task, home: Home) -> Self:
        worktree = cls(await Git.around(task.spec.folder), task, home)
        worktree.branch = branch_name(task.id, max(await worktree._numbers(), default=1))
        return worktree

    @property
    def _ref(self) -> str:
        return f"refs/heads/{self.branch}"

    async def open(self, *, afresh: bool, origin: str | None) -> str:
        """Check out the task's latest branch, and return the commit at which it left HEAD's history.

        If it has none, or is to start `afresh`, one is made from the branch `origin` if that exists, or else from HEAD.
        """
        await self._retire()
        if await self.repository.commit_of("refs/heads/solar"):
            raise Failure(
                "worktree_failed", "Git can make no branch solar/ID beside one called solar. Rename that one."
            )
        if afresh:
            await self._drop_merged()
            await self._take_next_name()
        elif await self._is_in_use():
            # A commit to it would change what the user has in front of them.
            origin = self.branch
            await self._take_next_name()
        is_new = await self.repository.commit_of(self._ref) is None
        first = (origin and await self.repository.commit_of(f"refs/heads/{origin}")) or "HEAD"
        start = ("--no-track", "-b", self.branch, str(self.path), first) if is_new else (str(self.path), self.branch)
        async with locks.hold_when_free(self._lock):
            await self.repository.run("worktree", "add", "--force", "--no-checkout", *start)
        git = await self._git()
        await git.run("read-tree", "--reset", "-u", "HEAD")
        tip = await git.text("rev-parse", "HEAD")
        return tip if is_new else await self.repository.find("merge-base", "HEAD", tip) or tip

    async def commit(self, base: str) -> Changes:
        """Put the files on the branch, then let go of the branch so that the user can check it out."""
        git = await self._git()
        tip = await git.commit_of(self._ref) or base
        snapshot = await git.snapshot()
        commit = await git.commit(snapshot.tree, tip, self._task.title)
        await git.run("update-ref", self._ref, commit)
        await git.run("update-ref", "--no-deref", "HEAD", commit)
        await git.run("read-tree", "--reset", commit)
        await anyio.to_thread.run_sync(self._mend_link)
        summary = await git.text(*PLAIN_DIFF, "--stat=100", f"--stat-count={_SUMMARY_FILES}", base, commit)
        if stranded := await self._stranded(git, snapshot):
            summary = f"{summary}\nNot committed, and only in {self.path}:\n{stranded}".removeprefix("\n")
        if ignored := await git.names("ls-files", "-z", *_IGNORED):
            heading = f"Ignored by git, and only in {self.path} until the task runs again or is archived:"
            summary = f"{summary}\n{heading}\n{_indented(ignored)}".removeprefix("\n")
        return Changes(self.branch, str(self.path), base, commit, text.visible(summary) or "No changes.")

    async def remove(self) -> None:
        """Remove the worktree, and each branch that HEAD has all of."""
        await self._retire()
        await self._drop_merged()

    async def _take_next_name(self) -> None:
        self.branch = branch_name(self._task.id, max(await self._numbers(), default=0) + 1)

    async def _is_in_use(self) -> bool:
        """Git refuses to move a branch that is checked out or being rebased, even to where it is."""
        if await self.repository.commit_of(self._ref) is None:
            return False
        return await self.repository.find("branch", "--force", "--no-track", self.branch, self._ref) is None

    async def _drop_merged(self) -> None:
        for number in await self._numbers("--merged=HEAD"):
            # Git refuses one that the user has checked out.
            await self.repository.find("branch", "--delete", branch_name(self._task.id, number))

    async def _numbers(self, *conditions: str) -> list[int]:
        """Of the task's branches."""
        first = f"refs/heads/{branch_name(self._task.id)}"
        listed = await self.repository.text("for-each-ref", "--format=%(refname)", *conditions, f"{first}*")
        found = (re.fullmatch(rf"{first}(?:-([0-9]+))?", ref) for ref in listed.splitlines())
        return [int(match[1] or 1) for match in found if match]

    async def _retire(self) -> None:
        """Remove the folder, if there is one, having first put on some branch whatever it alone holds."""
        if not self.path.exists():
            return
        git = await self._git()
        head = await git.text("rev-parse", "HEAD")
        # With no index, it was never checked out.
        if (self._git_dir / "index").exists():
            snapshot = await git.snapshot()
            if await git.find("symbolic-ref", "--quiet", "HEAD") == self._ref:
                await self.commit(head)  # Its run was cut short.
            else:
                kept = await git.commit(snapshot.tree, head, self._task.title)
                if not await git.text("for-each-ref", "--count=1", "--contains", kept, "refs/heads"):
                    await git.run("update-ref", f"{self._ref}-kept-{kept[:8]}", kept)
            if stranded := await self._stranded(git, snapshot):
                message = f"{self.path} holds what Solar cannot commit. Save that, then remove the folder:\n{stranded}"
                raise Failure("worktree_failed", message)
        async with locks.hold_when_free(self._lock):
            for folder in (self.path, self._git_dir):
                await anyio.to_thread.run_sync(files.remove_tree, folder)

    async def _stranded(self, git: Git, snapshot: Snapshot) -> str:
        """A line for each file that no commit here can carry."""
        entries = [entry.split("\t", 1) for entry in await git.names("ls-tree", "-r", "-t", "-z", snapshot.tree)]
        submodules = [path for facts, path in entries if " commit " in facts]
        folders = [path for facts, path in entries if " tree " in facts]

        def look() -> list[str]:
            nested = [path for path in snapshot.left_out if path.endswith("/")]
            # Where a folder has tracked files, git looks past a `.git` in it.
            histories = [f"{path}/.git" for path in folders if (self.path / path / ".git").exists()]
            return [
                *(f"{path} (needs a git filter)" for path in snapshot.left_out if not path.endswith("/")),
                *(f"{path} (in a submodule)" for path in self._files_under(submodules)),
                *(f"{path} (in a nested repository)" for path in (*self._files_under(nested), *histories)),
            ]

        return _indented(await anyio.to_thread.run_sync(look))

    def _files_under(self, folders: list[str]) -> Iterator[str]:
        """A `.git` counts as one file, and so does a link."""
        for folder in folders:
            for parent, subfolders, names in os.walk(self.path / folder):
                whole = {name for name in subfolders if name == ".git" or Path(parent, name).is_symlink()}
                subfolders[:] = sorted(set(subfolders) - whole)
                yield from (str(Path(parent, name).relative_to(self.path)) for name in sorted({*names, *whole}))

    async def _git(self) -> Git:
        return await Git.at(self.path, self._git_dir, self.repository.common_dir)

    def _mend_link(self) -> None:
        link = self.path / ".git"
        if link.is_dir() and not link.is_symlink():
            files.remove_tree(link)
        files.replace(link, b"gitdir: %s\n" % bytes(self._git_dir))

    def inside(self, path: str) -> str:
        """The worktree's counterpart of a path in the user's checkout."""
        return str(self.path / Path(path).relative_to(self.repository.root))


def _indented(lines: list[str]) -> str:
    return text.storable("\n".join(f" {text.on_one_line(line)}" for line in text.first_of(lines, _SUMMARY_FILES)))


def branch_name(task_id: str, number: int = 1) -> str:
    return f"solar/{task_id}" if number == 1 else f"solar/{task_id}-{number}"
