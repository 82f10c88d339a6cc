"""A worktree task's copy after it has been made: exporting its work, and removing it.

The copy outlives its run, until the task runs again or is archived. Beside it lies a manifest of how it was made. The
work in a copy is always exported before the copy is removed, so neither a crash nor an edit by hand loses anything.
"""

import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import anyio

from shared.base import concurrency, files, paths, text
from shared.git import diffs
from shared.git.commands import Git, GitError
from shared.git.diffs import DiffSize
from shared.installation.home import Home
from shared.tasks.endings import BranchChanges
from shared.tasks.model import Task
from worker.base.failure import Failure
from worker.base.scratch import Scratch
from worker.copies import dependencies, file_stamps, json_files, linked_worktrees, wording
from worker.copies.export import WorkExport
from worker.copies.extraction import Extracted, Extraction
from worker.copies.manifest import Manifest, WorktreeFolders
from worker.copies.repository import Checkout
from worker.copies.secret_guard import SecretGuard
from worker.copies.source_repository import SourceRepository

_SECOND_NS = 1_000_000_000


class _CopyScan(NamedTuple):
    # The files and folders that have changed since the manifest was saved.
    written: set[str]
    # The folders that have a `.git`.
    repositories: list[str]


class Worktree:
    def __init__(self, task: Task, home: Home, scratch: Scratch, secrets: SecretGuard) -> None:
        self._secrets = secrets
        self.folders = WorktreeFolders(home.worktrees / task.id, home.worktrees / f"{task.id}.state")
        self.tree = self.folders.tree
        # This ref keeps git from pruning the starting commit while a run borrows it.
        self.pin = f"refs/solar/start/{task.id}"
        self._task = task
        self._scratch = scratch

    def save_indexes(self, checkout: Checkout) -> None:
        """Keep Solar's own copy of each repository's index, because the agent controls the one in `.git`."""
        for repository in checkout.with_submodules():
            shutil.copy2(self.tree / repository.path / ".git/index", self.folders.index(repository))

    def save_manifest(self, manifest: Manifest) -> None:
        """Write the manifest. Whatever is written in the copy after this counts as new work."""
        manifest.since_ns = files.time_on_disk(self.folders.state)
        json_files.write(self.folders.manifest, manifest)

    def read_manifest(self) -> Manifest | None:
        return json_files.read(self.folders.manifest, Manifest) if self.tree.is_dir() else None

    async def exclude_setup_output(self, manifest: Manifest, source: SourceRepository) -> None:
        """Add to the manifest what the `setup` command has changed, so that it is not committed as the agent's work."""
        await anyio.to_thread.run_sync(self._scan, manifest)
        changed = await Extraction(
            manifest, self.folders, self._scratch, manifest.checkout, source, self._secrets
        ).uncommitted()
        installed = [path for path in paths.parents_of(changed) if dependencies.is_dependency(self.tree / path)]
        # Git lists a nested repository as one path with a final slash.
        cloned = [path[:-1] for path in changed if path.endswith("/")]
        manifest.excluded += paths.outermost([*installed, *cloned])
        remaining = [path for path in changed if not paths.is_under(path.rstrip("/"), manifest.excluded)]
        manifest.setup_output = {path: file_stamps.read(self.tree / path) for path in remaining}

    async def export_work(self, manifest: Manifest, message: str) -> BranchChanges:
        """Put the run's work on its branch."""
        scan, git = await concurrency.both(anyio.to_thread.run_sync(self._scan, manifest), Git.discover(manifest.root))
        extracted, branch, side_branches = await self._put_on_branches(manifest, git, message, scan)
        for path in scan.written.intersection(manifest.excluded).difference(manifest.borrowed):
            if (self.tree / path).is_file():
                extracted.refused.append(f"{path} ({manifest.exclusion_reason(path) or 'only borrowed'})")
        changed = await anyio.to_thread.run_sync(self._drop_unchanged_dependencies, manifest)
        manifest.left_behind += extracted.stranded
        listing, size = await _describe_changes(git, manifest.base, extracted.tip)
        summary = self._summary(listing, extracted, side_branches, changed)
        manifest.changes = BranchChanges(
            branch=branch,
            path=str(self.tree),
            base=manifest.base,
            commit=extracted.tip,
            diff_summary=summary,
            from_ref=manifest.from_ref,
            size=size,
        )
        self.save_manifest(manifest)
        await git.find("update-ref", "-d", self.pin)
        return manifest.changes

    def withhold(self, manifest: Manifest) -> None:
        """Keep the run's work off every branch for good, and make the copy safe for the user to look into."""
        manifest.is_withheld = True
        self.save_manifest(manifest)
        # The agent controlled the settings and hooks in these, and the user's git would obey them.
        for repository in reversed(self._scan(manifest).repositories):
            self._scratch.discard(self.tree / repository / ".git")

    async def retire(self, git: Git, *, is_discarded: bool = False) -> None:
        """Remove the copy, if there is one. Any work that exists only in the copy is first put on a branch.

        What no commit can carry keeps the copy from being removed, unless the user has discarded it.
        """
        if self.tree.exists() and not self.folders.state.exists():
            await linked_worktrees.adopt(git, self._task, self.folders, self._scratch)
        manifest = self.read_manifest()
        if manifest and not manifest.is_withheld:
            stranded = await self._export_remaining_work(manifest, git)
            if stranded and not is_discarded:
                heading = f"{self.tree} holds what Solar cannot commit. Save that, then remove the folder:"
                raise Failure("worktree_failed", wording.section(heading, stranded))
        if self.folders.state.exists():
            await git.find("update-ref", "-d", self.pin)
        for folder in (self.tree, self.folders.state):
            if folder.exists():
                self._scratch.discard(folder)

    async def _export_remaining_work(self, manifest: Manifest, git: Git) -> list[str]:
        """Export work that could not be exported when its run ended, or that the user has done in the copy since.

        Return a line for each change that no commit can carry.
        """
        scan = await anyio.to_thread.run_sync(self._scan, manifest)
        if manifest.is_taken_out and not (scan.written or manifest.has_stranded):
            return []
        extracted, _, _ = await self._put_on_branches(manifest, git, self._task.title, scan)
        self.save_manifest(manifest)
        return extracted.stranded

    async def _put_on_branches(
        self, manifest: Manifest, git: Git, message: str, scan: _CopyScan
    ) -> tuple[Extracted, str | None, list[str]]:
        """Return what was extracted, the branch that has the work, and a line for each side branch.

        The manifest is changed, and the caller must save it.
        """
        self._scratch.make()
        export = WorkExport(manifest, self.folders, self._scratch, message, scan.repositories, self._secrets)
        extracted, branch = await export.run(await SourceRepository.read(git))
        manifest.is_taken_out = True
        manifest.has_stranded = bool(extracted.stranded)
        return extracted, branch, export.side_branches

    def _scan(self, manifest: Manifest) -> _CopyScan:
        """Find what has changed in the copy, and repair whatever would mislead git or make it hang. It blocks."""
        scan = _CopyScan(written=set(), repositories=[])
        if self.tree.stat().st_ctime_ns > manifest.since_ns:
            scan.written.add("")
        for path, entry in files.unlock_and_walk(self.tree, lambda path: path not in manifest.borrowed):
            if entry.name == ".git" and "/.git/" not in f"/{path}":
                scan.repositories.append(path.rpartition("/")[0])
            with suppress(OSError):
                status = entry.stat(follow_symlinks=False)
                if status.st_ctime_ns > manifest.since_ns:
                    scan.written.add(path)
                    if manifest.since_ns:
                        _show_as_changed(Path(entry), status, manifest.since_ns)
                if not (entry.is_symlink() or entry.is_dir() or entry.is_file()):
                    Path(entry).unlink()  # Git would wait for ever on a pipe.
                elif entry.is_file(follow_symlinks=False) and not status.st_mode & stat.S_IRUSR:
                    Path(entry).chmod(status.st_mode | stat.S_IRUSR)
        return scan

    def _drop_unchanged_dependencies(self, manifest: Manifest) -> list[str]:
        """Discard the unchanged dependencies, which can be large, and return a line for each that is kept.

        Those that were edited by hand are noted in the manifest. It blocks.
        """
        write_folders = {}
        for path, location in manifest.borrowed.items():
            folder = Path(location)
            if files.has_no_link(folder) and folder.is_dir():
                write_folders[path] = folder
        changed = []
        for path, folder in write_folders.items():
            changes = list(dependencies.changes_since(folder, manifest.since_ns))
            if changes:
                changed.append(path)
            if dependencies.is_edited_by_hand(path, changes):
                manifest.left_behind.append(f"{path}/{changes[0]} (under a borrowed folder, and kept in {folder})")
        for path, folder in write_folders.items():
            if not any(paths.overlap(path, other) for other in changed) and folder.exists():
                self._scratch.discard(folder)
        # An overlay's work folder holds a folder of mode 000, which would stop `du` and backup programs.
        for work in list(self.folders.layers.glob("*.work")):
            self._scratch.discard(work)
        return [f"{path} (in {write_folders[path]})" for path in changed]

    def _summary(
        self, listing: str, extracted: Extracted, side_branches: list[str], changed_dependencies: list[str]
    ) -> str:
        until = "until the task runs again or is archived"
        sections = [listing]
        if extracted.was_squashed:
            sections.append(
                "The agent's own commits held what must not be committed, so they were squashed without it. "
                f"Its repository is in {self.folders.state} {until}."
            )
        sections += [
            wording.section("More of its work is on other branches:", side_branches),
            wording.section(f"Not committed, and only in {self.tree}:", extracted.stranded),
            wording.section(f"Left out, and only in {self.tree} {until}:", sorted(set(extracted.refused))),
            wording.section(f"It changed borrowed dependencies, which are kept {until}:", changed_dependencies),
            wording.section(f"Ignored by git, and only in {self.tree} {until}:", extracted.ignored),
        ]
        return text.reveal_invisible("\n".join(filter(None, sections))) or "No changes."


async def _describe_changes(git: Git, base: str, tip: str) -> tuple[str, DiffSize | None]:
    """Return the table of the changed files, and their size if git can count it."""
    try:
        listing = "" if tip == base else await diffs.stat(git, base, tip, wording.MOST_LISTED)
    except GitError:
        return "The work is committed, but git could not list its files.", None
    return listing, diffs.size_in(listing)


def _show_as_changed(path: Path, status: os.stat_result, since_ns: int) -> None:
    """Date a file one second ahead if it was written in the same second as the manifest.

    Git compares times in whole seconds, and would overlook a file that was written in the second of its checkout.
    """
    if status.st_ctime_ns // _SECOND_NS == since_ns // _SECOND_NS:
        os.utime(path, ns=(status.st_atime_ns, since_ns + _SECOND_NS), follow_symlinks=False)
