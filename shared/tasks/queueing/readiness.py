"""A queued task's own conditions for running: its time, its dependencies and its provider. The pool comes after."""

from shared.base import clock
from shared.base.clock import Instant
from shared.installation.config import Config
from shared.installation.invocation import solar
from shared.records import restores
from shared.records.context import RuleContext
from shared.store import Tx
from shared.tasks import dependencies, funding, occurrences, rows, states
from shared.tasks.endings import BUDGET_EXCEEDED, Ending, Outcome, RunReport
from shared.tasks.model import Parking, Task
from shared.tasks.queueing import placement
from shared.tasks.queueing.pool import Blocker
from shared.tasks.runs import runs, usage_limits

_DETAILS = {
    Parking.SUBTASKS: "Its reviewers have not all finished.",
    Parking.PRE_START: "A resource's pre_start hook refused the start; see the history.",
    Parking.LEDGER: "Its ledger had no room for it, or could not be asked; see the history.",
    Parking.SCHEDULE: "Its time has not come.",
    Parking.RETRY: "Its last run failed, and it has a retry left.",
    Parking.USAGE_LIMIT: "Its provider is at a usage limit.",
    Parking.FAULT: "The worker failed on it, and its log says how.",
    Parking.NEWER_WORKER: "It has a setting that its worker does not know. Upgrade Solar there.",
}
_BATCH_SPENT = (
    "Its batch's reviewers had spent the whole budget, so it did not start. Their findings are in the batch's "
    "subtasks. task.requeue runs it all the same, on one reviewer's share."
)


def judge(tx: Tx, task: Task, owner: str, config: Config, context: RuleContext) -> tuple[Task, bool]:
    """Whether the task could start now. If not, it is parked until it might, or ended if it never will."""
    task = occurrences.catch_up(tx, task, context)
    schedule, due = task.spec.schedule, task.pending_occurrence
    if due is not None and due > context.now:
        rows.park(tx, task, Parking.SCHEDULE, due)
    elif schedule and due is not None and (reason := occurrences.too_late(schedule, due, context.now)):
        _end_unstarted(
            tx, task, owner, Outcome.SKIPPED, RunReport(error_code="occurrence_missed", error=reason), context
        )
    elif other := dependencies.unmet(tx, task):
        if other.status in states.FINISHED:
            error = f"It depends on task {other.id}, which did not complete. Its status is {other.status}."
            _end_unstarted(
                tx, task, owner, Outcome.FAILED, RunReport(error_code="dependency_failed", error=error), context
            )
        else:
            rows.park(tx, task, Parking.DEPENDENCY)
    elif funding.batch_is_spent(tx, task, config):
        _end_unstarted(
            tx, task, owner, Outcome.FAILED, RunReport(error_code=BUDGET_EXCEEDED, error=_BATCH_SPENT), context
        )
    elif resets_at := usage_limits.in_force(tx, context.now).get(task.spec.provider):
        rows.park(tx, task, Parking.USAGE_LIMIT, resets_at)
    elif not placement.send_after_its_conversation(tx, task):
        return task, True
    return task, False


def blocker(tx: Tx, task: Task, now: Instant) -> Blocker | None:
    """The same conditions in words, whether or not a claim has come to them yet."""
    if restores.is_paused(tx):
        return Blocker("paused", f"Solar was restored from a backup, and waits for `{solar()} resume`.")
    if task.unknown_settings:
        names = ", ".join(task.unknown_settings)
        return Blocker(
            Parking.NEWER_WORKER, f"It needs a newer version of Solar, or a repair. This one cannot read: {names}."
        )
    other = dependencies.unmet(tx, task)
    if task.waiting_since is not None and not (other and other.status in states.FINISHED):
        return Blocker("awaiting_approval", f"It needs a person's consent. {task.risk_reason}")
    if (due := task.pending_occurrence) is not None and due > now:
        return _parked(Parking.SCHEDULE, due)
    if other:
        return Blocker(Parking.DEPENDENCY, f"It depends on task {other.id[:8]}, which {_standing(other)}.", other.id)
    if resets_at := usage_limits.in_force(tx, now).get(task.spec.provider):
        return _parked(Parking.USAGE_LIMIT, resets_at)
    is_parked = task.parked_for in _DETAILS and (task.parked_until is None or task.parked_until > now)
    return _parked(task.parked_for, task.parked_until) if task.parked_for and is_parked else None


def _standing(dependency: Task) -> str:
    if dependency.status in states.FINISHED:
        return f"did not complete: its status is {dependency.status}"
    if dependency.status not in states.UNDER_WAY:
        return "is not queued: task.approve queues that one"
    return "waits for a person's consent" if dependency.waiting_since else f"is {dependency.status}"


def _parked(reason: Parking, until: Instant | None) -> Blocker:
    return Blocker(reason, _DETAILS[reason] + (f" It can start at {clock.in_words(until)}." if until else ""))


def _end_unstarted(tx: Tx, task: Task, owner: str, outcome: Outcome, report: RunReport, context: RuleContext) -> None:
    """It gets a run with no process, so that its ending is found where every other is."""
    _, claim = runs.begin(tx, task, runs.RunMode.POOL, owner, None, context)
    runs.finish(tx, claim, Ending(outcome, report), context.now)
