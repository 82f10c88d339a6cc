"""Bringing the user's folder into a copy as it is now, with its uncommitted and ignored files."""

import os
import shutil
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import anyio

from shared import concurrency, files, paths
from worker.copies import dependencies, repository
from worker.copies.copy import Copy
from worker.copies.lender import Lender
from worker.copies.listing import Listing
from worker.sandbox import Access, Mount

# A file that changed this lately may have changed after git looked at it.
_SETTLED_NS = 2_000_000_000


class TooLarge(Exception):
    """These folders can be neither copied nor covered by an overlay, so the secrets in them cannot be hidden."""

    def __init__(self, folders: list[str]) -> None:
        self.folders = folders


class Live:
    """Some parts of the user's folder, on their way into a copy. All paths are relative to the copy's root."""

    def __init__(self, copy: Copy, tops: list[str], scopes: Collection[str] = ()) -> None:
        self.copy = copy
        self.tops = tops
        # What the task names. A writer's changes to them will be applied.
        self.scopes = scopes
        # Each folder that was too large to copy, and the layer over it.
        self.layers: dict[str, str] = {}
        self.listing = Listing(copy.root, set(), (), copy.host.solar_home)
        # The tracked files that differ from the commit, or may.
        self._edited: set[str] = set()
        self._began_ns = time.time_ns()

    async def look(self, lender: Lender | None, commit: str | None) -> None:
        """`commit` is the one that the copy has checked out, if any."""
        tracked: set[str] = set()
        borrowed: list[str] = []
        if lender is not None:
            tracked, borrowed = await concurrency.both(self._ask_git(lender, commit), dependencies.find(lender.git))
        self.listing = Listing(self.copy.root, tracked, [*self.tops, *self.scopes], self.copy.host.solar_home)
        holding_scopes = {*self.scopes, *paths.parents_of(self.scopes)}
        self.listing.dependencies.update(set(borrowed) - holding_scopes)
        for top in self.tops:
            await anyio.to_thread.run_sync(self.listing.add, top)

    async def bring(self, uncopied: Collection[str] | None, *, is_written: bool = False) -> None:
        """`uncopied` are the large folders that a person has agreed to show. With None, such folders are copied."""
        copy, listing = self.copy, self.listing
        agreed = [copy.relative(folder) for folder in uncopied or () if copy.holds(folder)]
        large = await anyio.to_thread.run_sync(
            lambda: listing.large_folders(self.tops, agreed, has_overlays=copy.host.has_overlays)
        )
        uncovered = [folder for folder in large if not copy.can_overlay(folder)]
        if uncopied is None:
            large, uncovered = [folder for folder in large if folder not in uncovered], []
        elif not set(uncovered) <= set(agreed):
            raise TooLarge([str(copy.root / folder) for folder in uncovered])
        await anyio.to_thread.run_sync(self._copy_files, set(large), is_written)
        for folder in large:
            if folder in uncovered:
                self._show_as_it_is(folder, is_written)
            else:
                self.layers[folder] = str(copy.overlay(folder, self._left_out_of(folder)))
        for path in sorted(listing.dependencies):
            is_shown = paths.is_under(path, [copy.top]) and not paths.is_under(path, large)
            if is_shown:
                await dependencies.borrow(copy, path)
        for path, lender in listing.repositories.items():
            if not paths.is_under(path, large):
                commit = await lender.commit_named(None)
                git = repository.make(copy, lender, path, commit, lender.branch)
                await git.run("read-tree", commit or "--empty")

    async def _ask_git(self, lender: Lender, commit: str | None) -> set[str]:
        """Note the edited files, and return the tracked ones."""
        git = lender.git
        entries = await git.names("ls-files", "-z", "-v")
        tracked = {entry[2:] for entry in entries}
        if commit is None:
            self._edited = set(tracked)
        else:
            changed = await git.names("diff-index", "-z", "--name-only", "--ignore-submodules=all", commit, "--")
            # Git does not look at a file that the user has marked as unchanged, and a copy has no filters.
            marked = (entry[2:] for entry in entries if not entry.startswith("H"))
            self._edited = {*changed, *marked, *await git.filtered(list(tracked))}
        return tracked

    def _copy_files(self, large: set[str], is_written: bool) -> None:
        copy, listing = self.copy, self.listing
        above = paths.parents_of(self.tops)
        for path in self._edited:
            if path in above or paths.is_under(path, self.tops):
                _remove(copy.tree, path)
        for folder in listing.folders:
            if not paths.is_under(folder, large):
                _make_folder(copy.tree / folder)
        large_files = {path for path in listing.large_files() if not paths.is_under(path, large)}
        for path, entry in list(listing.files.items()):
            if path in listing.dependencies:
                continue
            try:
                # The entry keeps this status, by which a later change of the user's is told.
                is_settled = not is_written or entry.stat(follow_symlinks=False).st_ctime_ns < self._settled_ns
                is_there = path in listing.tracked and path not in self._edited and is_settled
                if path in large_files:
                    copy.lend(path)
                elif not (is_there or paths.is_under(path, large)):
                    anyio.from_thread.check_cancelled()
                    _copy_file(entry, copy.tree / path)
            except (FileNotFoundError, PermissionError):
                del listing.files[path]
        if large_files and is_written:
            copy.notes.append(f"These files are too large to copy, so they are read-only: {', '.join(large_files)}")

    @property
    def _settled_ns(self) -> int:
        return self._began_ns - _SETTLED_NS

    def _left_out_of(self, folder: str) -> list[str]:
        return paths.within([*self.listing.hidden, *self.listing.caches], folder)

    def _show_as_it_is(self, folder: str, is_written: bool) -> None:
        copy = self.copy
        copy.lend(folder, Access.WRITE if is_written and paths.is_under(folder, self.scopes) else Access.READ)
        for scope in self.scopes if is_written else ():
            if paths.is_under(scope, [folder]) and (copy.root / scope).exists():
                copy.mounts.append(Mount(str(copy.root / scope), Access.WRITE))
        # A hook that was planted there would later run outside the sandbox.
        git_folders = (path for path in self._left_out_of(folder) if Path(path).name == ".git")
        copy.mounts += [Mount(str(copy.root / folder / path), Access.HIDDEN) for path in git_folders]


def _remove(tree: Path, path: str) -> None:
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
    """With its times, by which build tools tell what is stale."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if files.is_folder(target):
        files.remove_tree(target)
    target.unlink(missing_ok=True)
    shutil.copy2(entry, target, follow_symlinks=False)
