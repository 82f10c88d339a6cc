"""A worktree task's copy after it has been made: taking its work out, and removing it.

The copy outlives its run, until the task runs again or is archived. Beside it lies a record of how it was made.
Whoever finds a copy takes its work out before doing anything else with it, so a crash or an edit by hand loses nothing.
"""

import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import anyio

from shared.base import concurrency, files, paths, text
from shared.git.commands import PLAIN_DIFF, Git
from shared.installation.home import Home
from shared.tasks.endings import BranchChanges
from shared.tasks.model import Task
from worker.base.failure import Failure
from worker.base.scratch import Scratch
from worker.copies import dependencies, file_stamps, json_files, linked_worktrees, wording
from worker.copies.export import WorkExport
from worker.copies.extraction import Extracted, Extraction
from worker.copies.manifest import Folders, Manifest
from worker.copies.repository import Checkout
from worker.copies.source_repository import SourceRepository

_SECOND_NS = 1_000_000_000


class _Scan(NamedTuple):
    # The files and folders that have changed since the record's time, and the folders that have a `.git`.
    written: set[str]
    repositories: list[str]


class Worktree:
    def __init__(self, task: Task, home: Home, scratch: Scratch) -> None:
        self.folders = Folders(home.worktrees / task.id, home.worktrees / f"{task.id}.state")
        self.tree = self.folders.tree
        # The ref that keeps the start from being pruned while a run borrows it.
        self.pin = f"refs/solar/start/{task.id}"
        self._task = task
        self._scratch = scratch

    def save_indexes(self, checkout: Checkout) -> None:
        for one in checkout.with_submodules():
            shutil.copy2(self.tree / one.path / ".git/index", self.folders.index(one))

    def save(self, record: Manifest) -> None:
        """Whatever is written in the copy after this is new work."""
        record.since_ns = files.time_on_disk(self.folders.state)
        json_files.write(self.folders.record, record)

    def record(self) -> Manifest | None:
        return json_files.read(self.folders.record, Manifest) if self.tree.is_dir() else None

    async def note_setup_output(self, record: Manifest, source: SourceRepository) -> None:
        await anyio.to_thread.run_sync(self._scan, record)
        found = await Extraction(record, self.folders, self._scratch, record.checkout, source).uncommitted()
        installed = [path for path in paths.parents_of(found) if dependencies.is_dependency(self.tree / path)]
        record.excluded += paths.outermost([*installed, *(path[:-1] for path in found if path.endswith("/"))])
        record.setup_output = {
            path: file_stamps.at(self.tree / path)
            for path in found
            if not paths.is_under(path.rstrip("/"), record.excluded)
        }

    async def take_out(self, record: Manifest, message: str) -> BranchChanges:
        """Put the run's work on its branch."""
        scan, git = await concurrency.both(anyio.to_thread.run_sync(self._scan, record), Git.around(record.root))
        extracted, branch, side_branches = await self._put_on_branches(record, git, message, scan)
        for path in scan.written.intersection(record.excluded).difference(record.borrowed):
            if (self.tree / path).is_file():
                extracted.refused.append(f"{path} ({record.exclusion(path) or 'only borrowed'})")
        changed = await anyio.to_thread.run_sync(self._drop_unchanged_dependencies, record)
        summary = await self._summary(git, record.base, extracted, side_branches, changed)
        record.changes = BranchChanges(branch, str(self.tree), record.base, extracted.tip, summary, record.from_ref)
        self.save(record)
        await git.find("update-ref", "-d", self.pin)
        return record.changes

    async def retire(self, git: Git) -> None:
        """Remove the copy, if there is one, having first put on some branch whatever it alone holds."""
        if self.tree.exists() and not self.folders.state.exists():
            await linked_worktrees.adopt(git, self._task, self.folders, self._scratch)
        if record := self.record():
            await self._take_out_the_rest(record, git)
        if self.folders.state.exists():
            await git.find("update-ref", "-d", self.pin)
        for folder in (self.tree, self.folders.state):
            if folder.exists():
                self._scratch.discard(folder)

    async def _take_out_the_rest(self, record: Manifest, git: Git) -> None:
        """That is a run's work which could not be taken out when it ended, or what the user has done there since."""
        scan = await anyio.to_thread.run_sync(self._scan, record)
        if record.is_taken_out and not (scan.written or record.has_stranded):
            return
        extracted, _, _ = await self._put_on_branches(record, git, self._task.title, scan)
        self.save(record)
        if extracted.stranded:
            heading = f"{self.tree} holds what Solar cannot commit. Save that, then remove the folder:"
            raise Failure("worktree_failed", wording.section(heading, extracted.stranded))

    async def _put_on_branches(
        self, record: Manifest, git: Git, message: str, scan: _Scan
    ) -> tuple[Extracted, str | None, list[str]]:
        """Also returns the branch that has the work, and a line for each other branch. The caller saves the record."""
        self._scratch.make()
        taking_out = WorkExport(record, self.folders, self._scratch, message, scan.repositories)
        extracted, branch = await taking_out.run(await SourceRepository.of(git))
        record.is_taken_out, record.has_stranded = True, bool(extracted.stranded)
        return extracted, branch, taking_out.side_branches

    def _scan(self, record: Manifest) -> _Scan:
        """Look through the copy, and put right whatever would mislead git or hold it up. It blocks."""
        scan = _Scan({""} if self.tree.stat().st_ctime_ns > record.since_ns else set(), [])
        for path, entry in files.open_up(self.tree, lambda path: path not in record.borrowed):
            if entry.name == ".git" and "/.git/" not in f"/{path}":
                scan.repositories.append(path.rpartition("/")[0])
            with suppress(OSError):
                status = entry.stat(follow_symlinks=False)
                if status.st_ctime_ns > record.since_ns:
                    scan.written.add(path)
                    if record.since_ns:
                        _show_as_changed(Path(entry), status, record.since_ns)
                if not (entry.is_symlink() or entry.is_dir() or entry.is_file()):
                    Path(entry).unlink()  # Git would wait for ever on a pipe.
                elif entry.is_file(follow_symlinks=False) and not status.st_mode & stat.S_IRUSR:
                    Path(entry).chmod(status.st_mode | stat.S_IRUSR)
        return scan

    def _drop_unchanged_dependencies(self, record: Manifest) -> list[str]:
        """They can be large. Returns a line for each that is kept. It blocks."""
        holders = {path: Path(holder) for path, holder in record.borrowed.items()}
        holders = {path: holder for path, holder in holders.items() if files.has_no_link(holder) and holder.is_dir()}
        changed = [path for path, holder in holders.items() if dependencies.changed_since(holder, record.since_ns)]
        for path, holder in holders.items():
            if not any(paths.overlap(path, other) for other in changed) and holder.exists():
                self._scratch.discard(holder)
        # An overlay's work folder holds one of mode 000, which would stop `du` and backup programs.
        for work in list(self.folders.layers.glob("*.work")):
            self._scratch.discard(work)
        return [f"{path} (in {holders[path]})" for path in changed]

    async def _summary(
        self, git: Git, base: str, extracted: Extracted, side_branches: list[str], changed_dependencies: list[str]
    ) -> str:
        stat_options = ("--stat=100", f"--stat-count={wording.MOST_LISTED}")
        until = "until the task runs again or is archived"
        sections = []
        if extracted.tip != base:
            listed = await git.find(*PLAIN_DIFF, *stat_options, base, extracted.tip, "--")
            sections.append("The work is committed, but git could not list its files." if listed is None else listed)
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
        return text.visible("\n".join(filter(None, sections))) or "No changes."


def _show_as_changed(path: Path, status: os.stat_result, since_ns: int) -> None:
    """Git compares times in whole seconds, and would overlook a file that was written in that of its checkout."""
    if status.st_ctime_ns // _SECOND_NS == since_ns // _SECOND_NS:
        os.utime(path, ns=(status.st_atime_ns, since_ns + _SECOND_NS), follow_symlinks=False)
