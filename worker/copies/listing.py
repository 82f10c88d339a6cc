"""Sorting the user's folder into what a copy gets, what it must not get, and what is too large to copy."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

import anyio

from shared.base import files, paths
from shared.base.limits import MIB
from worker.copies import dependencies, repository
from worker.copies.source_repository import SourceRepository

# A file of this size is mounted read-only instead of being copied. Mounted by itself, it shows no more than a copy
# would. The threshold is higher for a file that the run may write.
_LARGE_FILE_BYTES = 16 * MIB
_LARGE_WRITABLE_FILE_BYTES = 512 * MIB
# Each mount slows the sandbox's start.
_MOST_MOUNTS = 100
# These two limits count only the files that git does not track.
_MOST_COPIED_FILES = 50_000
_MOST_COPIED_BYTES = 1024 * MIB


class FolderListing:
    """The contents of some parts of the user's folder. All paths are relative to `root`."""

    def __init__(self, root: Path, tracked: set[str], named: Collection[str], solar_home: str) -> None:
        """`named` are the paths that the task names. They are listed even if they have the name of a secret."""
        self.root = root
        self.tracked = tracked
        self.files: dict[str, os.DirEntry[str]] = {}
        self.folders: list[str] = []
        # Secrets, git's own folders, Solar's data, and what cannot be read.
        self.hidden: set[str] = set()
        # Bytecode, and what a tool has tagged as its cache. A stale one could make wrong code pass.
        self.caches: list[str] = []
        self.dependencies: set[str] = set()
        self.repositories: dict[str, SourceRepository] = {}
        self._named = set(named)
        # The paths that a link with the name of a secret leads to.
        self._behind_links: set[str] = set()
        self._solar_home = solar_home
        # The files that are tracked by this repository or by a nested one.
        self._tracked_anywhere = set(tracked)
        inner_home = [paths.relative(solar_home, str(root))] if paths.is_within(solar_home, str(root)) else []
        # These folders hold something that is copied or hidden by itself, so none is mounted or left out as a whole.
        self._mixed_folders = paths.parents_of([*tracked, *named, *inner_home])
        # These are entered whatever their names: the mixed folders, and those with a nested repository's tracked files.
        self._always_entered = set(self._mixed_folders)

    def add(self, top: str) -> None:
        """List a file, or a folder and all below it. It blocks, and must run on one of anyio's threads."""
        # Each folder that is still to be listed, and whether it is a secret or lies in one.
        pending: list[tuple[str, bool]] = []
        top_path = self.root / top
        if files.is_folder(top_path):
            pending.append((top, False))
        elif os.path.lexists(top_path):
            with os.scandir(top_path.parent) as siblings:
                self.files.update((top, entry) for entry in siblings if entry.name == top_path.name)
        while pending:
            anyio.from_thread.check_cancelled()
            folder, is_secret = pending.pop()
            entries = self._entries(folder)
            if entries is None or self._set_aside(folder, entries):
                continue
            self.folders.append(folder)
            if ".git" in entries and folder:
                self._add_repository(folder)
            for name, entry in entries.items():
                path = f"{folder}/{name}" if folder else name
                is_hidden = self._is_hidden(path, entry, is_in_secret=is_secret)
                if is_hidden and (name == ".git" or path not in self._always_entered):
                    self._hide(path, entry)
                elif entry.is_dir(follow_symlinks=False):
                    pending.append((path, is_hidden))
                elif entry.is_symlink() or entry.is_file():
                    self.files[path] = entry
        if self._behind_links:
            self.files = {path: entry for path, entry in self.files.items() if not self._is_behind_a_link(path)}

    def large_files(self, writable: Collection[str]) -> set[str]:
        """Return the untracked files that should be mounted instead of copied. `writable` are the write scopes."""
        sizes = {}
        for path, size in self._untracked_sizes():
            threshold = _LARGE_WRITABLE_FILE_BYTES if paths.is_under(path, writable) else _LARGE_FILE_BYTES
            if size >= threshold and path not in writable:
                sizes[path] = size
        return set(sorted(sizes, key=sizes.__getitem__, reverse=True)[:_MOST_MOUNTS])

    def large_folders(self, tops: list[str], chosen: Iterable[str], large_files: set[str]) -> list[str]:
        """Return the fewest untracked folders without which the rest can be copied.

        The folders that were `chosen` earlier are among them. If no such set will do, return the folders among `tops`.
        """
        large = set(chosen).intersection(self.folders)
        # The fraction of the copying limits that each part uses. The parts can be copied if these add up to 1 or less.
        shares: defaultdict[str, float] = defaultdict(float)
        for path, size in self._untracked_sizes():
            if path not in large_files and not paths.is_under(path, large):
                shares[self._untracked_part(path, tops)] += max(1 / _MOST_COPIED_FILES, size / _MOST_COPIED_BYTES)
        total = sum(shares.values())
        for part in sorted(shares, key=shares.__getitem__, reverse=True):
            if total > 1 and part not in self.files and len(large) < _MOST_MOUNTS:
                large.add(part)
                total -= shares[part]
        if total <= 1:
            return sorted(large)
        return [top for top in tops if top not in self.files]

    def _untracked_sizes(self) -> Iterable[tuple[str, int]]:
        for path, entry in self.files.items():
            if path not in self.tracked:
                with suppress(OSError):
                    yield path, entry.stat(follow_symlinks=False).st_size

    def _untracked_part(self, path: str, tops: list[str]) -> str:
        """Return the outermost folder around a file that could be mounted whole, or the file if there is none."""
        while True:
            parent = path.rpartition("/")[0]
            if not parent or parent in self._mixed_folders or parent in tops:
                return path
            path = parent

    def _entries(self, folder: str) -> dict[str, os.DirEntry[str]] | None:
        """Return a folder's entries by name. If the folder cannot be read, record it as hidden and return None."""
        try:
            with os.scandir(self.root / folder) as listing:
                return {entry.name: entry for entry in listing}
        except OSError:
            self.hidden.add(folder)
            return None

    def _set_aside(self, folder: str, entries: dict[str, os.DirEntry[str]]) -> bool:
        """Record the folder if it is a dependency, a cache or a git folder, and return whether it is one of those."""
        if folder in self._always_entered or folder in self._named:
            return False
        if folder in self.dependencies or dependencies.is_dependency(self.root / folder):
            self.dependencies.add(folder)
        elif is_cache(self.root / folder):
            self.caches.append(folder)
        elif is_git_folder(entries):
            self.hidden.add(folder)
        else:
            return False
        return True

    def _is_hidden(self, path: str, entry: os.DirEntry[str], *, is_in_secret: bool) -> bool:
        if entry.name == ".git" or entry.path == self._solar_home:
            return True
        if path in self._tracked_anywhere or path in self._named:
            return False
        # Some people call their virtual environment `.env`.
        return is_in_secret or (paths.is_hidden_name(entry.name) and not dependencies.is_environment(Path(entry)))

    def _hide(self, path: str, entry: os.DirEntry[str]) -> None:
        self.hidden.add(path)
        # The secret may be a link to something with a harmless name.
        if not entry.is_symlink():
            return
        real = os.path.realpath(entry)
        if not paths.is_within(real, str(self.root)):
            return
        target = paths.relative(real, str(self.root))
        if target and target not in self._tracked_anywhere:
            self._behind_links.add(target)
            if target not in self._always_entered:
                self.hidden.add(target)

    def _is_behind_a_link(self, path: str) -> bool:
        return path not in self._tracked_anywhere and paths.is_under(path, self._behind_links)

    def _add_repository(self, folder: str) -> None:
        """Record a submodule or a nested repository, together with the files that it tracks."""
        source = anyio.from_thread.run(repository.source_at, self.root / folder)
        if source:
            self.repositories[folder] = source
            tracked = [f"{folder}/{path}" for path in anyio.from_thread.run(source.git.names, "ls-files", "-z")]
            self._tracked_anywhere.update(tracked)
            self._always_entered |= paths.parents_of(tracked)


def is_cache(folder: Path) -> bool:
    return folder.name == "__pycache__" or os.path.lexists(folder / "CACHEDIR.TAG")


def is_git_folder(names: Collection[str]) -> bool:
    """Return whether a folder with these entries is a git folder. Its name says nothing, as a bare one can have any."""
    return "HEAD" in names and ({"objects", "refs"} <= set(names) or {"commondir", "gitdir"} <= set(names))
