"""Taking the work in one repository of a copy out, into the user's.

The agent controls its repository's settings, hooks and index, so none of them is used. Solar reads the agent's refs as
plain files, and makes a fresh git folder that borrows the agent's objects. With that one, and inside the sandbox, git
commits what was left uncommitted and packs the new commits. So the files are saved even after a crash, a stale lock,
a broken config or a deleted `.git`.
"""

import os
import shutil
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import anyio
from msgspec import Struct

from shared import files, ids, paths, snapshots
from shared.git import Git
from worker.copies import agent_refs, dependencies, lender, packs
from worker.copies.lender import TRAILER, Lender
from worker.copies.repository import Checkout
from worker.scratch import Scratch


class Terms(Struct, frozen=True):
    """What is the same for every repository of a copy. Paths are relative to the copy's top."""

    task_id: str
    tree: Path
    # The folder beside the tree in which Solar keeps each index, out of the run's reach.
    state: Path
    scratch: Scratch
    is_sandboxed: bool
    message: str
    excluded: list[str]
    # Why a change to this path is not to be committed, if it is not.
    objection: Callable[[str], str | None] | None


class Extracted(Struct):
    tip: str
    # New commits that the tip lacks: another branch, a stash, or the files of an unfinished rebase.
    others: list[str] = []
    # A line for each change that no commit can carry, that the task's terms keep out, and that git ignores.
    stranded: list[str] = []
    refused: list[str] = []
    ignored: list[str] = []
    was_squashed: bool = False


def saved_index(state: Path, checkout: Checkout) -> Path:
    return state / f"index-{ids.digest(os.fsencode(checkout.path).hex())[:16]}"


class Extraction:
    def __init__(self, terms: Terms, checkout: Checkout, source: Lender, branch: str | None) -> None:
        """`branch` is the one that the agent was given."""
        self._terms = terms
        self._checkout = checkout
        self._lender = source
        self._branch = branch
        self._tree = terms.tree / checkout.path
        self._git_dir = terms.scratch.root / f"git-{ids.random_id()}"
        self._git: Git = source.git.for_copy(self._tree, self._git_dir)
        self._known = {checkout.commit, *source.refs.values()}
        self._files = checkout.commit

    async def run(self, submodule_tips: dict[str, str], nested: list[str], stack: ExitStack) -> Extracted:
        """Both arguments have paths relative to this repository: its submodules' new commits, and each other `.git`."""
        start = self._checkout.commit
        refs = agent_refs.read(self._tree / ".git")
        self._make_git_dir(self._agents_objects())
        new = await self._existing({refs.head or start, *refs.merging, *refs.named.values()} - self._known)
        usable = new | self._known
        own = refs.named.get(f"refs/heads/{self._branch}") if self._branch else refs.head
        own = own if own in usable else start
        head = refs.head if refs.head in usable else own
        merging = [commit for commit in refs.merging if commit in usable]

        extracted = Extracted(start)
        if await self._has_unfit_commits(new, head):
            own, head, merging, new = start, start, [], set()
            extracted.was_squashed = True
        if head != start:
            await self._move_to(head)
        self._files = await self._commit_files(head, merging, submodule_tips, extracted)
        extracted.tip = self._files if await self._git.contains(head, own) else own
        candidates = sorted((new | {self._files}) - self._known - {extracted.tip})
        if candidates:
            independent = await self._git.text("merge-base", "--independent", extracted.tip, *candidates)
            extracted.others = sorted(set(independent.split()).intersection(candidates))
        await self._note_stranded(nested, extracted)

        if tips := [commit for commit in (extracted.tip, *extracted.others) if commit not in self._known]:
            await packs.bring(self._git, self._lender.git, tips, sorted(self._known), stack)
            if self._lender.has_lfs:
                for git_dir in (self._tree / ".git", self._git_dir):
                    await packs.bring_lfs_content(git_dir, self._lender.git)
        if new and extracted.tip not in self._known:
            was_at_tip = self._files == extracted.tip
            extracted.tip = await packs.with_trailers(self._lender.git, extracted.tip, self._terms.task_id)
            self._files = extracted.tip if was_at_tip else self._files
        return extracted

    async def untracked(self) -> list[str]:
        self._make_git_dir([])
        options = ("--others", "--exclude-standard", "--directory", "--no-empty-directory")
        return [path.rstrip("/") for path in await self._git.names("ls-files", "-z", *options)]

    def replace_git_dir(self) -> None:
        """Call this once the work has a ref. The user may run git in the copy, so the agent's repository must go."""
        self._checkout.commit = self._files
        git_dir = self._tree / ".git"
        if os.path.lexists(git_dir):
            self._terms.scratch.discard(git_dir)
        # Git would otherwise run in any repository that the agent has made inside this one.
        settings = {"diff.ignoreSubmodules": "all"}
        self._lender.write_git_dir(git_dir, self._files, None, self._lender.object_folders(), settings)
        lender.exclude(git_dir, self._excluded())
        for index in (git_dir / "index", saved_index(self._terms.state, self._checkout)):
            shutil.copy2(self._git_dir / "index", index)

    def _agents_objects(self) -> list[Path]:
        objects = self._tree / ".git/objects"
        if not (objects.is_dir() and files.has_no_link(objects)):
            return []
        # That is where the agent would list other folders to borrow from.
        if os.path.lexists(objects / "info"):
            self._terms.scratch.discard(objects / "info")
        return [objects]

    def _make_git_dir(self, more_objects: list[Path]) -> None:
        objects = [*self._lender.object_folders(), *more_objects]
        self._lender.write_git_dir(self._git_dir, self._checkout.commit, None, objects)
        lender.exclude(self._git_dir, self._excluded())
        shutil.copy2(saved_index(self._terms.state, self._checkout), self._git_dir / "index")
        if self._terms.is_sandboxed:
            self._git = self._lender.confined(self._git, self._terms.scratch)

    def _excluded(self) -> list[str]:
        return paths.within(self._terms.excluded, self._checkout.path)

    def _in_copy(self, path: str) -> str:
        return f"{self._checkout.path}/{path}" if self._checkout.path else path

    def _objection(self, path: str) -> str | None:
        return self._terms.objection(self._in_copy(path)) if self._terms.objection else None

    async def _existing(self, commits: set[str]) -> set[str]:
        if not commits:
            return commits
        listed = await self._git.text("cat-file", "--batch-check", stdin="\n".join(commits).encode() + b"\n")
        return {line.split()[0] for line in listed.splitlines() if line.split()[1] == "commit"}

    async def _has_unfit_commits(self, new: set[str], head: str) -> bool:
        """Whether the agent has itself committed what must stay out: a secret, or a file that needs a filter."""
        start = self._checkout.commit
        touched = set()
        if new and (self._terms.objection or self._git.cleaners):
            listing = ("log", "-z", "--format=", "--name-only", "--no-renames", "-c")
            touched.update(
                await self._git.names(*listing, *new, "--not", start, "--branches", "--remotes", "--tags", "--")
            )
        if await self._git.filtered(sorted(filter(None, touched))):
            return True
        if head != start and self._terms.objection:
            touched.update(await self._git.names("diff-tree", "-r", "-z", "--name-only", "--no-renames", start, head))
        return any(self._objection(path) for path in touched if path)

    async def _move_to(self, head: str) -> None:
        (self._git_dir / "HEAD").write_text(f"{head}\n")
        await self._git.run("read-tree", "--reset", head)
        if self._git.is_on("core.sparsecheckout"):
            # A new file outside the patterns is absent, and would be taken for deleted.
            await self._git.run("sparse-checkout", "reapply")

    async def _commit_files(
        self, head: str, merging: list[str], submodule_tips: dict[str, str], extracted: Extracted
    ) -> str:
        """Commit the files as they are on top of `head`. With no change, return `head`."""
        options = ("--porcelain", "-z", "--no-renames", "--ignored=matching", "--ignore-submodules=all")
        status = await self._git.with_variables(GIT_OPTIONAL_LOCKS="1").names("status", *options)
        excluded = self._excluded()
        ignored = (entry[3:] for entry in status if entry.startswith("!!"))
        extracted.ignored = [
            self._in_copy(path)
            for path in ignored
            if not (dependencies.is_cache(path) or paths.is_under(path.rstrip("/"), excluded))
        ]
        given = [paths.relative(submodule.path, self._checkout.path) for submodule in self._checkout.submodules]
        submodules = {path for path in (*given, *self._checkout.empty) if (self._tree / path).is_dir()}
        has_lost_one = any(not (self._tree / path).is_dir() for path in given)
        if all(entry.startswith("!!") for entry in status) and not (merging or submodule_tips or has_lost_one):
            return head
        for path, commit in submodule_tips.items():
            await self._git.run("update-index", "--add", "--cacheinfo", f"160000,{commit},{path}")
        tree, left_out = await snapshots.stage(
            self._git, lambda path: not (path in submodules or self._objection(path))
        )
        for path in left_out:
            if objection := self._objection(path):
                extracted.refused.append(f"{self._in_copy(path)} ({objection})")
            elif path not in submodules and not path.endswith("/"):
                extracted.stranded.append(f"{self._in_copy(path)} (needs a git filter)")
        if not merging and tree == await self._git.tree_of(head):
            return head
        message = f"{self._terms.message}\n\n{TRAILER}: {self._terms.task_id}"
        return await self._git.commit(tree, [head, *merging], message)

    async def _note_stranded(self, nested: list[str], extracted: Extracted) -> None:
        empty = [path for path in self._checkout.empty if await anyio.to_thread.run_sync(_has_files, self._tree / path)]
        nested = [path for path in nested if not paths.is_under(path, empty)]
        ignored = await self._git.ignored(nested)
        extracted.stranded += [f"{self._in_copy(path)} (in a submodule that is not initialised)" for path in empty]
        extracted.stranded += [f"{self._in_copy(path)} (a nested repository)" for path in nested if path not in ignored]


def _has_files(folder: Path) -> bool:
    with suppress(OSError):
        return not folder.is_symlink() and any(folder.iterdir())
    return False
