"""A run that edits a worktree of its own: a copy that starts from a commit, and whose work goes on a branch."""

import os
import shutil
from contextlib import ExitStack
from pathlib import Path

from shared import concurrency, files, paths, text
from shared.git import Git, GitError
from shared.store import Tx
from shared.tasks import rows, runs
from shared.tasks.endings import Changes, Report
from shared.tasks.spec import Spec
from worker.copies import branches, dependencies, lender, merges, packs, repository, wording
from worker.copies.branches import Branches
from worker.copies.copy import Copy, Host
from worker.copies.lender import TRAILER, Lender
from worker.copies.live import Live
from worker.copies.repository import Checkout
from worker.copies.worktree import Record, Worktree
from worker.failure import Failure
from worker.run.stages.base import Stage

_ANSWER_CHARS_IN_MESSAGE = 2000


class WorktreeStage(Stage):
    @property
    def worktree(self) -> Worktree:
        return Worktree(self.task, self.home, self.scratch)

    @property
    def own_folders(self) -> list[Path]:
        return [*super().own_folders, self.worktree.tree, self.worktree.layers]

    async def prepare(self, host: Host) -> None:
        self.require_folder()
        worktree, git = self.worktree, await Git.around(self.spec.folder)
        await worktree.retire(git)
        self._lender = source = await Lender.of(git)
        if "refs/heads/solar" in source.refs:
            raise Failure(
                "worktree_failed", "Git can make no branch solar/ID beside one called solar. Rename that one."
            )
        worktree.state.mkdir(parents=True)
        copy = Copy(git.root, worktree.tree, host, is_writable=True)
        copy.layers = worktree.layers
        self.copies, self.folder = [copy], copy.inside(self.spec.folder)
        self.other_folders = [str(copy.place)]

        self._record, awaited = await self._choose_start(source)
        borrowed, _ = await concurrency.both(self._pin_and_find_dependencies(git), self._check_out(copy, awaited))
        for submodule in self._record.checkout.with_submodules()[1:]:
            if inner := await repository.lender_at(git.root / submodule.path):
                borrowed += [f"{submodule.path}/{path}" for path in await dependencies.find(inner.git)]
        await self._add_untracked(copy, borrowed)
        folder = copy.tree / copy.relative(self.spec.folder)
        if not all(files.has_no_link(path) for path in (folder, *(copy.tree / scope for scope in self._record.scopes))):
            raise Failure("worktree_failed", "On the task's branch, its folder or one of its scopes is a link.")
        folder.mkdir(parents=True, exist_ok=True)
        self._hide_from_git(copy, copy.excluded)
        worktree.save_indexes(self._record.checkout)
        self._describe(copy)

    async def begin(self) -> None:
        copy, record = self.copies[0], self._record
        record.excluded, record.borrowed = copy.excluded, copy.borrowed
        if self.setup_command:
            made = await self.worktree.untracked(record, self._lender)
            record.excluded += made
            self._hide_from_git(copy, made)
        record.began_ns = files.time_on_disk(self.scratch.root)
        self.worktree.save(record)

    async def conclude(self, report: Report, answer: str = "") -> None:
        worktree = self.worktree
        if (record := worktree.record()) is None:
            if worktree.state.exists():
                await worktree.retire(await Git.around(self.spec.folder))  # It was never finished.
            return
        if record.run_id != self.run_id:
            return
        try:
            report.worktree = record.changes or (await worktree.take_out(record, self._message(answer, record)))[0]
        except (GitError, OSError) as error:
            retry = "Solar tries again when the task is requeued or archived."
            raise Failure("worktree_failed", f"{error}\nIts work is only in {worktree.tree}. {retry}") from None
        if record.conflicts:
            git = await Git.around(record.root)
            if unresolved := await merges.still_marked(git, report.worktree.commit, record.conflicts):
                heading = "The conflicts between its dependencies' work are still marked in:"
                raise Failure("merge_unresolved", wording.section(heading, unresolved))

    async def _choose_start(self, source: Lender) -> tuple[Record, list[str]]:
        """The record of a copy that is yet to be made, and the commits of the dependencies that go into it."""
        task, spec, git = self.task, self.spec, source.git
        own = Branches(source, task.id)
        # A retry and each occurrence of a recurrence begin again. A requeue, or a run that was put off, goes on.
        is_afresh = not task.deferrals and bool(task.retries_used or spec.recurrence)
        if is_afresh:
            await own.drop_merged()
        old_tip = None if is_afresh else own.latest_tip
        continued, *awaited = await self.store.glance(_earlier_work, spec)
        start = old_tip or await self._continued_commit(source, continued)
        origin = await self._origin(source)
        if (start := start or origin) is None:
            raise Failure(
                "worktree_failed", f"It starts from {spec.from_ref or 'HEAD'}, which the repository no longer has."
            )
        origin = origin or await source.commit_named(None) or start
        base = origin if start == origin else await git.find("merge-base", origin, start) or start
        commits = [commit for changes in awaited if changes and (commit := await self._awaited_commit(source, changes))]
        scopes = [paths.relative(scope, str(git.root)) for scope in spec.scopes if spec.provider != "shell"]
        record = Record(
            run_id=self.run_id,
            root=str(git.root),
            checkout=Checkout("", start),
            is_sandboxed=task.sandboxed,
            branch=own.unused if is_afresh else own.latest,
            old_tip=old_tip,
            base=base,
            from_ref=spec.from_ref,
            given=[start, *commits],
            scopes=scopes,
        )
        return record, commits

    async def _origin(self, source: Lender) -> str | None:
        if (uncommitted := self.spec.uncommitted) is None:
            return await source.commit_named(self.spec.from_ref)
        if await source.git.commit_of(uncommitted.snapshot) is None:
            with ExitStack() as stack:
                await packs.bring(
                    self.with_snapshot(source.git), source.git, [uncommitted.snapshot], [uncommitted.parent], stack
                )
                await source.git.run("update-ref", self.worktree.pin, uncommitted.snapshot)
        return uncommitted.snapshot

    async def _continued_commit(self, source: Lender, changes: Changes | None) -> str | None:
        if self.spec.continues is None:
            return None
        if changes is None:
            # A run that was lost with its machine's data has reported none.
            return source.refs.get(f"refs/heads/{branches.name(self.spec.continues.task_id)}")
        return source.refs.get(f"refs/heads/{changes.branch}") if changes.branch else await _given(source, changes)

    async def _awaited_commit(self, source: Lender, changes: Changes) -> str | None:
        """None if that task worked in another repository, or changed nothing."""
        if commit := source.refs.get(f"refs/heads/{changes.branch}") or await _given(source, changes):
            return commit
        if changes.commit != changes.base and await source.git.commit_of(changes.base):
            message = (
                f"It depends on the work on {changes.branch or changes.commit}, which the repository does not have."
            )
            raise Failure("worktree_failed", message)
        return None

    async def _pin_and_find_dependencies(self, git: Git) -> list[str]:
        await git.run("update-ref", self.worktree.pin, self._record.checkout.commit)
        return await dependencies.find(git)

    async def _check_out(self, copy: Copy, awaited: list[str]) -> None:
        record, source = self._record, self._lender
        start = record.checkout.commit
        if awaited:
            start, record.conflicts = await merges.combine(source, self.scratch, start, awaited, self.task.id)
            await source.git.run("update-ref", self.worktree.pin, start)
        git = repository.make(copy, source, "", start, record.branch)
        record.checkout = await repository.check_out(copy, source, git, start)
        for checkout in record.checkout.with_submodules():
            hook = copy.tree / checkout.path / ".git/hooks/commit-msg"
            trailer = f"--if-exists doNothing --trailer '{TRAILER}: {self.task.id}'"
            hook.write_text(f'#!/bin/sh\nexec git interpret-trailers --in-place --no-divider {trailer} "$1"\n')
            hook.chmod(0o755)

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
            live = Live(copy, named)
            await live.look(None, None)
            await live.bring(None)
            copy.excluded += named
        self._record.included = [path for path in settings.included if is_addable(path)]
        for path in self._record.included:
            (copy.tree / path).parent.mkdir(parents=True, exist_ok=True)
            # People keep one `.env` for several checkouts, and link to it.
            shutil.copy2(copy.root / path, copy.tree / path)
        copy.excluded += self._record.included

    def _hide_from_git(self, copy: Copy, excluded: list[str]) -> None:
        for checkout in self._record.checkout.with_submodules():
            lender.exclude(copy.tree / checkout.path / ".git", paths.within(excluded, checkout.path))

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

    def _message(self, answer: str, record: Record) -> str:
        """The agent's own account goes in too, unless it has seen secrets that it may quote."""
        if self.spec.provider == "shell" or record.included:
            return self.task.title
        return f"{self.task.title}\n\n{text.inert(answer[:_ANSWER_CHARS_IN_MESSAGE])}".strip()


async def _given(source: Lender, changes: Changes) -> str | None:
    """The commit that a run ended on, if that holds any work and the repository has it."""
    return await source.git.commit_of(changes.commit) if changes.commit != changes.base else None


def _earlier_work(tx: Tx, spec: Spec) -> list[Changes | None]:
    """That of the run which the task continues, and then that of each task which it depends on."""
    continued = runs.continued(tx, spec.continues) if spec.continues else None
    awaited = [runs.current(tx, rows.get(tx, other.task_id)) for other in spec.depends_on]
    return [run.report.worktree if run else None for run in (continued, *awaited)]
