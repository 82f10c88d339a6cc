"""The commits at which a task's completed runs stood. A run that failed or was skipped has covered none."""

from msgspec.structs import replace

from shared.store import Tx
from shared.tasks import rows
from shared.tasks.endings import Outcome, RunReport
from shared.tasks.model import Task
from shared.tasks.runs.runs import RUNS
from shared.tasks.spec import Spec

# A branch that returns to a history older than this many runs has that history reviewed again.
_RUNS_REMEMBERED = 100


def newest_first(tx: Tx, task: Task) -> list[str]:
    return [report.start_commit for report in _completed_reports(tx, task) if report.start_commit]


def as_last_reviewed(tx: Tx, task: Task) -> Spec:
    """Return the task's spec. For a recurring review, it names the commits that its last completed run reviewed."""
    spec = task.spec
    if spec.review and spec.recurrence:
        for report in _completed_reports(tx, task):
            if report.start_commit:
                return replace(spec, review=replace(spec.review, commit=report.start_commit, base=report.review_base))
    return spec


def _completed_reports(tx: Tx, task: Task) -> list[RunReport]:
    """Return the reports of the latest completed runs. A revision of a recurring task goes on from its source's."""
    reports: list[RunReport] = []
    clauses = "WHERE task_id = ? AND outcome = ? ORDER BY attempt DESC LIMIT ?"
    while True:
        completed = RUNS.all(tx, clauses, task.id, Outcome.COMPLETED, _RUNS_REMEMBERED - len(reports))
        reports += [run.known_report for run in completed]
        if task.revises_task_id is None or len(reports) == _RUNS_REMEMBERED:
            return reports
        task = rows.get(tx, task.revises_task_id)
        if not task.known_spec.recurrence:
            return reports
