"""A run that edits a worktree of its own: a copy that starts from a commit, and whose work goes on a branch."""

import os
import shutil
from pathlib import Path

from shared.base import concurrency, files, paths, text
from shared.git.commands import Git, GitError
from shared.installation.providers import SHELL
from shared.tasks.endings import RunReport
from worker.base.failure import Failure
from worker.copies import dependencies, merges, repository, source_repository, wording
from worker.copies.branches import Branches
from worker.copies.copy import Copy, Host
from worker.copies.live_files import LiveFiles
from worker.copies.manifest import Manifest
from worker.copies.repository import Checkout
from worker.copies.source_repository import SourceRepository
from worker.copies.worktree import Worktree
from worker.run.workplaces import start
from worker.run.workplaces.base import Workplace

_ANSWER_CHARS_IN_MESSAGE = 2000


class WorktreeWorkplace(Workplace):
    @property
    def worktree(self) -> Worktree:
        return Worktree(self.task, self.home, self.scratch)

    @property
    def own_folders(self) -> list[Path]:
        return [*super().own_folders, self.worktree.tree, self.worktree.folders.layers]

    async def prepare(self, host: Host) -> None:
        self.require_folder(self.spec.checkout)
        worktree, git = self.worktree, await Git.around(self.spec.checkout)
        earlier = worktree.record()
        await worktree.retire(git)
        self._source = source = await SourceRepository.of(git)
        if "refs/heads/solar" in source.refs:
            message = "Git can make no branch solar/ID beside one called solar. Rename that one."
            raise Failure("worktree_failed", message)
        worktree.folders.state.mkdir(parents=True)
        copy = Copy(git.root, worktree.tree, host, is_writable=True)
        copy.layers = worktree.folders.layers
        self.copies, self.folder = [copy], copy.inside(self.spec.folder)
        self.other_folders = [str(copy.place)]

        self._record = record = await self._choose_start(source, host)
        if earlier is not None and record.old_tip is not None:
            record.conflicts += await merges.still_marked(git, record.checkout.commit, earlier.conflicts)
        borrowed, _ = await concurrency.both(self._pin_and_find_dependencies(git), self._check_out(copy))
        for submodule in record.checkout.with_submodules()[1:]:
            if inner := await repository.source_at(git.root / submodule.path):
                borrowed += [f"{submodule.path}/{path}" for path in await dependencies.find(inner.git)]
        if self.spec.repository is None:
            # Its folder is the top, or version 0.1.0 stored it, whose consent covers no untracked file outside that.
            borrowed = [path for path in borrowed if paths.is_under(path, [copy.relative(self.spec.folder)])]
        await self._add_untracked(copy, borrowed)
        folder = copy.tree / copy.relative(self.spec.folder)
        if not all(files.has_no_link(path) for path in (folder, *(copy.tree / scope for scope in record.scopes))):
            raise Failure("worktree_failed", "On the task's branch, its folder or one of its scopes is a link.")
        folder.mkdir(parents=True, exist_ok=True)
        record.excluded, record.borrowed = copy.excluded, copy.borrowed
        self._hide_from_git(record.excluded)
        worktree.save_indexes(record.checkout)
        self._describe(copy)

    async def begin(self) -> None:
        record = self._record
        if self.setup_command:
            await self.worktree.note_setup_output(record, self._source)
            self._hide_from_git([*record.excluded, *record.setup_output])
        self.worktree.save(record)

    async def conclude(self, report: RunReport, answer: str = "") -> None:
        worktree = self.worktree
        if (record := worktree.record()) is None:
            if worktree.folders.state.exists():
                await worktree.retire(await Git.around(self.spec.checkout))  # It was never finished.
            return
        if record.run_id != self.run_id:
            return
        try:
            report.worktree = record.changes or await worktree.take_out(record, self._message(answer, record))
        except (GitError, OSError) as error:
            retry = f"Solar tries again when the task is requeued or archived, if {record.root} is where it was."
            raise Failure("worktree_failed", f"{error}\nIts files are only in {worktree.tree}. {retry}") from None
        if record.conflicts:
            git = await Git.around(record.root)
            if unresolved := await merges.still_marked(git, report.worktree.commit, record.conflicts):
                heading = "The conflicts between its dependencies' work are still marked in:"
                raise Failure("merge_unresolved", wording.section(heading, unresolved))

    async def _choose_start(self, source: SourceRepository, host: Host) -> Manifest:
        """The record of a copy that is yet to be made."""
        task, spec, git, pin = self.task, self.spec, source.git, self.worktree.pin
        own = Branches(source, task.id)
        # A retry and each occurrence of a recurrence begin again. A requeue, or a run that was put off, goes on.
        is_afresh = not task.deferrals and bool(task.retries_used or spec.recurrence)
        if is_afresh:
            await own.drop_merged()
        old_tip = None if is_afresh else own.latest_tip
        continued, awaited = await self.store.read_inline(start.earlier_work, spec)
        origin = await start.origin(spec, source, self.with_snapshot(git), pin)
        first = old_tip or await start.continued(spec, source, continued, origin) or origin
        if first is None:
            message = f"It starts from {spec.from_ref or 'HEAD'}, which the repository no longer has."
            raise Failure("worktree_failed", message)
        origin = origin or await source.commit_named(None) or first
        given = [first, *filter(None, [await start.awaited(source, changes) for changes in awaited])]
        commit, conflicts = await merges.combine(source, host, task.id, pin, given)
        return Manifest(
            task_id=task.id,
            run_id=self.run_id,
            root=str(git.root),
            checkout=Checkout("", commit),
            is_sandboxed=task.sandboxed,
            branch=own.unused if is_afresh else own.latest,
            old_tip=old_tip,
            base=origin if first == origin else await git.find("merge-base", origin, commit) or first,
            from_ref=spec.from_ref,
            given=given,
            conflicts=conflicts,
            scopes=[paths.relative(scope, str(git.root)) for scope in spec.scopes if spec.provider != SHELL],
        )

    async def _pin_and_find_dependencies(self, git: Git) -> list[str]:
        await git.run("update-ref", self.worktree.pin, self._record.checkout.commit)
        return await dependencies.find(git)

    async def _check_out(self, copy: Copy) -> None:
        record, source = self._record, self._source
        git = repository.make(copy, source, "", record.checkout.commit, record.branch)
        record.checkout = await repository.check_out(copy, source, git, record.checkout.commit)
        for checkout in record.checkout.with_submodules():
            source_repository.add_trailer_hook(copy.tree / checkout.path / ".git", self.task.id)

    async def _add_untracked(self, copy: Copy, borrowed: list[str]) -> None:
        """Its dependencies, and whatever else the repository's settings name that the commit does not have."""

        def is_addable(path: str) -> bool:
            is_free = not os.path.lexists(copy.tree / path) and files.has_no_link((copy.tree / path).parent)
            return is_free and (copy.root / path).exists() and files.has_no_link((copy.root / path).parent)

        for path in borrowed:
            await dependencies.borrow(copy, path)
        settings = self.spec.from_repository(sandboxed=self.task.sandboxed)
        named = [path for path in paths.outermost(settings.borrow) if is_addable(path) and path not in copy.excluded]
        if named:
            live = LiveFiles(copy, named)
            await live.look(None, None)
            await live.bring(None)
            copy.excluded += named
            copy.borrowed |= {path: str(copy.tree / path) for path in named} | live.layers
        self._record.included = [
            path for path in settings.included if is_addable(path) and (copy.root / path).is_file()
        ]
        for path in self._record.included:
            (copy.tree / path).parent.mkdir(parents=True, exist_ok=True)
            # People keep one `.env` for several checkouts, and link to it.
            shutil.copy2(copy.root / path, copy.tree / path)
        copy.excluded += self._record.included

    def _hide_from_git(self, excluded: list[str]) -> None:
        for checkout in self._record.checkout.with_submodules():
            source_repository.exclude(
                self.worktree.tree / checkout.path / ".git", paths.within(excluded, checkout.path)
            )

    def _describe(self, copy: Copy) -> None:
        record = self._record
        where = "" if copy.is_at_own_path else f" It lies at {copy.place}, and stands for {copy.root}."
        self.context += [
            f"This is a private copy of the user's repository, on the branch {record.branch}.{where} You can run its "
            "tests and use git. Whatever you leave uncommitted is committed for you when you finish.",
            wording.section("Only changes inside these are kept:", (str(copy.place / path) for path in record.scopes)),
            wording.section(
                "The work of the tasks that this one depends on is merged in. These files had conflicts, and were "
                "committed as git left them. Resolve them first:",
                record.conflicts,
            ),
        ]

    def _message(self, answer: str, record: Manifest) -> str:
        """The agent's own account goes in too, unless it has seen secrets that it may quote."""
        if self.spec.provider == SHELL or record.included:
            return self.task.title
        return f"{self.task.title}\n\n{text.inert(answer[:_ANSWER_CHARS_IN_MESSAGE])}".strip()
