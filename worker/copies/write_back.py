"""Applying a run's changes to the user's folder, as far as its write scopes allow.

A task with write scopes works in a private copy, while the user may go on editing the original. Just before the agent
starts, `ScopeBaseline` records a stamp (inode, size and times) for two sets of files: `ours`, the files in the copy,
and `theirs`, the user's files inside the scopes. The baseline is saved on disk, so the next worker can use it after a
crash.

When the run is over, `apply` scans the copy again. A file whose stamp differs from `ours` was written by the run, and
a file that is missing was deleted. A folder that was too large to copy lies under an overlay. Its writes are the new
files in the overlay's layer, and its deletions are the layer's whiteouts.

A change is applied only if all of these hold:

- The path lies in a scope, is not in a `.git`, was not hidden from the run, and is not reached through a link.
- The user's file still has its stamp in `theirs`, so no edit that the user made meanwhile is overwritten.
- The user's file has no uncommitted work that the run may have put in a stash.
- The new file is not a link that leads out of the copied folder.

Nothing is lost either way. A change that is not applied is named in the summary, and the run's version is kept in the
folder `refused`. Before one of the user's files is replaced or deleted, it is saved in the folder `replaced`, unless
git has it. A file that already has the run's content is skipped, so applying everything a second time does no harm.

Everything in this module blocks.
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
from worker.copies.secret_guard import SecretExposed, SecretGuard
from worker.sandbox import layers

_EXECUTABLE = stat.S_IXUSR | stat.S_IXGRP | stat.S_IXOTH


class ScopeBaseline(Struct, kw_only=True):
    """One copy as the agent found it. Paths are relative to both `root` and `tree`."""

    root: str
    tree: str
    top: str
    # The absolute path of the user's folder that was copied or, if that did not exist, of its nearest parent that did.
    anchor: str
    scopes: list[str]
    # The user's own files that lie in the scopes and that the run can see.
    theirs: dict[str, Stamp]
    # Those of the user's files in `theirs` whose content git does not have.
    uncommitted: list[str]
    # Every file and folder in the copy.
    ours: dict[str, Stamp]
    folders: list[str]
    hidden: list[str]
    # The paths that are mounted from the user's folder, and so have only a placeholder in the copy.
    lent: list[str]
    # For each large folder and each borrowed folder, the folder that receives the run's writes to it.
    layers: dict[str, str]
    borrowed: dict[str, str]
    began_ns: int

    @classmethod
    def capture(cls, live: LiveFiles) -> Self:
        copy = live.copy
        scopes = list(live.scopes)
        in_scope = {path: entry for path, entry in live.listing.files.items() if paths.is_under(path, scopes)}
        scan = _FolderScan(copy.tree, {*copy.borrowed, *copy.lent}, scopes)
        top = copy.root / copy.top
        return cls(
            root=str(copy.root),
            tree=str(copy.tree),
            top=copy.top,
            anchor=str(next(folder for folder in (top, *top.parents) if folder.is_dir())),
            scopes=scopes,
            theirs={path: file_stamps.from_stat(entry.stat(follow_symlinks=False)) for path, entry in in_scope.items()},
            uncommitted=[path for path in in_scope if not live.is_committed(path)],
            ours=scan.files,
            folders=scan.folders,
            hidden=sorted(live.listing.hidden),
            lent=copy.lent,
            layers=live.layers,
            borrowed=copy.borrowed,
            began_ns=files.time_on_disk(copy.confinement.scratch.root),
        )


def apply(baselines: list[ScopeBaseline], kept_in: Path, removed: Collection[str], secrets: SecretGuard) -> Writes:
    """Apply the changes in each copy, and report them. Refused and replaced files are saved under `kept_in`.

    `removed` are the files that Solar itself removed from the copies to free the disk. They do not count as deleted.
    If the run has let a secret out, or any change holds one, none is applied.
    """
    appliers = [_ChangeApplier(baseline, kept_in, removed) for baseline in baselines]
    applied: list[str] = []
    refused: list[str] = []
    exposure = secrets.exposure
    for applier in appliers:
        exposure = exposure or applier.find_secret(secrets)
    for applier in appliers:
        applier.run(is_withheld=exposure is not None)
        applied += applier.applied
        refused += applier.refused
    sections = [wording.section("Applied:", applied), wording.section("Not applied:", refused)]
    if (kept_in / "refused").exists():
        sections.append(f"The run's versions of those are in {kept_in / 'refused'}.")
    if (kept_in / "replaced").exists():
        sections.append(f"Your own versions of files that git did not have are in {kept_in / 'replaced'}.")
    summary = "\n".join(filter(None, sections)) or "No changes."
    return Writes(
        applied_files=len(applied),
        kept_files=len(refused),
        kept_in=str(kept_in) if kept_in.exists() else None,
        summary=text.reveal_invisible(summary),
    )


class _FolderScan:
    """The contents of a copy or of an overlay's layer, without git's own folders, caches and the `skipped` paths."""

    def __init__(self, top: Path, skipped: Collection[str], scopes: Collection[str], prefix: str = "") -> None:
        self.files: dict[str, Stamp] = {}
        self.folders: list[str] = []
        self.caches: list[str] = []
        # In an overlay's layer, these are the paths at which the user's files underneath no longer show.
        self.covered: set[str] = set()
        named = {*scopes, *paths.parents_of(scopes)}

        def enters(name: str) -> bool:
            path = prefix + name
            if Path(path).name == ".git" or path in skipped:
                return False
            if path not in named and listing.is_cache(top / name):
                self.caches.append(path)
                return False
            self.folders.append(path)
            return True

        for name, entry in files.unlock_and_walk(top, enters):
            with suppress(OSError):
                if (entry.is_symlink() or entry.is_file()) and prefix + name not in skipped:
                    self.files[prefix + name] = file_stamps.from_stat(entry.stat(follow_symlinks=False))
                if layers.hides_what_is_below(entry):
                    self.covered.add(prefix + name)


class _ChangeApplier:
    """Applies the changes in one copy, and collects a line of the summary for each in `applied` or `refused`."""

    def __init__(self, baseline: ScopeBaseline, kept_in: Path, removed: Collection[str]) -> None:
        self._baseline = baseline
        self._root = Path(baseline.root)
        self._tree = Path(baseline.tree)
        self._hidden = set(baseline.hidden)
        self._uncommitted = set(baseline.uncommitted)
        self._kept_in = kept_in
        self._removed = removed
        self._has_stash = bool(agent_refs.read(self._tree / ".git").stashes)
        self._changed_folders: set[Path] = set()
        self._is_withheld = False
        self._scan = _FolderScan(self._tree, {*baseline.borrowed, *baseline.lent}, baseline.scopes)
        self._written, self._deleted = self._find_changes(self._scan)
        self.applied: list[str] = []
        self.refused: list[str] = []

    def find_secret(self, secrets: SecretGuard) -> SecretExposed | None:
        """Return an exposure if a change that would be applied puts a secret into a file."""
        for path, source in self._written.items() if secrets.has_values else ():
            origins = set() if self._path_problem(path) else _secrets_in(source, secrets)
            if origins:
                origins -= _secrets_in(self._root / path, secrets)
            if origins:
                return secrets.record_exposure(f"Its version of {path}", min(origins))
        return None

    def run(self, *, is_withheld: bool) -> None:
        self._is_withheld = is_withheld
        baseline = self._baseline
        scan = self._scan
        written = self._written
        deleted = self._deleted
        # Deletions come first, because a folder may take the place of a file, and a file that of a folder.
        for path in sorted(deleted):
            self._apply_change(path, None)
        self._remove_folders({*baseline.folders, *paths.parents_of(deleted)}.difference(scan.folders, scan.caches))
        for path in sorted(written):
            self._apply_change(path, written[path])
        new_folders = set(scan.folders).difference(baseline.folders)
        for folder in self._allowed_folders(sorted(new_folders)):
            with suppress(OSError):
                folder.mkdir()
        for path in scan.caches:
            if not (dependencies.is_cache(path) or self._path_problem(path)):
                self._refuse(path, None, "a tool's cache, which is not kept")
        for path, write_folder in baseline.borrowed.items():
            if any(dependencies.changes_since(Path(write_folder), baseline.began_ns)):
                self._refuse(path, Path(write_folder), "dependencies are only borrowed")
        # The copy is about to be removed, so a power cut must not be able to undo a rename or a deletion.
        for changed_folder in self._changed_folders:
            with suppress(OSError):
                files.sync_folder(changed_folder)

    def _find_changes(self, scan: _FolderScan) -> tuple[dict[str, Path], set[str]]:
        """Return the files that the agent wrote, each with the location of its content, and those that it deleted."""
        baseline = self._baseline
        written = {path: self._tree / path for path, stamp in scan.files.items() if baseline.ours.get(path) != stamp}
        missing = baseline.ours.keys() - scan.files.keys()
        deleted = {path for path in missing if f"{self._tree}/{path}" not in self._removed}
        for folder, layer in baseline.layers.items():
            upper = _FolderScan(Path(layer), (), baseline.scopes, prefix=f"{folder}/".lstrip("/"))
            for path, (*_, changed_ns) in upper.files.items():
                if changed_ns > baseline.began_ns:
                    written[path] = Path(layer, paths.relative(path, folder))
            for path in baseline.theirs:
                if path not in upper.files and paths.is_under(path, upper.covered):
                    deleted.add(path)
        return written, deleted

    def _remove_folders(self, folders: set[str]) -> None:
        """Remove each of these folders of the user's if it is empty, or holds nothing but bytecode."""
        for folder in self._allowed_folders(sorted(folders, reverse=True)):
            with suppress(OSError):
                if [entry.name for entry in folder.iterdir()] == ["__pycache__"] and files.has_no_link(folder):
                    files.remove_tree(folder / "__pycache__")
                folder.rmdir()

    def _apply_change(self, path: str, source: Path | None) -> None:
        """Give the user's file the content of `source`, or delete it if `source` is None."""
        target = self._root / path
        try:
            if _is_same(source, target):
                return
            reason = self._path_problem(path) or self._conflict(path) or self._link_problem(source, target)
            if reason:
                self._refuse(path, source, reason if source else f"its deletion; {reason}")
                return
            if path in self._uncommitted:
                self._keep(target, "replaced", path)
            if source is None:
                target.unlink()
                self.applied.append(f"{target} (deleted)")
            else:
                _copy_atomically(source, target)
                self.applied.append(str(target))
            self._changed_folders.update(folder for folder in target.parents if folder.is_relative_to(self._root))
        except OSError as error:
            self._refuse(path, source, error.strerror or "it could not be written")

    def _path_problem(self, path: str) -> str | None:
        """Return why nothing may be written at this path, or None if it may."""
        if self._is_withheld:
            return "the run let a secret out"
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
        """Return why a change to this path would undo something that the user did, or None if it would not."""
        stamp_before = self._baseline.theirs.get(path)
        stamp_now = file_stamps.read(self._root / path)
        if stamp_now == stamp_before:
            if self._has_stash and path in self._uncommitted:
                return "the run left your uncommitted work in a stash"
            return None
        if stamp_now is None:
            return "you deleted it meanwhile"
        if stamp_before is None:
            return "the run could not see your file"
        return "you changed it meanwhile"

    def _link_problem(self, source: Path | None, target: Path) -> str | None:
        """Return a reason to refuse `source` if it is a link that leads out of the copied folder.

        A later run would treat such a link as the user's own, and might be shown what it leads to.
        """
        if source is None or not source.is_symlink():
            return None
        destination = os.path.realpath(target.parent / source.readlink())
        return None if paths.is_within(destination, str(self._root / self._baseline.top)) else "a link that leads out"

    def _allowed_folders(self, folders: list[str]) -> Iterator[Path]:
        return (self._root / folder for folder in folders if not self._path_problem(folder))

    def _refuse(self, path: str, source: Path | None, reason: str) -> None:
        self.refused.append(f"{self._root / path} ({reason})")
        if source is not None:
            self._keep(source, "refused", path)

    def _keep(self, source: Path, kind: str, path: str) -> None:
        """Save a file or folder for the user, under `refused` or `replaced`, unless an earlier pass has saved it."""
        target = self._kept_in / kind / self._root.relative_to("/") / path
        if os.path.lexists(target) or not files.has_no_link(target.parent):
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        if files.is_folder(source):
            source.rename(target)
        elif kind == "refused":
            # The file stays in the copy too, so that a second pass does not think that the run deleted it.
            os.link(source, target, follow_symlinks=False)
        else:
            _copy_atomically(source, target)
            files.sync_folder(target.parent)


def _secrets_in(path: Path, secrets: SecretGuard) -> set[str]:
    with suppress(OSError), files.open_untrusted(path) as file:
        return secrets.origins_in_file(file)
    return set()


def _is_same(source: Path | None, target: Path) -> bool:
    """Return whether `target` already equals `source`. If `source` is None, that means that it does not exist."""
    if source is None:
        return not os.path.lexists(target)
    if not os.path.lexists(target):
        return False
    if source.is_symlink() or target.is_symlink():
        return source.is_symlink() and target.is_symlink() and source.readlink() == target.readlink()
    has_same_mode = (source.stat().st_mode & stat.S_IXUSR) == (target.stat().st_mode & stat.S_IXUSR)
    return has_same_mode and filecmp.cmp(source, target, shallow=False)


def _copy_atomically(source: Path, target: Path) -> None:
    """Copy a file or a link. A file that is replaced keeps its permissions, except for whether it is executable."""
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
                    # Only those who could read the old file may execute the new one. The shift lines the bits up.
                    execute_bits = mode & _EXECUTABLE & (old.st_mode >> 2)
                    mode = (old.st_mode & 0o666) | execute_bits
                    with suppress(PermissionError):
                        os.fchown(writing.fileno(), old.st_uid, old.st_gid)
                os.fchmod(writing.fileno(), mode)
                shutil.copyfileobj(reading, writing)
                writing.flush()
                os.fsync(writing.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
