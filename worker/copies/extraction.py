"""Extracting the work from one repository of a copy into the user's repository.

The agent controls its repository's settings, hooks and index, so none of them is obeyed. Solar reads the agent's refs
as plain files, and makes a fresh git folder that borrows the agent's objects. With that one, and inside the sandbox,
git commits what was left uncommitted and packs the new commits. So the files are saved even after a crash, a stale
lock, a broken config or a deleted `.git`.
"""

import io
import os
import shutil
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import anyio
from msgspec import Struct

from shared.base import concurrency, files, ids, paths
from shared.git import snapshots
from shared.git.commands import GitError, nul_joined
from worker.base.scratch import Scratch
from worker.copies import agent_refs, commits, dependencies, file_stamps, packs, source_repository
from worker.copies.commits import AgentCommits
from worker.copies.manifest import Manifest, WorktreeFolders
from worker.copies.repository import Checkout
from worker.copies.secret_guard import SecretGuard
from worker.copies.source_repository import SourceRepository


class Extracted(Struct):
    """The outcome of an extraction. Its lists of changes hold lines for the task's summary."""

    tip: str
    # New commits that the tip lacks: another branch, a stash, or the files of an unfinished rebase.
    others: list[str] = []
    # Changes that no commit can carry.
    stranded: list[str] = []
    # Changes that the task's settings keep out of its commits.
    refused: list[str] = []
    # Files that git ignores.
    ignored: list[str] = []
    was_squashed: bool = False


class Extraction:
    """Extracts one repository's work. Paths are relative to that repository, but in `Extracted` to the whole copy."""

    def __init__(
        self,
        manifest: Manifest,
        folders: WorktreeFolders,
        scratch: Scratch,
        checkout: Checkout,
        source: SourceRepository,
        secrets: SecretGuard,
    ) -> None:
        self._secrets = secrets
        self._manifest = manifest
        self._folders = folders
        self._scratch = scratch
        self._checkout = checkout
        self._source = source
        self._tree = folders.tree / checkout.path
        self._git = source.git.for_copy(self._tree, scratch.root / f"git-{ids.random_id()}")
        self._excluded = paths.relative_descendants(manifest.excluded, checkout.path)
        self._known = {checkout.commit, *source.refs.values()}
        self._result = Extracted(checkout.commit)
        # The commit that holds the copy's files as they are now.
        self._files_commit = checkout.commit

    async def uncommitted(self) -> list[str]:
        """Return the paths that differ from the starting commit and that git does not ignore."""
        self._make_git_dir([])
        return await snapshots.uncommitted(self._git)

    async def run(self, message: str, submodule_tips: dict[str, str], nested: list[str], stack: ExitStack) -> Extracted:
        """Commit the remaining files, and send the new commits to the user's repository.

        `nested` lists the folders that have a `.git` but are not submodules that Solar checked out. The caller must
        give the commits a ref before `stack` closes, because git may prune them after that.
        """
        message = source_repository.with_trailer(message, self._manifest.task_id)
        self._make_git_dir(self._agents_objects())
        # Git reads any file that is as new as its index, so the index is dated ahead to spare that work. This is safe,
        # because the caller has made sure that every written file has a time that differs from its entry in the index.
        future = time.time() + 1
        os.utime(self._git.git_dir / "index", (future, future))
        chosen = await self._choose_commits(message)
        self._files_commit = await self._commit_files(chosen, submodule_tips, message)
        self._result.tip = chosen.branch or self._files_commit
        others = (chosen.new | {self._files_commit}) - self._known - {self._result.tip}
        if others:
            independent = await self._git.text("merge-base", "--independent", self._result.tip, *others)
            self._result.others = sorted(others.intersection(independent.split()))
        await self._report_stranded_folders(nested)
        await self._send_commits(stack, has_agents_commits=bool(chosen.new))
        return self._result

    def replace_git_dir(self) -> None:
        """Replace the agent's `.git` with a clean one, because the user may run git in the copy.

        Call this only once the work has a ref.
        """
        self._checkout.commit = self._files_commit
        git_dir = self._tree / ".git"
        index = self._folders.index(self._checkout)
        if self._result.was_squashed and files.is_folder(git_dir):
            git_dir.rename(self._folders.state / f"agent-{ids.random_id()}.git")
        elif os.path.lexists(git_dir):
            self._scratch.discard(git_dir)
        # Git would otherwise run in any repository that the agent has made inside this one.
        settings = {"diff.ignoreSubmodules": "all"}
        self._source.write_git_dir(git_dir, self._files_commit, None, self._source.object_folders(), settings)
        source_repository.exclude(git_dir, self._excluded)
        for target in (git_dir / "index", index):
            shutil.copyfile(self._git.git_dir / "index", target)

    def _agents_objects(self) -> list[Path]:
        """Return the agent's folder of objects in a list, which is empty if the folder is gone or behind a link."""
        objects = self._tree / ".git/objects"
        if not (objects.is_dir() and files.has_no_link(objects)):
            return []
        # In `info`, the agent could list other folders for git to borrow objects from.
        if os.path.lexists(objects / "info"):
            self._scratch.discard(objects / "info")
        return [objects]

    def _make_git_dir(self, more_objects: list[Path]) -> None:
        git_dir = self._git.git_dir
        objects = [*self._source.object_folders(), *more_objects]
        self._source.write_git_dir(git_dir, self._checkout.commit, None, objects)
        source_repository.exclude(git_dir, self._excluded)
        shutil.copy2(self._folders.index(self._checkout), git_dir / "index")
        if self._manifest.is_sandboxed:
            self._git = self._source.confined(self._git, self._scratch)

    async def _choose_commits(self, message: str) -> AgentCommits:
        """Return the agent's commits, squashed if they have forbidden files. Move the fresh git folder to their tip."""
        git = self._git
        manifest = self._manifest
        start = self._checkout.commit
        is_submodule = bool(self._checkout.path)
        branch = None if is_submodule or manifest.is_taken_out else manifest.branch
        refs = agent_refs.read(self._tree / ".git")
        chosen = await commits.find(git, refs, branch, start, self._known)
        forbids_files = manifest.has_exclusions or git.cleaners
        if forbids_files and await commits.has_forbidden_files(git, chosen, start, self._is_excluded):
            chosen = await commits.squash(git, chosen, start, self._is_excluded, message)
            self._result.was_squashed = True
        if chosen.head != start:
            (git.git_dir / "HEAD").write_text(f"{chosen.head}\n")
            await git.run("read-tree", "--reset", chosen.head)
            if git.is_on("core.sparsecheckout"):
                # A new file outside the sparse patterns is absent from the copy, and git would think it was deleted.
                await git.run("sparse-checkout", "reapply")
        return chosen

    async def _commit_files(self, chosen: AgentCommits, submodule_tips: dict[str, str], message: str) -> str:
        """Commit the copy's files on top of HEAD, and return the commit. If nothing has changed, return HEAD."""
        git = self._git
        options = ("--porcelain", "-z", "--no-renames", "--ignored=matching", "-uall", "--ignore-submodules=all")
        changed: dict[str, str] = {}
        ignored = []
        for entry in await git.names("status", *options):
            status, path = entry[:2], entry[3:]
            if status != "!!":
                changed[path] = status
            elif not (dependencies.is_cache(path) or paths.is_under(path.rstrip("/"), self._excluded)):
                ignored.append(path)
        forced = await self._stage_forced_files(ignored) if ignored else set()
        changed |= dict.fromkeys(forced, "??")
        self._result.ignored += [self._in_copy(path) for path in ignored if path not in forced]
        initialised = [paths.relative(submodule.path, self._checkout.path) for submodule in self._checkout.submodules]
        submodules = {path for path in (*initialised, *self._checkout.empty) if (self._tree / path).is_dir()}
        has_lost_a_submodule = not submodules.issuperset(initialised)
        if not (changed or has_lost_a_submodule or chosen.merging or submodule_tips):
            return chosen.head

        for path, commit in submodule_tips.items():
            await git.run("update-index", "--add", "--cacheinfo", f"160000,{commit},{path}")

        def is_agents_work(path: str) -> bool:
            return path not in submodules and not self._is_setup_output(path)

        def is_wanted(path: str) -> bool:
            return is_agents_work(path) and not self._is_excluded(path)

        is_only_modified_or_new = set(changed.values()) <= {" M", "??"}
        if is_only_modified_or_new and not (initialised or self._checkout.empty):
            tree, left_out = await snapshots.stage_only(git, list(changed), is_wanted)
        else:
            tree, left_out = await snapshots.stage(git, is_wanted)
        for path in filter(is_agents_work, left_out):
            await self._report_left_out(path)
        if not chosen.merging and tree == await git.tree_of(chosen.head):
            return chosen.head
        return await git.commit(tree, [chosen.head, *chosen.merging], message)

    async def _stage_forced_files(self, ignored: list[str]) -> set[str]:
        """Stage the ignored files that the agent staged with `git add --force`, and return them.

        Only names are read from the agent's index.
        """
        index = self._tree / ".git/index"
        staged: list[str] = []
        if files.has_no_link(index):
            with suppress(GitError):
                agents = self._git.with_variables(GIT_INDEX_FILE=str(index))
                staged = await agents.names("ls-files", "-z", "--cached", "--ignored", "--exclude-standard")
        places = [path.rstrip("/") for path in ignored]
        forced = [
            path
            for path in staged
            if paths.is_under(path, places) and not self._is_excluded(path) and (self._tree / path).is_file()
        ]
        if forced:
            await self._git.run("update-index", "--add", "-z", "--stdin", stdin=nul_joined(forced))
        return set(forced)

    async def _report_left_out(self, path: str) -> None:
        exclusion = self._manifest.exclusion_reason(self._in_copy(path))
        if exclusion:
            self._result.refused.append(f"{self._in_copy(path)} ({exclusion})")
        elif not path.endswith("/"):
            reason = "needs a git filter" if await self._git.filtered([path]) else "git does not take its name"
            self._result.stranded.append(f"{self._in_copy(path)} ({reason})")

    async def _report_stranded_folders(self, nested: list[str]) -> None:
        """Report the folders that no commit can carry: nested repositories, and uninitialised submodules with files."""
        filled = [path for path in self._checkout.empty if _has_files(self._tree / path)]
        nested = [path for path in nested if not paths.is_under(path, [*filled, *self._excluded])]
        ignored = await self._git.ignored(nested)
        stranded = self._result.stranded
        stranded += [f"{self._in_copy(path)} (in a submodule that is not initialised)" for path in filled]
        stranded += [f"{self._in_copy(path)} (a nested repository)" for path in nested if path not in ignored]

    async def _send_commits(self, stack: ExitStack, *, has_agents_commits: bool) -> None:
        result = self._result
        repository = self._source.git
        tips = [commit for commit in (result.tip, *result.others) if commit not in self._known]
        if not tips:
            return
        await self._refuse_secrets(tips)
        await packs.transfer(self._git, repository, tips, sorted(self._known), stack)
        if self._source.has_lfs:
            for git_dir in (self._tree / ".git", self._git.git_dir):
                await packs.transfer_lfs_content(git_dir, repository)
        if has_agents_commits:
            new_tip = await packs.rewrite_attribution(repository, result.tip, self._manifest.task_id)
            if self._files_commit == result.tip:
                self._files_commit = new_tip
            result.tip = new_tip

    async def _refuse_secrets(self, tips: list[str]) -> None:
        """Raise if any new commit holds a secret, in its message or in any version of a file."""
        await self._secrets.load()
        if not self._secrets.has_values:
            return
        revisions = "".join(f"{line}\n" for line in (*tips, *(f"^{commit}" for commit in self._known)))
        object_ids = await self._git.run(
            "rev-list", "--objects", "--no-object-names", "--stdin", stdin=revisions.encode()
        )
        read_end, write_end = os.pipe()

        async def write_objects() -> None:
            with io.FileIO(write_end, "w") as pipe:
                await self._git.run("cat-file", "--batch", stdin=object_ids, stdout=pipe)

        with io.FileIO(read_end) as pipe:
            origins, _ = await concurrency.both(
                anyio.to_thread.run_sync(self._secrets.origins_in_file, pipe), write_objects()
            )
        if origins:
            raise self._secrets.record_exposure("One of its commits", min(origins))

    def _in_copy(self, path: str) -> str:
        return f"{self._checkout.path}/{path}" if self._checkout.path else path

    def _is_excluded(self, path: str) -> bool:
        return self._manifest.exclusion_reason(self._in_copy(path)) is not None

    def _is_setup_output(self, path: str) -> bool:
        """Return whether the `setup` command changed this file, and the agent has not touched it since."""
        stamps = self._manifest.setup_output
        name = self._in_copy(path)
        return name in stamps and stamps[name] == file_stamps.read(self._tree / path)


def _has_files(folder: Path) -> bool:
    with suppress(OSError):
        return not folder.is_symlink() and any(folder.iterdir())
    return False
