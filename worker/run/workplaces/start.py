"""The commits that a worktree starts from: its own earlier work, that of other tasks, or the user's."""

from contextlib import ExitStack

from shared.git.commands import Git
from shared.store import Tx
from shared.tasks import rows
from shared.tasks.endings import BranchChanges
from shared.tasks.runs import runs
from shared.tasks.spec import Spec
from worker.base.failure import Failure
from worker.copies import branches, packs
from worker.copies.source_repository import SourceRepository


def earlier_work(tx: Tx, spec: Spec) -> tuple[BranchChanges | None, list[BranchChanges]]:
    """That of the run which the task continues, and that of the tasks which it depends on."""
    continued = runs.continued(tx, spec.continues) if spec.continues else None
    awaited = (runs.current(tx, rows.get(tx, other.task_id)) for other in spec.depends_on)
    changes = [run.report.worktree for run in awaited if run and run.report.worktree]
    return continued.report.worktree if continued else None, changes


async def origin(spec: Spec, source: SourceRepository, with_snapshot: Git, pin: str) -> str | None:
    """The user's own commit: the tip of `from_ref`, or their snapshot, which is first put in their repository."""
    if (uncommitted := spec.uncommitted) is None:
        return await source.commit_named(spec.from_ref)
    if await source.git.commit_of(uncommitted.snapshot) is None:
        with ExitStack() as stack:
            await packs.bring(with_snapshot, source.git, [uncommitted.snapshot], [uncommitted.parent], stack)
            await source.git.run("update-ref", pin, uncommitted.snapshot)
    return uncommitted.snapshot


async def continued(
    spec: Spec, source: SourceRepository, changes: BranchChanges | None, users: str | None
) -> str | None:
    """Where a follow-up goes on from, unless that work has been merged into the user's commit, or thrown away."""
    if spec.continues is None:
        return None
    # A run that version 0.1.0 lost in a crash has reported nothing.
    branch = changes.branch if changes else branches.name(spec.continues.task_id)
    if commit := source.refs.get(f"refs/heads/{branch}"):
        return commit
    if changes is None or (commit := await _commit_with_work(source, changes)) is None:
        return None
    is_merged = users is not None and await source.git.contains(users, commit)
    return commit if not is_merged and await source.git.is_on_a_branch(commit) else None


async def awaited(source: SourceRepository, changes: BranchChanges) -> str | None:
    """The work of a dependency. None if that task worked in another repository, or changed nothing."""
    if commit := source.refs.get(f"refs/heads/{changes.branch}") or await _commit_with_work(source, changes):
        return commit
    if changes.commit != changes.base and await source.git.commit_of(changes.base):
        message = f"It depends on the work on {changes.branch or changes.commit}, which the repository does not have."
        raise Failure("worktree_failed", message)
    return None


async def _commit_with_work(source: SourceRepository, changes: BranchChanges) -> str | None:
    return await source.git.commit_of(changes.commit) if changes.commit != changes.base else None
