"""Looking through the user's folder: what a copy gets, what it must not, and what is too large to copy."""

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

# Such a file is mounted read-only by itself, which hides as much as a copy would. One that the run may write must be
# larger for that.
_LARGE_FILE_BYTES = 16 * MIB
_LARGE_WRITABLE_FILE_BYTES = 512 * MIB
# Each mount slows the sandbox's start.
_MOST_MOUNTS = 100
# Of what git does not track.
_MOST_COPIED_FILES = 50_000
_MOST_COPIED_BYTES = 1024 * MIB


class FolderListing:
    """All paths are relative to `root`."""

    def __init__(self, root: Path, tracked: set[str], named: Collection[str], solar_home: str) -> None:
        """What is `named` by the task is shown whatever it is called."""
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
        self._behind_links: set[str] = set()
        self._solar_home = solar_home
        # Here or in a nested repository.
        self._tracked_anywhere = set(tracked)
        inner_home = [paths.relative(solar_home, str(root))] if paths.is_within(solar_home, str(root)) else []
        # These hold something that is copied or hidden by itself, so none of them is mounted or left out whole.
        self._anchors = paths.parents_of([*tracked, *named, *inner_home])
        # Those, and the folders with a nested repository's files. Each is entered whatever it is called.
        self._entered = set(self._anchors)

    def add(self, top: str) -> None:
        """List a file, or a folder and all below it. It blocks, and must run on one of anyio's threads."""
        pending: list[tuple[str, bool]] = []
        if files.is_folder(self.root / top):
            pending.append((top, False))
        elif os.path.lexists(path_of_top := self.root / top):
            with os.scandir(path_of_top.parent) as siblings:
                self.files.update((top, entry) for entry in siblings if entry.name == path_of_top.name)
        while pending:
            anyio.from_thread.check_cancelled()
            folder, is_secret = pending.pop()
            entries = self._entries(folder)
            if entries is None or self._leaves_out(folder, entries):
                continue
            self.folders.append(folder)
            if ".git" in entries and folder:
                self._note_repository(folder)
            for name, entry in entries.items():
                path = f"{folder}/{name}" if folder else name
                is_hidden = self._is_hidden(path, entry, is_in_secret=is_secret)
                if is_hidden and (name == ".git" or path not in self._entered):
                    self._hide(path, entry)
                elif entry.is_dir(follow_symlinks=False):
                    pending.append((path, is_hidden))
                elif entry.is_symlink() or entry.is_file():
                    self.files[path] = entry
        if self._behind_links:
            self.files = {path: entry for path, entry in self.files.items() if not self._is_behind_a_link(path)}

    def large_files(self, writable: Collection[str]) -> set[str]:
        sizes = {
            path: size
            for path, size in self._sizes()
            if size >= (_LARGE_WRITABLE_FILE_BYTES if paths.is_under(path, writable) else _LARGE_FILE_BYTES)
            and path not in writable
        }
        return set(sorted(sizes, key=sizes.__getitem__, reverse=True)[:_MOST_MOUNTS])

    def large_folders(self, tops: list[str], chosen: Iterable[str], large_files: set[str]) -> list[str]:
        """The fewest untracked folders without which the rest can be copied. Those `chosen` earlier are among them."""
        large = set(chosen).intersection(self.folders)
        # How much each part takes of what may be copied, which comes to 1 in all.
        shares: defaultdict[str, float] = defaultdict(float)
        for path, size in self._sizes():
            if path not in large_files and not paths.is_under(path, large):
                shares[self._untracked_part(path, tops)] += max(1 / _MOST_COPIED_FILES, size / _MOST_COPIED_BYTES)
        total = sum(shares.values())
        for part in sorted(shares, key=shares.__getitem__, reverse=True):
            if total > 1 and part not in self.files and len(large) < _MOST_MOUNTS:
                large.add(part)
                total -= shares[part]
        return sorted(large) if total <= 1 else [top for top in tops if top not in self.files]

    def _sizes(self) -> Iterable[tuple[str, int]]:
        for path, entry in self.files.items():
            if path not in self.tracked:
                with suppress(OSError):
                    yield path, entry.stat(follow_symlinks=False).st_size

    def _untracked_part(self, path: str, tops: list[str]) -> str:
        """The outermost folder around a file that could be mounted whole, or else the file."""
        while (parent := path.rpartition("/")[0]) and parent not in self._anchors and parent not in tops:
            path = parent
        return path

    def _entries(self, folder: str) -> dict[str, os.DirEntry[str]] | None:
        try:
            with os.scandir(self.root / folder) as listing:
                return {entry.name: entry for entry in listing}
        except OSError:
            self.hidden.add(folder)
            return None

    def _leaves_out(self, folder: str, entries: dict[str, os.DirEntry[str]]) -> bool:
        if folder in self._entered or folder in self._named:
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
        # Some call their virtual environment `.env`.
        return is_in_secret or (paths.is_hidden_name(entry.name) and not dependencies.is_environment(Path(entry)))

    def _hide(self, path: str, entry: os.DirEntry[str]) -> None:
        self.hidden.add(path)
        # The secret may be a link to something with a harmless name.
        if entry.is_symlink() and paths.is_within(real := os.path.realpath(entry), str(self.root)):
            target = paths.relative(real, str(self.root))
            if target and target not in self._tracked_anywhere:
                self._behind_links.add(target)
                if target not in self._entered:
                    self.hidden.add(target)

    def _is_behind_a_link(self, path: str) -> bool:
        return path not in self._tracked_anywhere and paths.is_under(path, self._behind_links)

    def _note_repository(self, folder: str) -> None:
        """A submodule or a nested repository has tracked files of its own."""
        if source := anyio.from_thread.run(repository.source_at, self.root / folder):
            self.repositories[folder] = source
            tracked = [f"{folder}/{path}" for path in anyio.from_thread.run(source.git.names, "ls-files", "-z")]
            self._tracked_anywhere.update(tracked)
            self._entered |= paths.parents_of(tracked)


def is_cache(folder: Path) -> bool:
    return folder.name == "__pycache__" or os.path.lexists(folder / "CACHEDIR.TAG")


def is_git_folder(names: Collection[str]) -> bool:
    """By its content, since a bare repository can have any name."""
    return "HEAD" in names and ({"objects", "refs"} <= set(names) or {"commondir", "gitdir"} <= set(names))
