"""Applying a run's changes to the user's folder, as far as its write scopes allow.

A change is applied only if it lies in a scope, no link leads to it, it is in no `.git`, and the user's file is still
the one that the run saw. Any other changed file is put aside and named. So is each of the user's files that is
replaced or deleted, unless git has it. Doing it all twice does no harm. Everything here blocks.
"""

import filecmp
import os
import shutil
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Self

from msgspec import Struct

from shared.base import files, paths, text
from shared.tasks.endings import Writes
from worker.copies import agent_refs, dependencies, file_stamps, listing, wording
from worker.copies.file_stamps import Stamp
from worker.copies.live_files import LiveFiles
from worker.sandbox import layers

_EXECUTABLE = stat.S_IXUSR | stat.S_IXGRP | stat.S_IXOTH


class ScopeBaseline(Struct, kw_only=True):
    """One copy as the agent found it. Paths are relative to both `root` and `tree`."""

    root: str
    tree: str
    top: str
    # The whole path of the user's folder that the copy stands for, or of the nearest above it that existed.
    anchor: str
    scopes: list[str]
    # The files in the scopes that the run can see, as they were in the user's folder, and those that git lacks.
    theirs: dict[str, Stamp]
    uncommitted: list[str]
    # Every file and folder in the copy.
    ours: dict[str, Stamp]
    folders: list[str]
    hidden: list[str]
    # What is mounted from the user's folder, and so has only a stand-in in the copy.
    lent: list[str]
    # Where the writes to each large folder and to each borrowed folder are.
    layers: dict[str, str]
    borrowed: dict[str, str]
    began_ns: int

    @classmethod
    def of(cls, live: LiveFiles) -> Self:
        copy, scopes = live.copy, list(live.scopes)
        in_scope = {path: entry for path, entry in live.listing.files.items() if paths.is_under(path, scopes)}
        found = _Survey(copy.tree, {*copy.borrowed, *copy.lent}, scopes)
        top = copy.root / copy.top
        return cls(
            root=str(copy.root),
            tree=str(copy.tree),
            top=copy.top,
            anchor=str(next(folder for folder in (top, *top.parents) if folder.is_dir())),
            scopes=scopes,
            theirs={path: file_stamps.of(entry.stat(follow_symlinks=False)) for path, entry in in_scope.items()},
            uncommitted=[path for path in in_scope if not live.is_committed(path)],
            ours=found.files,
            folders=found.folders,
            hidden=sorted(live.listing.hidden),
            lent=copy.lent,
            layers=live.layers,
            borrowed=copy.borrowed,
            began_ns=files.time_on_disk(copy.host.scratch.root),
        )


def apply(baselines: list[ScopeBaseline], kept_in: Path, removed: Collection[str]) -> Writes:
    """`removed` are the files that Solar itself took out of the copies to free the disk. They are no deletions."""
    applications = [_Application(baseline, kept_in, removed) for baseline in baselines]
    for application in applications:
        application.run()
    applied = [line for application in applications for line in application.applied]
    refused = [line for application in applications for line in application.refused]
    sections = [wording.section("Applied:", applied), wording.section("Not applied:", refused)]
    if (kept_in / "refused").exists():
        sections.append(f"The run's versions of those are in {kept_in / 'refused'}.")
    if (kept_in / "replaced").exists():
        sections.append(f"Your own versions of files that git did not have are in {kept_in / 'replaced'}.")
    summary = "\n".join(filter(None, sections)) or "No changes."
    return Writes(len(applied), len(refused), str(kept_in) if kept_in.exists() else None, text.visible(summary))


class _Survey:
    """What a folder of the run's holds, but for git's own folders, the caches, and what is `passed_over`."""

    def __init__(self, top: Path, passed_over: Collection[str], scopes: Collection[str], prefix: str = "") -> None:
        self.files: dict[str, Stamp] = {}
        self.folders: list[str] = []
        self.caches: list[str] = []
        # In a layer: the paths whose lower files no longer show.
        self.covered: set[str] = set()
        named = {*scopes, *paths.parents_of(scopes)}

        def enters(name: str) -> bool:
            path = prefix + name
            if Path(path).name == ".git" or path in passed_over:
                return False
            is_cache = path not in named and listing.is_cache(top / name)
            (self.caches if is_cache else self.folders).append(path)
            return not is_cache

        for name, entry in files.open_up(top, enters):
            with suppress(OSError):
                if (entry.is_symlink() or entry.is_file()) and prefix + name not in passed_over:
                    self.files[prefix + name] = file_stamps.of(entry.stat(follow_symlinks=False))
                if layers.hides_what_is_below(entry):
                    self.covered.add(prefix + name)


class _Application:
    def __init__(self, baseline: ScopeBaseline, kept_in: Path, removed: Collection[str]) -> None:
        self._baseline = baseline
        self._root, self._tree = Path(baseline.root), Path(baseline.tree)
        self._hidden, self._uncommitted = set(baseline.hidden), set(baseline.uncommitted)
        self._kept_in = kept_in
        self._removed = removed
        self._has_stash = bool(agent_refs.read(self._tree / ".git").stashes)
        self.applied: list[str] = []
        self.refused: list[str] = []

    def run(self) -> None:
        baseline = self._baseline
        now = _Survey(self._tree, {*baseline.borrowed, *baseline.lent}, baseline.scopes)
        written, deleted = self._changes(now)
        # Deletions come first, since a folder may take a file's place, and a file a folder's.
        for path in sorted(deleted):
            self._change(path, None)
        vanished = {*baseline.folders, *paths.parents_of(deleted)}.difference(now.folders, now.caches)
        for folder in self._allowed(sorted(vanished, reverse=True)):
            with suppress(OSError):
                if [entry.name for entry in folder.iterdir()] == ["__pycache__"] and files.has_no_link(folder):
                    files.remove_tree(folder / "__pycache__")
                folder.rmdir()
        for path in sorted(written):
            self._change(path, written[path])
        for folder in self._allowed(sorted(set(now.folders).difference(baseline.folders))):
            with suppress(OSError):
                folder.mkdir()
        for path in now.caches:
            if not (dependencies.is_cache(path) or self._obstacle(path)):
                self._refuse(path, None, "a tool's cache, which is not kept")
        for path, holder in baseline.borrowed.items():
            if dependencies.changed_since(Path(holder), baseline.began_ns):
                self._refuse(path, Path(holder), "dependencies are only borrowed")

    def _changes(self, now: _Survey) -> tuple[dict[str, Path], set[str]]:
        """The files that the agent wrote, each with where its content is, and those that it deleted."""
        baseline = self._baseline
        written = {path: self._tree / path for path, stamp in now.files.items() if baseline.ours.get(path) != stamp}
        deleted = {
            path for path in baseline.ours.keys() - now.files.keys() if f"{self._tree}/{path}" not in self._removed
        }
        for folder, layer in baseline.layers.items():
            upper = _Survey(Path(layer), (), baseline.scopes, prefix=f"{folder}/".lstrip("/"))
            for path, (*_, changed_ns) in upper.files.items():
                if changed_ns > baseline.began_ns:
                    written[path] = Path(layer, paths.relative(path, folder))
            deleted |= {
                path for path in baseline.theirs if path not in upper.files and paths.is_under(path, upper.covered)
            }
        return written, deleted

    def _change(self, path: str, source: Path | None) -> None:
        """Give the user's path the content of `source`, or with None delete it."""
        target = self._root / path
        try:
            if _is_same(source, target):
                return
            if reason := self._obstacle(path) or self._conflict(path) or self._leads_out(source, target):
                self._refuse(path, source, reason if source else f"its deletion; {reason}")
                return
            if path in self._uncommitted:
                self._keep(target, "replaced", path)
            if source is None:
                target.unlink()
            else:
                _put(source, target)
            self.applied.append(str(target) if source else f"{target} (deleted)")
        except OSError as error:
            self._refuse(path, source, error.strerror or "it could not be written")

    def _obstacle(self, path: str) -> str | None:
        if not paths.is_under(path, self._baseline.scopes):
            return "outside the scopes"
        if ".git" in str(self._root / path).casefold().split("/"):
            return "in .git"
        if paths.is_under(path, self._hidden):
            return "hidden from the run"
        if not Path(self._baseline.anchor).is_dir():
            return "your folder is gone"
        if not files.has_no_link((self._root / path).parent):
            return "behind a link"
        return None

    def _conflict(self, path: str) -> str | None:
        seen, found = self._baseline.theirs.get(path), file_stamps.at(self._root / path)
        if found == seen:
            is_at_stake = self._has_stash and path in self._uncommitted
            return "the run left your uncommitted work in a stash" if is_at_stake else None
        if found is None:
            return "you deleted it meanwhile"
        return "the run could not see your file" if seen is None else "you changed it meanwhile"

    def _leads_out(self, source: Path | None, target: Path) -> str | None:
        """A later run would take such a link for the user's own, and might be shown what it leads to."""
        if source is None or not source.is_symlink():
            return None
        destination = os.path.realpath(target.parent / source.readlink())
        return None if paths.is_within(destination, str(self._root / self._baseline.top)) else "a link that leads out"

    def _allowed(self, folders: list[str]) -> Iterator[Path]:
        return (self._root / folder for folder in folders if not self._obstacle(folder))

    def _refuse(self, path: str, source: Path | None, reason: str) -> None:
        self.refused.append(f"{self._root / path} ({reason})")
        if source is not None:
            self._keep(source, "refused", path)

    def _keep(self, source: Path, kind: str, path: str) -> None:
        target = self._kept_in / kind / self._root.relative_to("/") / path
        if os.path.lexists(target) or not files.has_no_link(target.parent):
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        if files.is_folder(source):
            source.rename(target)
        elif kind == "refused":
            # It stays in the copy too, so that a second pass does not take it for deleted.
            os.link(source, target, follow_symlinks=False)
        else:
            _put(source, target)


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
