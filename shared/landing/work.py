"""A task's work: what the store says of it, and where it now stands in the repository."""

import os
from typing import Self

from msgspec import Struct

from shared.base.errors import Code, Refusal
from shared.git.commands import Git, GitError
from shared.installation.invocation import solar
from shared.landing import records
from shared.landing.leftovers import KEPT_REFS
from shared.landing.records import Landing, LandingMethod
from shared.store import Tx
from shared.tasks import rows
from shared.tasks.endings import BranchChanges, RunReport, Verdict
from shared.tasks.model import Task
from shared.tasks.runs import runs
from shared.tasks.runs.runs import Run
from shared.tasks.states import Event, Status

_HEADS = "refs/heads/"


class StoredWork(Struct, frozen=True):
    task: Task
    # The latest run that reported on the task's branch, or else the latest run.
    run: Run | None
    # The task's landings and pull requests, newest first.
    landings: list[Landing]
    # Whether the run is one occurrence of a recurring task, which the caller has named.
    is_chosen: bool = False

    @classmethod
    def of(cls, tx: Tx, task: Task, attempt: int | None = None) -> Self:
        if attempt is not None:
            if not task.known_spec.recurrence:
                raise Refusal(Code.TASK_STATE_REFUSED, "attempt (--attempt): only for a recurring task.")
            return cls(task, runs.of_task(tx, task, attempt), records.done_for(tx, task.id), is_chosen=True)
        clauses = """WHERE task_id = ? AND report_json LIKE '%"worktree":{%' ORDER BY attempt DESC"""
        run = runs.RUNS.first(tx, clauses, task.id) or runs.of_task(tx, task)
        return cls(task, run, records.done_for(tx, task.id))

    @property
    def report(self) -> RunReport:
        return self.run.known_report if self.run else RunReport()

    @property
    def changes(self) -> BranchChanges | None:
        return self.report.worktree

    @property
    def branch(self) -> str | None:
        if self.changes is not None:
            return self.changes.branch
        if self.is_chosen:
            return None
        spec = self.task.known_spec
        # A run that was lost in a crash may have left a branch, and no report.
        return f"solar/{self.task.id}" if self.run and spec.worktree and not spec.rivals else None

    def verdict_on(self, commit: str) -> Verdict | None:
        """Return the verdict on this commit. There is none if the task or its branch has been edited since."""
        is_current = self.run is not None and self.run.attempt == self.task.result_attempt
        if (is_current or self.is_chosen) and self.changes is not None and self.changes.commit == commit:
            return self.report.verdict
        return None

    def landing_of(self, commit: str) -> Landing | None:
        """Return the landing that has brought this commit onto a branch or into a checkout, if there is one."""
        for landing in self.landings:
            if landing.tip == commit and landing.change.method is not LandingMethod.PULL_REQUEST:
                return landing
        return None


class Lineage(Struct, frozen=True):
    """A task's work, with that of the tasks that it builds on, however indirectly."""

    own: StoredWork
    # The tasks whose conversation it continues. Their work is part of its own.
    continued: list[StoredWork]
    dependencies: list[StoredWork]
    # The user's commits on which the earliest of all these tasks began.
    starts: list[str]

    @classmethod
    def of(cls, tx: Tx, task: Task, attempt: int | None = None) -> Self:
        lineage = cls(StoredWork.of(tx, task, attempt), [], [], [])
        if lineage.own.run is not None and lineage.own.run.machine != tx.machine:
            raise Refusal(Code.LANDING_REFUSED, f"Its branch is on {lineage.own.run.machine}. Do this there.")
        seen = {task.id}
        pending = [(task, lineage.continued)]
        for current, kind in pending:  # The list grows as it is walked.
            spec = current.known_spec
            earlier = [(spec.continues.task_id, kind)] if spec.continues else []
            earlier += [(dependency.task_id, lineage.dependencies) for dependency in spec.depends_on]
            for task_id, its_kind in earlier:
                if task_id not in seen:
                    seen.add(task_id)
                    other = rows.get(tx, task_id)
                    its_kind.append(StoredWork.of(tx, other))
                    pending.append((other, its_kind))
        for work in (lineage.own, *lineage.continued, *lineage.dependencies):
            spec = work.task.known_spec
            if work.changes and work.changes.branch and not (spec.continues or spec.depends_on):
                clauses = "WHERE task_id = ? AND report_json LIKE ? ORDER BY attempt"
                first_run = runs.RUNS.first(tx, clauses, work.task.id, f'%"branch":"{work.changes.branch}"%')
                lineage.starts.append(((first_run and first_run.known_report.worktree) or work.changes).base)
        return lineage


class BranchWork(Struct, frozen=True, kw_only=True):
    """What landing a task would bring, by the repository as it is now."""

    lineage: Lineage
    git: Git
    # The tip of each local branch, by its name.
    heads: dict[str, str]
    branch: str
    tip: str
    # Whether the branch still exists. If not, the commits are those that the task's last run reported.
    has_branch: bool
    # The branch or commit that the work is compared with, and its commit if the repository still has it.
    onto: str
    onto_tip: str | None
    # The commit at which the work branches off.
    base: str
    # The snapshot of uncommitted edits that the work began from, if it did.
    snapshot: str | None
    # Commits in the work's history that are not in that of `onto`, and whose changes a landing must not bring: either
    # the user has them in another form, or they are the user's own.
    absorbed: list[str]
    # Whether it began on commits of the user's that `onto` lacks, as after an amend, a rebase or a reset.
    has_other_history: bool

    @property
    def task(self) -> Task:
        return self.lineage.own.task

    @property
    def verdict(self) -> Verdict | None:
        return self.lineage.own.verdict_on(self.tip)


async def locate(lineage: Lineage, onto: str | None) -> BranchWork:
    """Find the work in the repository. By default it is compared with the branch that it came from."""
    own = lineage.own
    spec = own.task.known_spec
    if spec.rivals:
        hint = (
            f"Its work is that of its rivals. `{solar()} task rivals {own.task.id[:8]}` lists them, each with its id."
        )
        raise Refusal(Code.NOTHING_TO_LAND, hint)
    if own.branch is None:
        raise Refusal(Code.NOTHING_TO_LAND)
    try:
        git = await Git.discover(spec.checkout)
    except GitError:
        raise Refusal(Code.NOTHING_TO_LAND, "Its repository is no longer where it was, or cannot be read.") from None
    heads, checked_out = await read_heads(git)
    onto = onto or spec.from_ref or checked_out or "HEAD"
    onto_tip = heads.get(onto) or await git.commit_of(onto)
    tip = heads.get(own.branch)
    has_branch = tip is not None
    if tip is None:
        if own.changes is None or await git.commit_of(own.changes.commit) is None:
            raise branch_is_gone(own)
        tip = own.changes.commit

    snapshot = None
    absorbed = []
    for work in (own, *lineage.continued, *lineage.dependencies):
        uncommitted = work.task.known_spec.uncommitted
        if uncommitted and await git.contains(tip, uncommitted.snapshot):
            snapshot = uncommitted.snapshot
            absorbed.append(snapshot)
        for landing in work.landings if work is not own else ():
            is_rewritten = landing.change.method in (LandingMethod.SQUASH, LandingMethod.UNCOMMITTED)
            if is_rewritten and landing.change.onto == onto and await git.contains(tip, landing.tip):
                absorbed.append(landing.tip)
    base = None
    lacking = []
    if has_branch and onto_tip is not None:
        base = await git.find("merge-base", tip, onto_tip, *absorbed)
        others = [start for start in lineage.starts if base not in (None, start) and await git.contains(tip, start)]
        lacking = [start for start in others if not await git.contains(onto_tip, start)]
        if lacking:
            absorbed += lacking
            base = await git.find("merge-base", tip, onto_tip, *absorbed)
    if base is None:
        if own.changes is None:
            raise Refusal(Code.LANDING_REFUSED, "onto: a branch that shares history with the task's.")
        base = own.changes.base
    return BranchWork(
        lineage=lineage,
        git=git,
        heads=heads,
        branch=own.branch,
        tip=tip,
        has_branch=has_branch,
        onto=onto,
        onto_tip=onto_tip,
        base=base,
        snapshot=snapshot,
        absorbed=absorbed,
        has_other_history=bool(lacking),
    )


async def read_heads(git: Git) -> tuple[dict[str, str], str | None]:
    """Return the tip of each local branch, and the name of the one that is checked out."""
    heads = {}
    checked_out = None
    listed = await git.run("for-each-ref", "--format=%(HEAD)%(objectname) %(refname)", _HEADS)
    for line in os.fsdecode(listed).split("\n")[:-1]:
        commit, _, name = line[1:].partition(f" {_HEADS}")
        heads[name] = commit
        if line.startswith("*"):
            checked_out = name
    return heads, checked_out


def branch_is_gone(work: StoredWork) -> Refusal:
    if work.task.last_event is Event.DISCARDED and work.branch:
        kept = f"{KEPT_REFS}/{work.branch.removeprefix('solar/')}"
        return Refusal(Code.NOTHING_TO_LAND, f"It was discarded. `git branch {work.branch} {kept}` brings it back.")
    if work.task.status is Status.ACTIVE:
        return Refusal(Code.NOTHING_TO_LAND, "It is running, and its work reaches its branch when the run ends.")
    return Refusal(Code.NOTHING_TO_LAND, f"Its branch, {work.branch}, is no longer in the repository.")
