"""A queued task's own conditions for running: its time, the tasks that it awaits and its provider's usage limit."""

from shared.base import clock
from shared.base.clock import Instant
from shared.installation.config import Config
from shared.installation.invocation import solar
from shared.records import restores
from shared.records.context import RuleContext
from shared.store import Tx
from shared.tasks import dependencies, funding, occurrences, rivals, rows, states
from shared.tasks.endings import BUDGET_EXCEEDED, Ending, Outcome, RunReport
from shared.tasks.model import Parking, Task
from shared.tasks.queueing import placement
from shared.tasks.queueing.pool import Blocker
from shared.tasks.runs import runs, usage_limits

_DETAILS = {
    Parking.SUBTASKS: "Its subtasks have not all finished.",
    Parking.PRE_START: "A resource's pre_start hook refused the start; see the history.",
    Parking.LEDGER: "Its ledger had no room for it, or could not be asked; see the history.",
    Parking.SCHEDULE: "Its time has not come.",
    Parking.RETRY: "Its last run failed, and it has a retry left.",
    Parking.USAGE_LIMIT: "Its provider is at a usage limit.",
    Parking.FAULT: "The worker failed on it, and its log says how.",
    Parking.NEWER_WORKER: "It has a setting that its worker does not know. Upgrade Solar there.",
}
_BATCH_SPENT = (
    "The reviewers or rivals had spent the whole budget, so it did not start. Their results are in the subtasks. "
    "task.requeue runs it all the same, on one subtask's share."
)


def check_ready(tx: Tx, task: Task, owner: str, config: Config, context: RuleContext) -> tuple[Task, bool]:
    """Return the updated task, and whether it could start now.

    A task that is not ready is parked until it might be, ended if it never will be, or sent to another machine.
    """
    if rows.awaits_subtasks(tx, task):
        # A reply has sent one of its rivals back to work.
        rows.park(tx, task, Parking.SUBTASKS)
        return task, False

    task = occurrences.catch_up(tx, task, context)
    schedule = task.spec.schedule
    due = task.pending_occurrence
    if due is not None and due > context.now:
        rows.park(tx, task, Parking.SCHEDULE, due)
        return task, False
    if schedule and due is not None:
        reason = occurrences.too_late_reason(schedule, due, context.now)
        if reason:
            report = RunReport(error_code="occurrence_missed", error=reason)
            _end_unstarted(tx, task, owner, Ending(Outcome.SKIPPED, report), context)
            return task, False

    dependency = dependencies.first_unmet(tx, task)
    if dependency:
        if dependency.status in states.FINISHED:
            error = f"It depends on task {dependency.id}, which did not complete. Its status is {dependency.status}."
            report = RunReport(error_code="dependency_failed", error=error)
            _end_unstarted(tx, task, owner, Ending(Outcome.FAILED, report), context)
        else:
            rows.park(tx, task, Parking.DEPENDENCY)
        return task, False

    ending = rivals.ending_without_comparison(tx, task)
    if ending is not None:
        _end_unstarted(tx, task, owner, ending, context)
        return task, False

    if funding.batch_is_spent(tx, task, config):
        report = RunReport(error_code=BUDGET_EXCEEDED, error=_BATCH_SPENT)
        _end_unstarted(tx, task, owner, Ending(Outcome.FAILED, report), context)
        return task, False

    resets_at = usage_limits.next_reset(tx, task.spec, context.now)
    if resets_at:
        rows.park(tx, task, Parking.USAGE_LIMIT, resets_at)
        return task, False

    was_redirected = placement.redirect_to_conversation_machine(tx, task)
    return task, not was_redirected


def blocker(tx: Tx, task: Task, now: Instant) -> Blocker | None:
    """Describe the first of a task's own conditions that is not met, whether or not a claim has checked it yet."""
    if restores.is_paused(tx):
        return Blocker("paused", f"Solar was restored from a backup, and waits for `{solar()} resume`.")
    if task.unknown_settings:
        names = ", ".join(task.unknown_settings)
        return Blocker(
            Parking.NEWER_WORKER, f"It needs a newer version of Solar, or a repair. This one cannot read: {names}."
        )
    if task.needs_answer:
        return Blocker(Parking.ANSWER, "Its agent has asked a question.")
    dependency = dependencies.first_unmet(tx, task)
    dependency_failed = dependency is not None and dependency.status in states.FINISHED
    if task.waiting_since is not None and not dependency_failed:
        return Blocker("awaiting_approval", f"It needs a person's consent. {task.risk_reason}")
    due = task.pending_occurrence
    if due is not None and due > now:
        return _parking_blocker(Parking.SCHEDULE, due)
    if dependency:
        detail = f"It depends on task {dependency.id[:8]}, which {_describe_dependency(dependency)}."
        return Blocker(Parking.DEPENDENCY, detail, dependency.id)
    resets_at = usage_limits.next_reset(tx, task.spec, now)
    if resets_at:
        return _parking_blocker(Parking.USAGE_LIMIT, resets_at)
    if task.parked_for in _DETAILS and (task.parked_until is None or task.parked_until > now):
        return _parking_blocker(task.parked_for, task.parked_until)
    return None


def _describe_dependency(dependency: Task) -> str:
    if dependency.status in states.FINISHED:
        return f"did not complete: its status is {dependency.status}"
    if dependency.status not in states.UNDER_WAY:
        return "is not queued: task.approve queues that one"
    if dependency.needs_answer:
        return "waits for the answer to its question"
    return "waits for a person's consent" if dependency.waiting_since else f"is {dependency.status}"


def _parking_blocker(reason: Parking, until: Instant | None) -> Blocker:
    detail = _DETAILS[reason]
    if until:
        detail += f" It can start at {clock.in_words(until)}."
    return Blocker(reason, detail)


def _end_unstarted(tx: Tx, task: Task, owner: str, ending: Ending, context: RuleContext) -> None:
    """End a task without starting it. It gets a run with no process, so that its ending is stored like any other."""
    _, claim = runs.begin(tx, task, runs.RunMode.POOL, owner, grant=None, context=context)
    runs.finish(tx, claim, ending, context.now)
