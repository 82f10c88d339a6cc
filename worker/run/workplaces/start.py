"""The commits that a worktree starts from: its own earlier work, that of other tasks, or the user's."""

from contextlib import ExitStack

from msgspec.structs import replace

from shared.git.commands import Git
from shared.landing import records
from shared.landing.records import LandingMethod
from shared.store import Tx
from shared.tasks import rows
from shared.tasks.endings import BranchChanges
from shared.tasks.runs import runs
from shared.tasks.spec import Spec
from worker.base.failure import Failure
from worker.copies import branches, packs
from worker.copies.source_repository import SourceRepository


def earlier_work(tx: Tx, spec: Spec) -> tuple[BranchChanges | None, list[BranchChanges]]:
    """Return the work of the run that this task continues, and the work of the tasks that it depends on."""
    continued = runs.continued_run(tx, spec.continues) if spec.continues else None
    changes = []
    for dependency in spec.depends_on:
        run = runs.current(tx, rows.get(tx, dependency.task_id))
        if run and run.report.worktree:
            changes.append(_as_landed(tx, dependency.task_id, run.report.worktree))
    continued_changes = continued.report.worktree if continued else None
    return continued_changes, changes


def _as_landed(tx: Tx, task_id: str, changes: BranchChanges) -> BranchChanges:
    """If the work was squashed as it landed, name that commit, so that the ones it replaced do not come back."""
    for landing in records.done_for(tx, task_id):
        if landing.tip == changes.commit and landing.change.method is LandingMethod.SQUASH:
            return replace(changes, commit=landing.change.new)
    return changes


async def users_commit(spec: Spec, source: SourceRepository, with_snapshot: Git, pin: str) -> str | None:
    """Return the tip of `from_ref` or the snapshot of the user's work. A snapshot is first put in their repository."""
    uncommitted = spec.uncommitted
    if uncommitted is None:
        return await source.commit_named(spec.from_ref)
    if await source.git.commit_of(uncommitted.snapshot) is None:
        with ExitStack() as stack:
            await packs.transfer(with_snapshot, source.git, [uncommitted.snapshot], [uncommitted.parent], stack)
            await source.git.run("update-ref", pin, uncommitted.snapshot)
    return uncommitted.snapshot


async def continued_commit(
    spec: Spec, source: SourceRepository, changes: BranchChanges | None, origin: str | None
) -> str | None:
    """Return the commit that a follow-up goes on from.

    If the earlier branch is gone, and its work was merged into the user's commit `origin` or thrown away, return None.
    """
    if spec.continues is None:
        return None
    # A run that version 0.1.0 lost in a crash has reported nothing.
    branch = changes.branch if changes else branches.name(spec.continues.task_id)
    tip = source.refs.get(f"refs/heads/{branch}")
    if tip:
        return tip
    if changes is None:
        return None
    commit = await _commit_with_work(source, changes)
    if commit is None:
        return None
    is_merged = origin is not None and await source.git.contains(origin, commit)
    if is_merged or not await source.git.is_on_a_branch(commit):
        return None
    return commit


async def dependency_commit(source: SourceRepository, changes: BranchChanges) -> str | None:
    """Return the commit with a dependency's work, or None if it worked in another repository or changed nothing."""
    commit = source.refs.get(f"refs/heads/{changes.branch}") or await _commit_with_work(source, changes)
    if commit:
        return commit
    if changes.commit != changes.base and await source.git.commit_of(changes.base):
        message = f"It depends on the work on {changes.branch or changes.commit}, which the repository does not have."
        raise Failure("worktree_failed", message)
    return None


async def _commit_with_work(source: SourceRepository, changes: BranchChanges) -> str | None:
    return await source.git.commit_of(changes.commit) if changes.commit != changes.base else None
