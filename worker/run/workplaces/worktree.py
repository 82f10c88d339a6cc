"""A run that edits a worktree of its own: a copy that starts from a commit, and whose work goes on a branch."""

from pathlib import Path

import anyio

from shared.base import concurrency, files, paths, text
from shared.git.commands import Git, GitError
from shared.installation.providers import SHELL
from shared.tasks.endings import RunReport
from shared.tasks.runs import runs
from worker.base.failure import Failure
from worker.copies import dependencies, merges, repository, source_repository, untracked, wording
from worker.copies.branches import Branches
from worker.copies.copy import Confinement, Copy
from worker.copies.manifest import Manifest
from worker.copies.repository import Checkout
from worker.copies.secret_guard import SecretExposed
from worker.copies.source_repository import SourceRepository
from worker.copies.worktree import Worktree
from worker.run.workplaces import start
from worker.run.workplaces.base import Workplace

_ANSWER_CHARS_IN_MESSAGE = 2000


class WorktreeWorkplace(Workplace):
    # Whether an earlier turn of this run has put work on a branch.
    _has_made_branch = False

    @property
    def worktree(self) -> Worktree:
        return Worktree(self.task, self.home, self.scratch, self.secrets)

    @property
    def own_folders(self) -> list[Path]:
        return [*super().own_folders, self.worktree.tree, self.worktree.folders.layers]

    async def prepare(self, confinement: Confinement) -> None:
        self.require_folder(self.spec.checkout)
        self.context = []  # A fix round prepares the workplace again.
        worktree = self.worktree
        git = await Git.discover(self.spec.checkout)
        earlier = worktree.read_manifest()
        await worktree.retire(git)
        self._source = source = await SourceRepository.read(git)
        if "refs/heads/solar" in source.refs:
            message = "Git can make no branch solar/ID beside one called solar. Rename that one."
            raise Failure("worktree_failed", message)
        worktree.folders.state.mkdir(parents=True)
        copy = Copy(git.root, worktree.tree, confinement, is_writable=True)
        copy.layers = worktree.folders.layers
        self.copies = [copy]
        self.folder = copy.path_in_run(self.spec.folder)
        self.other_folders = [str(copy.place)]

        self._manifest = manifest = await self._choose_start(source, confinement)
        self.start_commit = manifest.base
        self.has_earlier_work = manifest.old_tip is not None
        if earlier is not None and manifest.old_tip is not None:
            manifest.conflicts += await merges.still_marked(git, manifest.checkout.commit, earlier.conflicts)
        borrowed, _ = await concurrency.both(self._pin_and_find_dependencies(git), self._check_out(copy))
        manifest.included = await untracked.add(copy, manifest.checkout, self.spec, borrowed)
        folder = copy.tree / copy.relative(self.spec.folder)
        if not all(files.has_no_link(path) for path in (folder, *(copy.tree / scope for scope in manifest.scopes))):
            raise Failure("worktree_failed", "On the task's branch, its folder or one of its scopes is a link.")
        folder.mkdir(parents=True, exist_ok=True)
        manifest.excluded = copy.excluded
        manifest.borrowed = copy.borrowed
        self._hide_from_git(manifest.excluded)
        worktree.save_indexes(manifest.checkout)
        self._describe(copy)

    async def begin(self) -> None:
        manifest = self._manifest
        if self.setup_command or self.spec.only_if:
            await self.worktree.exclude_setup_output(manifest, self._source)
            self._hide_from_git([*manifest.excluded, *manifest.setup_output])
        self.worktree.save_manifest(manifest)

    async def conclude(self, report: RunReport, answer: str = "") -> None:
        worktree = self.worktree
        manifest = worktree.read_manifest()
        if manifest is None:
            if worktree.folders.state.exists():
                await worktree.retire(await Git.discover(self.spec.checkout))  # The copy was never finished.
            return
        if manifest.run_id != self.run_id or manifest.is_withheld:
            return
        try:
            if self.secrets.exposure is not None:
                raise self.secrets.exposure
            report.worktree = manifest.changes or await worktree.export_work(
                manifest, self._commit_message(answer, manifest)
            )
        except SecretExposed as exposure:
            await anyio.to_thread.run_sync(worktree.withhold, manifest)
            kept = f"Its files are only in {worktree.tree}, until the task runs again or is archived."
            raise Failure(exposure.code, f"{exposure.message}\n{kept}") from None
        except (GitError, OSError) as error:
            retry = f"Solar tries again when the task is requeued or archived, if {manifest.root} is where it was."
            raise Failure("worktree_failed", f"{error}\nIts files are only in {worktree.tree}. {retry}") from None
        self._has_made_branch = report.worktree.branch is not None
        if manifest.conflicts:
            git = await Git.discover(manifest.root)
            unresolved = await merges.still_marked(git, report.worktree.commit, manifest.conflicts)
            if unresolved:
                heading = "The conflicts between its dependencies' work are still marked in:"
                raise Failure("merge_unresolved", wording.section(heading, unresolved))

    async def _choose_start(self, source: SourceRepository, confinement: Confinement) -> Manifest:
        """Choose the commit and the branch that the run starts from, and return them in a new manifest."""
        task = self.task
        spec = self.spec
        git = source.git
        pin = self.worktree.pin
        branches = Branches(source, task.id)
        # A retry, and each occurrence of a recurring task, starts afresh on a new branch. A requeued or deferred run
        # goes on from the latest branch, as do a reply and a fix round.
        interrupted = await self.store.read_inline(runs.interrupted, task) if task.deferrals else []
        left_work = any(run.report.worktree and run.report.worktree.branch for run in interrupted)
        goes_on = left_work or spec.replies or self._has_made_branch
        starts_afresh = not goes_on and bool(task.retries_used or spec.recurrence)
        if starts_afresh:
            await branches.drop_merged()
        old_tip = None if starts_afresh else branches.latest_tip
        continued, awaited = await self.store.read_inline(start.earlier_work, spec)
        origin = await start.users_commit(spec, source, self.with_snapshot(git), pin)
        first = old_tip or await start.continued_commit(spec, source, continued, origin) or origin
        if first is None:
            message = f"It starts from {spec.from_ref or 'HEAD'}, which the repository no longer has."
            raise Failure("worktree_failed", message)
        origin = origin or await source.commit_named(None) or first
        starting_commits = [first]
        for changes in awaited:
            dependency = await start.dependency_commit(source, changes)
            if dependency:
                starting_commits.append(dependency)
        commit, conflicts = await merges.combine(source, confinement, task.id, pin, starting_commits)
        base = first
        if first != origin:
            base = await git.find("merge-base", origin, commit) or first
        scopes = () if spec.provider == SHELL else spec.scopes
        return Manifest(
            task_id=task.id,
            run_id=self.run_id,
            root=str(git.root),
            checkout=Checkout("", commit),
            is_sandboxed=task.sandboxed,
            branch=branches.unused if starts_afresh else branches.latest,
            old_tip=old_tip,
            base=base,
            from_ref=spec.from_ref,
            given=starting_commits,
            conflicts=conflicts,
            scopes=[paths.relative(scope, str(git.root)) for scope in scopes],
        )

    async def _pin_and_find_dependencies(self, git: Git) -> list[str]:
        await git.run("update-ref", self.worktree.pin, self._manifest.checkout.commit)
        return await dependencies.find(git)

    async def _check_out(self, copy: Copy) -> None:
        manifest = self._manifest
        source = self._source
        git = repository.make(copy, source, "", manifest.checkout.commit, manifest.branch)
        manifest.checkout = await repository.check_out(copy, source, git, manifest.checkout.commit)
        for checkout in manifest.checkout.with_submodules():
            source_repository.add_trailer_hook(copy.tree / checkout.path / ".git", self.task.id)

    def _hide_from_git(self, excluded: list[str]) -> None:
        for checkout in self._manifest.checkout.with_submodules():
            git_dir = self.worktree.tree / checkout.path / ".git"
            source_repository.exclude(git_dir, paths.relative_descendants(excluded, checkout.path))

    def _describe(self, copy: Copy) -> None:
        manifest = self._manifest
        where = "" if copy.is_at_own_path else f" It lies at {copy.place}, and stands for {copy.root}."
        self.context += [
            f"This is a private copy of the user's repository, on the branch {manifest.branch}.{where} You can run its "
            "tests and use git. Whatever you leave uncommitted is committed for you when you finish.",
            self._describe_check(),
            wording.section(
                "Only changes inside these are kept:", (str(copy.place / path) for path in manifest.scopes)
            ),
            wording.section(
                "The work of the tasks that this one depends on is merged in. These files had conflicts, and were "
                "committed as git left them. Resolve them first:",
                manifest.conflicts,
            ),
        ]

    def _describe_check(self) -> str:
        if self.check_command is None:
            return ""
        return (
            "When you finish, Solar runs the check below on a fresh copy of your commit. Nothing else that you leave "
            f"behind counts, such as ignored files or changes to installed packages.\n{self.check_command}"
        )

    def _commit_message(self, answer: str, manifest: Manifest) -> str:
        """Return a subject, followed by the agent's answer unless the agent saw secrets that it might quote."""
        subject = self.task.title
        if self._has_made_branch:
            subject = "Make the check pass"
        elif self.has_earlier_work and self.spec.replies:
            subject = text.headline(self.spec.replies[-1])
        if self.spec.provider == SHELL or manifest.included:
            return subject
        return f"{subject}\n\n{text.terminal_safe(answer[:_ANSWER_CHARS_IN_MESSAGE])}".strip()
