"""Bringing the user's folder into a copy as it is now, with its uncommitted and ignored files."""

import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import anyio

from shared.base import concurrency, files, paths
from shared.git.commands import Git, nul_joined
from worker.copies import dependencies, repository, wording
from worker.copies.copy import Copy
from worker.copies.listing import FolderListing
from worker.copies.source_repository import SourceRepository
from worker.sandbox import Mount, MountAccess


class FolderTooLarge(Exception):
    """These folders can be neither copied nor covered by an overlay, so the secrets in them cannot be hidden."""

    def __init__(self, folders: list[str]) -> None:
        self.folders = folders


class LiveFiles:
    """Copies some parts of the user's folder, the `tops`, into a copy. All paths are relative to the copy's root."""

    def __init__(self, copy: Copy, tops: list[str], scopes: Collection[str] = ()) -> None:
        self.copy = copy
        self.tops = tops
        # The paths that the task names. If the task writes, its changes to them are applied to the user's folder.
        self.scopes = scopes
        # Each folder that was too large to copy, and the layer over it.
        self.layers: dict[str, str] = {}
        self.listing = FolderListing(copy.root, set(), (), copy.confinement.solar_home)
        # The tracked files that differ from the commit, or that may differ.
        self._edited: set[str] = set()
        # The edited files that git cannot compare with the commit, or has been told not to compare.
        self._overlooked: set[str] = set()

    async def list_files(self, source: SourceRepository | None, commit: str | None) -> None:
        """List the user's files, without copying any. `commit` is the one that the copy has checked out, if any."""
        tracked: set[str] = set()
        borrowed: list[str] = []
        if source is not None:
            tracked, borrowed = await concurrency.both(self._read_index(source, commit), dependencies.find(source.git))
        self.listing = FolderListing(
            self.copy.root, tracked, [*self.tops, *self.scopes], self.copy.confinement.solar_home
        )
        holding_scopes = {*self.scopes, *paths.parents_of(self.scopes)}
        self.listing.dependencies.update(set(borrowed) - holding_scopes)
        for top in self.tops:
            await anyio.to_thread.run_sync(self.listing.add, top)

    def is_committed(self, path: str) -> bool:
        return path in self.listing.tracked and path not in self._edited

    async def hide_overlooked_edits(self, git: Git) -> None:
        """Mark the overlooked files as skip-worktree in the copy's index.

        Otherwise `git checkout` in the copy would replace the user's decrypted file with the encrypted one.
        """
        present = self._overlooked.intersection(self.listing.files)
        if present:
            committed = present.intersection(await git.names("ls-files", "-z"))
            await git.run("update-index", "--skip-worktree", "-z", "--stdin", stdin=nul_joined(committed))

    async def copy_in(self, uncopied: Collection[str] | None, *, is_written: bool = False) -> None:
        """Copy the listed files, mount what is too large to copy, and borrow the dependencies.

        A large folder that no overlay can cover is mounted as it is only if it is in `uncopied`, the folders that a
        person has agreed to show. Any other raises `TooLarge`. If `uncopied` is None, such folders are copied instead.
        """
        copy = self.copy
        listing = self.listing
        agreed = [copy.relative(folder) for folder in uncopied or () if copy.holds(folder)]
        large_files = await anyio.to_thread.run_sync(listing.large_files, self.scopes if is_written else ())
        large = await anyio.to_thread.run_sync(listing.large_folders, self.tops, agreed, large_files)
        uncovered = [folder for folder in large if not copy.can_overlay(folder)]
        if uncopied is None:
            large = [folder for folder in large if folder not in uncovered]
            uncovered = []
        elif not set(uncovered) <= set(agreed):
            raise FolderTooLarge([str(copy.root / folder) for folder in uncovered])
        await anyio.to_thread.run_sync(self._copy_files, set(large), large_files, is_written)
        for folder in large:
            if folder in uncovered:
                self._mount_uncopied(folder, is_written)
            else:
                self.layers[folder] = str(copy.overlay(folder, self._whiteouts(folder)))
        for path in sorted(listing.dependencies):
            is_shown = paths.is_under(path, [copy.top]) and not paths.is_under(path, large)
            if is_shown:
                await dependencies.borrow(copy, path)
        for path, source in listing.repositories.items():
            if not paths.is_under(path, large):
                commit = await source.commit_named(None)
                git = repository.make(copy, source, path, commit, source.branch)
                await git.run("read-tree", commit or "--empty")

    async def _read_index(self, source: SourceRepository, commit: str | None) -> set[str]:
        """Find out which tracked files are edited, and return all the tracked files."""
        git = source.git
        entries = await git.names("ls-files", "-z", "-v")
        tracked = {entry[2:] for entry in entries}
        if commit is None:
            self._edited = set(tracked)
        else:
            changed = await git.names("diff-index", "-z", "--name-only", "--ignore-submodules=all", commit, "--")
            # Git does not look at a file that the user has marked as unchanged, and a copy has no filters.
            marked = (entry[2:] for entry in entries if not entry.startswith("H"))
            self._overlooked = {*marked, *await git.filtered(list(tracked))}
            self._edited = {*changed, *self._overlooked}
        return tracked

    def _copy_files(self, large: set[str], large_files: set[str], is_written: bool) -> None:
        copy = self.copy
        listing = self.listing
        above = paths.parents_of(self.tops)
        for path in self._edited:
            if path in above or paths.is_under(path, self.tops):
                _remove_committed_file(copy.tree, path)
        for folder in listing.folders:
            if not paths.is_under(folder, large):
                _make_folder(copy.tree / folder)
        for path, entry in list(listing.files.items()):
            # A file in a write scope is copied even if it is committed. The checked-out file may differ from the
            # user's in its line ends or its mode, and a write would carry that difference back.
            is_in_scope = is_written and paths.is_under(path, self.scopes)
            if path in listing.dependencies or (self.is_committed(path) and not is_in_scope):
                continue
            anyio.from_thread.check_cancelled()
            try:
                # The entry caches this result, by which Solar later tells whether the user has changed the file.
                entry.stat(follow_symlinks=False)
                if paths.is_under(path, large):
                    continue
                if path in large_files:
                    copy.lend(path)
                else:
                    _copy_file(entry, copy.tree / path)
            except (FileNotFoundError, PermissionError):
                del listing.files[path]
        if is_written:
            read_only = [path for path in copy.lent if paths.is_under(path, self.scopes)]
            if read_only:
                copy.notes.append(wording.section("These are too large to copy, so they are read-only:", read_only))

    def _left_out_of(self, folder: str) -> list[str]:
        return paths.relative_descendants([*self.listing.hidden, *self.listing.caches], folder)

    def _whiteouts(self, folder: str) -> list[str]:
        """Return the paths that an overlay on this folder must hide, relative to the folder."""
        hidden = self._left_out_of(folder)
        # A secret that the user creates during the run would show through, so the likeliest name is hidden beforehand.
        if str(Path(folder, ".env")) not in {*self.listing.files, *self.listing.folders}:
            hidden.append(".env")
        return paths.outermost(hidden)

    def _mount_uncopied(self, folder: str, is_written: bool) -> None:
        """Mount the user's folder itself. The run can write to it only inside the write scopes."""
        copy = self.copy
        is_in_scope = is_written and paths.is_under(folder, self.scopes)
        copy.lend(folder, MountAccess.WRITE if is_in_scope else MountAccess.READ)
        if is_written:
            for scope in self.scopes:
                if paths.is_under(scope, [folder]) and (copy.root / scope).exists():
                    copy.mounts.append(Mount(str(copy.root / scope), MountAccess.WRITE))
        # A hook that the run planted in a git folder would later run outside the sandbox.
        git_folders = (path for path in self._left_out_of(folder) if Path(path).name == ".git")
        copy.mounts += [Mount(str(copy.root / folder / path), MountAccess.HIDDEN) for path in git_folders]


def _remove_committed_file(tree: Path, path: str) -> None:
    """Remove a committed file, and the folders that this leaves empty."""
    target = tree / path
    with suppress(OSError):
        if files.has_no_link(target.parent):
            target.unlink()
            for parent in list(Path(path).parents)[:-1]:
                (tree / parent).rmdir()


def _make_folder(folder: Path) -> None:
    if folder.is_symlink():
        folder.unlink()
    folder.mkdir(parents=True, exist_ok=True)


def _copy_file(entry: os.DirEntry[str], target: Path) -> None:
    """Copy a file with its times, because build tools use them to tell what is stale."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if files.is_folder(target):
        files.remove_tree(target)
    target.unlink(missing_ok=True)
    shutil.copy2(entry, target, follow_symlinks=False)
