"""Taking the work in one repository of a copy out, into the user's.

The agent controls its repository's settings, hooks and index, so none of them is used. Solar reads the agent's refs as
plain files, and makes a fresh git folder that borrows the agent's objects. With that one, and inside the sandbox, git
commits what was left uncommitted and packs the new commits. So the files are saved even after a crash, a stale lock,
a broken config or a deleted `.git`.
"""

import os
import shutil
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from msgspec import Struct

from shared.base import files, ids, paths
from shared.git import snapshots
from worker.base.scratch import Scratch
from worker.copies import agent_refs, commits, dependencies, file_stamps, packs, source_repository
from worker.copies.commits import Commits
from worker.copies.manifest import Folders, Manifest
from worker.copies.repository import Checkout
from worker.copies.source_repository import SourceRepository


class Extracted(Struct):
    tip: str
    # New commits that the tip lacks: another branch, a stash, or the files of an unfinished rebase.
    others: list[str] = []
    # A line for each change that no commit can carry, that the task's settings keep out, and that git ignores.
    stranded: list[str] = []
    refused: list[str] = []
    ignored: list[str] = []
    was_squashed: bool = False


class Extraction:
    """Paths are relative to this repository, but for those in what it returns, which are relative to the copy."""

    def __init__(
        self, record: Manifest, folders: Folders, scratch: Scratch, checkout: Checkout, source: SourceRepository
    ) -> None:
        self._record = record
        self._folders = folders
        self._scratch = scratch
        self._checkout = checkout
        self._source = source
        self._tree = folders.tree / checkout.path
        self._git = source.git.for_copy(self._tree, scratch.root / f"git-{ids.random_id()}")
        self._excluded = paths.within(record.excluded, checkout.path)
        self._known = {checkout.commit, *source.refs.values()}
        self._result = Extracted(checkout.commit)
        # The commit that has the copy's files as they are.
        self._files = checkout.commit

    async def uncommitted(self) -> list[str]:
        """The paths that differ from the start, and are not ignored."""
        self._make_git_dir([])
        return await snapshots.uncommitted(self._git)

    async def run(self, message: str, submodule_tips: dict[str, str], nested: list[str], stack: ExitStack) -> Extracted:
        """`nested` are the other folders that have a `.git`. The commits need a ref by the time that `stack` closes."""
        message = source_repository.with_trailer(message, self._record.task_id)
        self._make_git_dir(self._agents_objects())
        # The caller has seen to it that every file that was written has a time of its own, so git need read no other.
        os.utime(self._git.git_dir / "index", (time.time() + 1,) * 2)
        found = await self._choose_commits(message)
        self._files = await self._commit_files(found, submodule_tips, message)
        self._result.tip = found.branch or self._files
        if others := (found.new | {self._files}) - self._known - {self._result.tip}:
            independent = await self._git.text("merge-base", "--independent", self._result.tip, *others)
            self._result.others = sorted(others.intersection(independent.split()))
        await self._note_stranded(nested)
        await self._export(stack, has_agents_commits=bool(found.new))
        return self._result

    def replace_git_dir(self) -> None:
        """Call this once the work has a ref. The user may run git in the copy, so the agent's repository must go."""
        self._checkout.commit = self._files
        git_dir, index = self._tree / ".git", self._folders.index(self._checkout)
        if self._result.was_squashed and files.is_folder(git_dir):
            git_dir.rename(self._folders.state / f"agent-{ids.random_id()}.git")
        elif os.path.lexists(git_dir):
            self._scratch.discard(git_dir)
        # Git would otherwise run in any repository that the agent has made inside this one.
        settings = {"diff.ignoreSubmodules": "all"}
        self._source.write_git_dir(git_dir, self._files, None, self._source.object_folders(), settings)
        source_repository.exclude(git_dir, self._excluded)
        for target in (git_dir / "index", index):
            shutil.copyfile(self._git.git_dir / "index", target)

    def _agents_objects(self) -> list[Path]:
        objects = self._tree / ".git/objects"
        if not (objects.is_dir() and files.has_no_link(objects)):
            return []
        # That is where the agent would list other folders to borrow from.
        if os.path.lexists(objects / "info"):
            self._scratch.discard(objects / "info")
        return [objects]

    def _make_git_dir(self, more_objects: list[Path]) -> None:
        git_dir, objects = self._git.git_dir, [*self._source.object_folders(), *more_objects]
        self._source.write_git_dir(git_dir, self._checkout.commit, None, objects)
        source_repository.exclude(git_dir, self._excluded)
        shutil.copy2(self._folders.index(self._checkout), git_dir / "index")
        if self._record.is_sandboxed:
            self._git = self._source.confined(self._git, self._scratch)

    async def _choose_commits(self, message: str) -> Commits:
        """Also moves the fresh git folder to the agent's HEAD."""
        git, record, start = self._git, self._record, self._checkout.commit
        branch = None if self._checkout.path or record.is_taken_out else record.branch
        found = await commits.find(git, agent_refs.read(self._tree / ".git"), branch, start, self._known)
        may_be_unfit = record.has_exclusions or git.cleaners
        if may_be_unfit and await commits.hold_what_is_unfit(git, found, start, self._is_excluded):
            found = await commits.squashed(git, found, start, self._is_excluded, message)
            self._result.was_squashed = True
        if found.head != start:
            (git.git_dir / "HEAD").write_text(f"{found.head}\n")
            await git.run("read-tree", "--reset", found.head)
            if git.is_on("core.sparsecheckout"):
                # A new file outside the patterns is absent, and would be taken for deleted.
                await git.run("sparse-checkout", "reapply")
        return found

    async def _commit_files(self, found: Commits, submodule_tips: dict[str, str], message: str) -> str:
        """Commit the files as they are on top of HEAD. With no change, return HEAD."""
        git = self._git
        options = ("--porcelain", "-z", "--no-renames", "--ignored=matching", "-uall", "--ignore-submodules=all")
        status = await git.names("status", *options)
        for path in (entry[3:] for entry in status if entry.startswith("!!")):
            if not (dependencies.is_cache(path) or paths.is_under(path.rstrip("/"), self._excluded)):
                self._result.ignored.append(self._in_copy(path))
        given = [paths.relative(submodule.path, self._checkout.path) for submodule in self._checkout.submodules]
        submodules = {path for path in (*given, *self._checkout.empty) if (self._tree / path).is_dir()}
        changed = {entry[3:]: entry[:2] for entry in status if not entry.startswith("!!")}
        has_lost_a_submodule = not submodules.issuperset(given)
        if not (changed or has_lost_a_submodule or found.merging or submodule_tips):
            return found.head

        for path, commit in submodule_tips.items():
            await git.run("update-index", "--add", "--cacheinfo", f"160000,{commit},{path}")

        def is_the_agents(path: str) -> bool:
            return path not in submodules and not self._is_setups(path)

        def is_wanted(path: str) -> bool:
            return is_the_agents(path) and not self._is_excluded(path)

        if set(changed.values()) <= {" M", "??"} and not (given or self._checkout.empty):
            tree, left_out = await snapshots.stage_only(git, list(changed), is_wanted)
        else:
            tree, left_out = await snapshots.stage(git, is_wanted)
        for path in filter(is_the_agents, left_out):
            if exclusion := self._record.exclusion(self._in_copy(path)):
                self._result.refused.append(f"{self._in_copy(path)} ({exclusion})")
            elif not path.endswith("/"):
                reason = "needs a git filter" if await git.filtered([path]) else "git does not take its name"
                self._result.stranded.append(f"{self._in_copy(path)} ({reason})")
        if not found.merging and tree == await git.tree_of(found.head):
            return found.head
        return await git.commit(tree, [found.head, *found.merging], message)

    async def _note_stranded(self, nested: list[str]) -> None:
        filled = [path for path in self._checkout.empty if _has_files(self._tree / path)]
        nested = [path for path in nested if not paths.is_under(path, [*filled, *self._excluded])]
        ignored = await self._git.ignored(nested)
        self._result.stranded += [
            *(f"{self._in_copy(path)} (in a submodule that is not initialised)" for path in filled),
            *(f"{self._in_copy(path)} (a nested repository)" for path in nested if path not in ignored),
        ]

    async def _export(self, stack: ExitStack, *, has_agents_commits: bool) -> None:
        result, repository = self._result, self._source.git
        if not (tips := [commit for commit in (result.tip, *result.others) if commit not in self._known]):
            return
        await packs.bring(self._git, repository, tips, sorted(self._known), stack)
        if self._source.has_lfs:
            for git_dir in (self._tree / ".git", self._git.git_dir):
                await packs.bring_lfs_content(git_dir, repository)
        if has_agents_commits:
            signed = await packs.signed(repository, result.tip, self._record.task_id)
            self._files = signed if self._files == result.tip else self._files
            result.tip = signed

    def _in_copy(self, path: str) -> str:
        return f"{self._checkout.path}/{path}" if self._checkout.path else path

    def _is_excluded(self, path: str) -> bool:
        return self._record.exclusion(self._in_copy(path)) is not None

    def _is_setups(self, path: str) -> bool:
        output, name = self._record.setup_output, self._in_copy(path)
        return name in output and output[name] == file_stamps.at(self._tree / path)


def _has_files(folder: Path) -> bool:
    with suppress(OSError):
        return not folder.is_symlink() and any(folder.iterdir())
    return False
