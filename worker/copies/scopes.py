"""Applying a run's changes to the user's folder, as far as its write scopes allow.

A change is applied only if it lies in a scope, no link leads to it, it is in no `.git`, and the user's file is still
the one that the run saw. Any other changed file is moved aside and named. Doing it all twice does no harm.
Everything here blocks.
"""

import filecmp
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Self, TypeAlias

from msgspec import Struct

from shared import files, paths, text
from shared.tasks.endings import Writes
from worker.copies import dependencies, wording
from worker.copies.live import Live
from worker.sandbox import layers

# A file's inode, size and times, of which any write changes one.
Signature: TypeAlias = tuple[int, int, int, int]

_EXECUTABLE = stat.S_IXUSR | stat.S_IXGRP | stat.S_IXOTH


class Baseline(Struct):
    """One copy as the agent found it. All paths but the first two are relative to both of those."""

    root: str
    tree: str
    top: str
    scopes: list[str]
    # The files in the scopes that the run can see, as they were in the user's folder.
    theirs: dict[str, Signature]
    # Every file and folder in the copy.
    ours: dict[str, Signature]
    folders: list[str]
    hidden: list[str]
    # Where the writes to each large folder and to each borrowed folder are.
    layers: dict[str, str]
    borrowed: dict[str, str]
    began_ns: int

    @classmethod
    def of(cls, live: Live) -> Self:
        copy, listing, scopes = live.copy, live.listing, list(live.scopes)
        theirs = {
            path: _signature(entry.stat(follow_symlinks=False))
            for path, entry in listing.files.items()
            if paths.is_under(path, scopes)
        }
        ours, folders = _survey(copy.tree, copy.borrowed)
        return cls(
            root=str(copy.root),
            tree=str(copy.tree),
            top=copy.top,
            scopes=scopes,
            theirs=theirs,
            ours=ours,
            folders=folders,
            hidden=sorted(listing.hidden),
            layers=live.layers,
            borrowed=copy.borrowed,
            began_ns=files.time_on_disk(copy.host.scratch.root),
        )


def apply(baselines: list[Baseline], kept_in: Path) -> Writes:
    applied: list[str] = []
    kept: list[str] = []
    for baseline in baselines:
        application = _Application(baseline, kept_in)
        application.run()
        applied += application.applied
        kept += application.kept
    sections = [
        wording.section("Applied:", applied),
        wording.section(
            f"Not applied. The run's files are kept in {kept_in}:" if kept_in.exists() else "Not applied:", kept
        ),
    ]
    summary = "\n".join(filter(None, sections)) or "No changes."
    return Writes(len(applied), len(kept), str(kept_in) if kept_in.exists() else None, text.visible(summary))


class _Application:
    def __init__(self, baseline: Baseline, kept_in: Path) -> None:
        self._baseline = baseline
        self._root = Path(baseline.root)
        self._hidden = set(baseline.hidden)
        self._kept_in = kept_in / baseline.root.lstrip("/")
        self.applied: list[str] = []
        self.kept: list[str] = []

    def run(self) -> None:
        baseline, tree = self._baseline, Path(self._baseline.tree)
        files.open_up(tree)
        now, folders = _survey(tree, baseline.borrowed)
        changed = {path: tree / path for path, signature in now.items() if baseline.ours.get(path) != signature}
        # A pipe or a socket in a file's place is no deletion.
        deleted = {path for path in baseline.ours.keys() - now.keys() if not _is_special(tree / path)}
        for folder, layer in baseline.layers.items():
            written, covered = _changes_in_layer(folder, Path(layer))
            changed |= written
            deleted |= {path for path in baseline.theirs if path not in written and paths.is_under(path, covered)}

        # Deletions come first, since a folder may take a file's place, and a file a folder's.
        for path in sorted(deleted):
            self._change(path, None)
        vanished = {*baseline.folders, *paths.parents_of(deleted)}.difference(folders)
        for place in self._in_scope(sorted(vanished, reverse=True)):
            with suppress(OSError):
                place.rmdir()
        for path in sorted(changed):
            self._change(path, changed[path])
        for place in self._in_scope(sorted(set(folders).difference(baseline.folders))):
            with suppress(OSError):
                place.mkdir()
        for path, holder in baseline.borrowed.items():
            if dependencies.changed_since(Path(holder), baseline.began_ns):
                self._keep(path, Path(holder), "dependencies are only borrowed")

    def _change(self, path: str, source: Path | None) -> None:
        """Give the user's path the content of `source`, or with None delete it."""
        target = self._root / path
        try:
            if _is_same(source, target):
                return
            if obstacle := self._obstacle(path) or self._conflict(path) or self._leads_out(source, target):
                self._keep(path, source, obstacle)
                return
            if source is None:
                target.unlink()
            else:
                _put(source, target)
            self.applied.append(f"{target} (deleted)" if source is None else str(target))
        except OSError as error:
            self._keep(path, source, error.strerror or "it could not be written")

    def _obstacle(self, path: str) -> str | None:
        if not paths.is_under(path, self._baseline.scopes):
            return "outside the scopes"
        if ".git" in str(self._root / path).casefold().split("/"):
            return "in .git"
        if paths.is_under(path, self._hidden):
            return "hidden from the run"
        if not files.has_no_link((self._root / path).parent):
            return "behind a link"
        return None

    def _conflict(self, path: str) -> str | None:
        seen = self._baseline.theirs.get(path)
        try:
            found = _signature((self._root / path).lstat())
        except FileNotFoundError:
            return None if seen is None else "you deleted it meanwhile"
        if seen is None:
            return "the run could not see your file"
        return None if found == seen else "you changed it meanwhile"

    def _leads_out(self, source: Path | None, target: Path) -> str | None:
        """A later run would take such a link for the user's own, and might be shown what it leads to."""
        if source is None or not source.is_symlink():
            return None
        destination = os.path.realpath(target.parent / source.readlink())
        return None if paths.is_within(destination, str(self._root / self._baseline.top)) else "a link that leads out"

    def _in_scope(self, folders: list[str]) -> Iterator[Path]:
        return (self._root / folder for folder in folders if not self._obstacle(folder))

    def _keep(self, path: str, source: Path | None, reason: str) -> None:
        self.kept.append(f"{self._root / path} ({'its deletion; ' if source is None else ''}{reason})")
        target = self._kept_in / path
        if source is not None and files.has_no_link(target.parent) and not os.path.lexists(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            if files.is_folder(source):
                source.rename(target)
            else:
                # It stays in the copy too, so that a second pass does not take it for deleted.
                os.link(source, target, follow_symlinks=False)


def _survey(tree: Path, borrowed: dict[str, str]) -> tuple[dict[str, Signature], list[str]]:
    """A copy's files and folders, but for git's, the caches, and what is borrowed."""

    def enters(path: str) -> bool:
        is_cache = path.rpartition("/")[2] in (".git", "__pycache__") or os.path.lexists(tree / path / "CACHEDIR.TAG")
        return not is_cache and path not in borrowed

    found, folders = {}, []
    for path, entry in files.walk(tree, enters):
        with suppress(OSError):
            if entry.is_symlink() or entry.is_file():
                found[path] = _signature(entry.stat(follow_symlinks=False))
            elif entry.is_dir() and (enters(path) or path in borrowed):
                folders.append(path)
    return found, folders


def _changes_in_layer(folder: str, layer: Path) -> tuple[dict[str, Path], set[str]]:
    """The files that were written, and the paths whose lower files no longer show."""
    files.open_up(layer)
    written, covered = {}, set()
    for name, entry in files.walk(layer, lambda path: not dependencies.is_cache(path)):
        path = str(Path(folder, name))
        if entry.is_symlink() or entry.is_file():
            written[path] = Path(entry)
        if layers.hides_what_is_below(entry):
            covered.add(path)
    return written, covered


def _is_same(source: Path | None, target: Path) -> bool:
    if source is None or not os.path.lexists(target):
        return source is None and not os.path.lexists(target)
    if source.is_symlink() or target.is_symlink():
        return source.is_symlink() and target.is_symlink() and source.readlink() == target.readlink()
    has_same_mode = not (source.stat().st_mode ^ target.stat().st_mode) & stat.S_IXUSR
    return has_same_mode and filecmp.cmp(source, target, shallow=False)


def _put(source: Path, target: Path) -> None:
    """All of it or none. A file that is replaced keeps its permissions, but for whether it can be run."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".solar-{os.urandom(4).hex()}")
    try:
        if source.is_symlink():
            draft.symlink_to(source.readlink())
        else:
            mode = source.stat().st_mode & 0o777
            with source.open("rb") as reading, draft.open("xb") as writing:
                if target.is_file() and not target.is_symlink():
                    old = target.stat()
                    mode = (old.st_mode & 0o666) | (mode & _EXECUTABLE & (old.st_mode >> 2))
                    with suppress(PermissionError):
                        os.fchown(writing.fileno(), old.st_uid, old.st_gid)
                os.fchmod(writing.fileno(), mode)
                shutil.copyfileobj(reading, writing)
                writing.flush()
                os.fsync(writing.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _is_special(path: Path) -> bool:
    with suppress(OSError):
        return files.has_no_link(path.parent) and not stat.S_ISDIR(path.lstat().st_mode)
    return False


def _signature(status: os.stat_result) -> Signature:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
