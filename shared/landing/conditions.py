"""What must be true of a task's work before it may land. Nothing here changes anything."""

from shared.base import ids
from shared.base.errors import Code, Refusal
from shared.installation.invocation import solar
from shared.landing.work import BranchWork, StoredWork, branch_is_gone
from shared.tasks import notable_files, states
from shared.tasks.endings import Verdict
from shared.tasks.states import Event, Status

_ANYWAY = "With anyway (--anyway) it lands all the same, with no check."


def require_landable(work: BranchWork, *, anyway: bool, is_pull_request: bool) -> None:
    own = work.lineage.own
    task = own.task
    task.require_understood()
    landed = own.landing_of(work.tip)
    if landed is not None:
        raise Refusal(Code.ALREADY_LANDED, landed.change.in_words())
    will_run = task.status in states.UNDER_WAY and not (task.needs_answer or task.spec.recurrence)
    if will_run or task.status is Status.ACTIVE:
        raise Refusal(Code.TASK_STATE_REFUSED, "It is running, or is queued to. Wait for it, or cancel it.")
    if not work.has_branch:
        raise branch_is_gone(own)
    if work.verdict is Verdict.NO_CHANGES:
        raise Refusal(Code.NOTHING_TO_LAND, "Its branch ends with the files that it began with.")
    if is_pull_request and work.snapshot is not None:
        raise Refusal(Code.LANDING_REFUSED, "It began from your uncommitted edits, which a pull request would publish.")
    if not is_pull_request and work.onto not in work.heads:
        branches = notable_files.listed(_users_branches(work))
        hint = f"{_why_no_target(work)}. With onto (--onto), name a local one: {branches}."
        raise Refusal(Code.LANDING_REFUSED, hint)
    if work.onto == work.branch:
        raise Refusal(Code.LANDING_REFUSED, "onto (--onto): another branch than the task's own.")
    doubt = why_in_doubt(work)
    if doubt is not None and not anyway and work.base != work.tip:
        raise Refusal(Code.LANDING_REFUSED, f"{doubt} {_ANYWAY}")


def why_in_doubt(work: BranchWork) -> str | None:
    """Return why the work's tip may land only if the user insists, or None if it may simply land."""
    own = work.lineage.own
    check = own.report.check
    match work.verdict:
        case Verdict.FAILED:
            return "Its check failed."
        case Verdict.INCOMPLETE:
            return "Some of its work is not on its branch."
        case Verdict.QUESTION:
            return "Its agent stopped to ask a question."
        case Verdict.UNCHECKED if check and not check.has_passed:
            return "Its check failed, though with the old dependencies."
        case None if own.changes and own.changes.commit != work.tip:
            return "Its branch has been edited since its run, so the tip has no verdict."
        case None:
            return "Its tip has no verdict: its last run did not reach one, or the task was edited since."
    return None


async def taken_along(work: BranchWork, *, anyway: bool) -> dict[str, str]:
    """Return the tip of each earlier task whose work would land too. Refuse a dependency's, unless `anyway`."""
    dependencies = await _unlanded_in(work, work.lineage.dependencies)
    if dependencies and not anyway:
        others = " ".join(task_id[:8] for task_id in reversed(dependencies))
        problem = f"work that has not landed. Land that first: `{solar()} task land {others} {work.task.id[:8]}`"
        for other in work.lineage.dependencies:
            if other.task.id in dependencies and other.task.last_event is Event.DISCARDED:
                problem = f"the work of task {other.task.id[:8]}, which was discarded"
        hint = f"It builds on {problem}. With anyway (--anyway) it all lands together, with no check."
        raise Refusal(Code.LANDING_REFUSED, hint)
    return dependencies | await _unlanded_in(work, work.lineage.continued)


def _why_no_target(work: BranchWork) -> str:
    if work.onto == "HEAD":
        return "No branch is checked out"
    if ids.is_git_object_id(work.onto):
        return "It began from a commit, and not from a branch"
    return "The branch that it is to land on is missing"


def _users_branches(work: BranchWork) -> list[str]:
    return [name for name in work.heads if not name.startswith("solar/")]


async def _unlanded_in(work: BranchWork, others: list[StoredWork]) -> dict[str, str]:
    """Return the tip of each of the other tasks whose work is part of what this work would bring."""
    tips = {}
    for other in others:
        if other.branch is None or other.changes is None:
            continue
        for commit in filter(None, (work.heads.get(other.branch), other.changes.commit)):
            if await work.git.contains(work.tip, commit):
                if not (await work.git.contains(work.base, commit) or other.landing_of(commit)):
                    tips[other.task.id] = commit
                break
    return tips
