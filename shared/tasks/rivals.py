"""Rivals: several agents that try the same task, each as a subtask on a branch of its own.

Their parent waits until they have all ended. Its own run then compares the finalists, and recommends one. With fewer
than two finalists there is nothing to compare, so it ends without a call to any model.
"""

from typing import NamedTuple

from shared.store import Tx
from shared.tasks import rows
from shared.tasks.endings import Ending, Outcome, RunReport, Verdict
from shared.tasks.model import Task
from shared.tasks.runs import runs
from shared.tasks.states import Status


class RivalResult(NamedTuple):
    task: Task
    # The report of its current result, which is empty if it has none.
    report: RunReport


def entries(tx: Tx, parent: Task) -> list[RivalResult]:
    results = [(task, runs.current(tx, task)) for task in rows.subtasks(tx, parent)]
    return [RivalResult(task, run.known_report if run else RunReport()) for task, run in results]


def finalists(tx: Tx, parent: Task) -> list[RivalResult]:
    """Return the rivals whose work has passed. If none has, return those whose work no check could judge."""
    completed = [entry for entry in entries(tx, parent) if entry.task.status is Status.COMPLETED]
    passed = [entry for entry in completed if entry.report.verdict is Verdict.PASSED]
    return passed or [entry for entry in completed if entry.report.verdict is Verdict.UNCHECKED]


def ending_without_comparison(tx: Tx, task: Task) -> Ending | None:
    """Return how a task ends if its rivals have run and have left nothing to compare."""
    if not task.spec.rivals or task.subtask_round is None:
        return None
    match finalists(tx, task):
        case []:
            return Ending(
                Outcome.FAILED, RunReport(error_code="subtasks_failed", error="No rival has work that passed.")
            )
        case [only]:
            reason = f"Only task {only.task.id[:8]} ended as {only.report.verdict}, so nothing was compared."
            return Ending(Outcome.COMPLETED, RunReport(recommended_task_id=only.task.id), reason)
    return None


def recommended_id(tx: Tx, parent: Task) -> str | None:
    run = runs.current(tx, parent)
    return run.known_report.recommended_task_id if run else None


def others_in_contest(tx: Tx, task: Task) -> list[str]:
    """Return the ids of the other tasks in a rival's or their parent's contest, in any round.

    The parent comes first.
    """
    if not (task.known_spec.rivals or (task.parent_id and task.known_spec.worktree)):
        return []
    parent_id = task.parent_id or task.id
    members = [parent_id, *(rival.id for rival in rows.TASKS.all(tx, "WHERE parent_id = ?", parent_id))]
    return [task_id for task_id in members if task_id != task.id]
