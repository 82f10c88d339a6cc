"""What becomes of a task when its run ends: it is steered, deferred, skipped, tried again, due again, or finished."""

from typing import Any

from msgspec.structs import replace

from shared.base import clock
from shared.base.clock import DAY, HOUR, MINUTE, SECOND, Instant
from shared.records.context import RuleContext
from shared.store import Tx
from shared.tasks import notices, occurrences, rows
from shared.tasks.endings import NOTHING_TO_DO, USAGE_LIMIT, Ending, Outcome, RunReport, Verdict
from shared.tasks.model import Attention, Parking, Task
from shared.tasks.runs import usage_limits
from shared.tasks.states import Event

# With these codes, the work itself was seen to fail. Any other failure would happen again in the same way, or may
# already have had its effect.
_WORTH_A_RETRY = ("exit_status", "provider_failed", "empty_result", "timeout")
_FIRST_BACKOFF = 2 * SECOND
_LONGEST_BACKOFF = 15 * MINUTE
# If a provider names no reset time, the deferrals double. They add up to more than a day, which outlasts a daily quota.
_FIRST_DEFERRAL = MINUTE
_LONGEST_DEFERRAL = 4 * HOUR
_MOST_DEFERRALS = 14
# No plan's usage limit lasts longer than this, so a later reset time must have been misread.
_LATEST_RESET = 32 * DAY
_FAILURES_THAT_STOP = 3

_EVENT_AFTER = {Outcome.COMPLETED: Event.COMPLETED, Outcome.CANCELLED: Event.CANCELLED}


def settle(
    tx: Tx, task: Task, attempt: int, ending: Ending, overall: RunReport, context: RuleContext, *, unattended: bool
) -> Task:
    """Move an active task on after its run. A run that is not `unattended` has a person watching, and simply ends.

    `overall` is the report that a notice gives, which takes in the runs that led up to this one.
    """
    if task.is_steered:
        return rows.move(tx, task, Event.STEERED, context, runs_on=tx.machine, retries_used=0, deferrals=0)
    spec = task.known_spec
    code = ending.report.error_code
    may_go_on = unattended and task.cancel_requested_at is None and ending.outcome is not Outcome.CANCELLED
    if code == NOTHING_TO_DO:
        return _skip_occurrence(tx, task, attempt, ending, may_go_on, context)
    if code == USAGE_LIMIT:
        # Each of the task's agents may meet its limit as often as a lone one would.
        rounds = task.deferrals // len(spec.agent_choices)
        resets_at = _reset_time(rounds, ending.report.resets_at, context.now)
        usage_limits.record_hit(tx, ending.report.fallback or spec.provider, resets_at, context.now)
        if may_go_on and rounds < _MOST_DEFERRALS:
            return _defer(tx, task, context)
    elif may_go_on and code in _WORTH_A_RETRY and task.retries_used < spec.retries:
        until = context.now + min(_FIRST_BACKOFF * 4**task.retries_used, _LONGEST_BACKOFF)
        counts = {"retries_used": task.retries_used + 1, "deferrals": 0}
        return _postpone(tx, task, Event.RETRIED, Parking.RETRY, until, code, context, **counts)
    task = _end_occurrence(tx, task, attempt, ending, may_go_on, context)
    if unattended:
        notices.on_ending(tx, task, replace(ending, report=overall), context.now)
    return task


def _defer(tx: Tx, task: Task, context: RuleContext) -> Task:
    """Queue a task that has met a usage limit. It waits only if all its agents are at their limits."""
    deferrals = task.deferrals + 1
    until = usage_limits.next_reset(tx, task.known_spec, context.now)
    if until is None:
        note = f"{USAGE_LIMIT}; another of its agents takes over"
        return rows.move(tx, task, Event.DEFERRED, context, note=note, deferrals=deferrals)
    return _postpone(tx, task, Event.DEFERRED, Parking.USAGE_LIMIT, until, USAGE_LIMIT, context, deferrals=deferrals)


def _reset_time(earlier_hits: int, stated: Instant | None, now: Instant) -> Instant:
    """Return when a usage limit ends: at the provider's stated time if that is credible, or else after a backoff."""
    if stated is not None and now < stated < now + _LATEST_RESET:
        return stated
    return now + min(_FIRST_DEFERRAL << earlier_hits, _LONGEST_DEFERRAL)


def _postpone(
    tx: Tx,
    task: Task,
    event: Event,
    reason: Parking,
    until: Instant,
    code: str | None,
    context: RuleContext,
    **counts: Any,
) -> Task:
    note = f"{code}; the next try is at {clock.in_words(until)}"
    return rows.move(tx, task, event, context, note=note, parked_for=reason, parked_until=until, **counts)


def _attention_after(task: Task, ending: Ending) -> Attention | None:
    """Return what a result asks of the user. A reviewer's answer, or a rival's failure, goes to its parent instead."""
    changes = ending.report.worktree
    has_work = changes and changes.branch and ending.report.verdict is not Verdict.NO_CHANGES
    if has_work and (task.answers_to_its_user or ending.outcome in (Outcome.COMPLETED, Outcome.CANCELLED)):
        return Attention.TO_LAND
    return Attention.UNREAD if task.answers_to_its_user and ending.outcome is not Outcome.CANCELLED else None


def _skip_occurrence(tx: Tx, task: Task, attempt: int, ending: Ending, may_go_on: bool, context: RuleContext) -> Task:
    """Move on after a run that had nothing to do. It is neither a success nor a failure, and nobody is told."""
    note = ending.report.error
    if not (may_go_on and task.known_spec.recurrence and task.occurrence_at):
        return rows.move(tx, task, Event.CANCELLED, context, note=note, result_attempt=attempt)
    changes = occurrences.columns_after_run(task, context.now)
    # An answer that is unread, or work that is still to land, stays the task's result.
    if task.attention is None or task.result_attempt is None:
        changes["result_attempt"] = attempt
    return rows.move(tx, task, Event.RECURRED, context, note=note, **changes)


def _end_occurrence(tx: Tx, task: Task, attempt: int, ending: Ending, may_go_on: bool, context: RuleContext) -> Task:
    """Make this run's result the task's, and then finish the task or move it to its next occurrence."""
    is_question = ending.report.verdict is Verdict.QUESTION and ending.outcome is Outcome.COMPLETED
    # A question is no result for the tasks that depend on this one.
    completed = ending.outcome is Outcome.COMPLETED and not is_question
    note = ending.report.error_code
    changes: dict[str, Any] = {
        "result_attempt": attempt,
        "completed_runs": task.completed_runs + 1 if completed else task.completed_runs,
        "failures_in_a_row": 0 if completed else task.failures_in_a_row + 1,
        "attention": _attention_after(task, ending),
    }
    if is_question:
        if task.cancel_requested_at is not None:
            return rows.move(tx, task, Event.CANCELLED, context, **changes)
        # No consent is kept, because only a reply can make it run again.
        return rows.move(tx, task, Event.ASKED, context, parked_for=Parking.ANSWER, authorized_digest=None, **changes)
    if ending.outcome is Outcome.UNKNOWN:
        # Nobody knows what an interrupted run did, so the consent that was given before it does not cover another.
        changes["authorized_digest"] = None
    schedule = task.known_spec.recurrence
    if schedule is None or task.occurrence_at is None:
        return rows.move(tx, task, _EVENT_AFTER.get(ending.outcome, Event.FAILED), context, note=note, **changes)
    if not may_go_on:
        return rows.move(tx, task, Event.CANCELLED, context, note=note, **changes)
    if changes["failures_in_a_row"] >= _FAILURES_THAT_STOP:
        note = f"{note}; {_FAILURES_THAT_STOP} failures in a row stop the recurrence"
        return rows.move(tx, task, Event.FAILED, context, note=note, **changes)
    if 0 < schedule.recurring_max_runs <= changes["completed_runs"]:
        task = rows.move(tx, task, Event.COMPLETED, context, **changes)
        return rows.move(tx, task, Event.ARCHIVED, context, note="It reached recurring_max_runs.")
    changes |= occurrences.columns_after_run(task, context.now)
    if ending.outcome is Outcome.UNKNOWN:
        # The task stays in line, so that a claim asks for new consent now and not at the next occurrence.
        changes |= {"parked_for": None, "parked_until": None}
    return rows.move(tx, task, Event.RECURRED, context, note=note or "completed", **changes)
