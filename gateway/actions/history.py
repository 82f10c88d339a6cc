"""The runs made under each mandate, and whether a mandate allows another. Runs are counted under the write lock."""

import shlex
from enum import StrEnum
from itertools import takewhile

from msgspec import Struct

from gateway.actions.mandate_terms import READ_ONLY_ACTIONS, MandateTerms
from gateway.actions.mandates import Mandate
from gateway.actions.skills import ActionSkill
from shared.base import clock, ids
from shared.base.clock import DAY, SECOND, Instant
from shared.installation.invocation import solar
from shared.records import outbox, restores
from shared.store import Record, Table, Tx

RUN_SECONDS = 600
FAILURES_TO_STOP = 3


class ActionOutcome(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    # The run failed, and the owner has since resumed the mandate.
    EXCUSED = "excused"


class ActionRun(Record, frozen=True):
    id: str
    workspace: str
    mandate: str
    skill: str
    action: str
    # Whether the action is one of `READ_ONLY_ACTIONS`.
    is_look: bool
    started_at: Instant
    # A run that has no outcome by this time was cancelled or lost its gateway, and counts as failed.
    deadline_at: Instant
    outcome: ActionOutcome | None = None


class MandateUsage(Struct, frozen=True):
    runs_today: int
    # When the latest read-only action started, and when the latest of any other action did.
    last_look_at: Instant | None
    last_change_at: Instant | None
    failures_in_a_row: int

    @property
    def is_stopped(self) -> bool:
        return self.failures_in_a_row >= FAILURES_TO_STOP

    @property
    def last_started_at(self) -> Instant | None:
        return max(filter(None, (self.last_look_at, self.last_change_at)), default=None)


_RUNS = Table("action_runs", ActionRun)
_OF_MANDATE = "workspace = ? AND mandate = ?"
_ENDED_OF_MANDATE = f"{_OF_MANDATE} AND (outcome IS NOT NULL OR deadline_at <= ?)"
_READ_ONLY = "is_look = TRUE"
_CHANGING = "is_look = FALSE"
_ANY_ACTION = "TRUE"


def usage(tx: Tx, workspace: str, mandate: str, now: Instant) -> MandateUsage:
    """Return how a mandate has been used.

    Read-only actions are tracked apart, so that one neither delays a changing action nor ends its series of failures.
    """
    key = workspace, mandate

    def last_start(condition: str) -> Instant | None:
        run = _RUNS.first(tx, f"WHERE {_OF_MANDATE} AND {condition} ORDER BY started_at DESC", *key)
        return run.started_at if run else None

    def failures_in_a_row(condition: str) -> int:
        clause = f"WHERE {_ENDED_OF_MANDATE} AND {condition} ORDER BY started_at DESC LIMIT ?"
        latest = _RUNS.all(tx, clause, *key, now, FAILURES_TO_STOP)
        failed = list(takewhile(lambda run: run.outcome in (None, ActionOutcome.FAILED), latest))
        return len(failed)

    midnight = now - now % DAY
    runs_today = tx.value(f"SELECT COUNT(*) FROM action_runs WHERE {_OF_MANDATE} AND started_at >= ?", *key, midnight)
    return MandateUsage(
        runs_today=runs_today,
        last_look_at=last_start(_READ_ONLY),
        last_change_at=last_start(_CHANGING),
        failures_in_a_row=max(failures_in_a_row(_ANY_ACTION), failures_in_a_row(_CHANGING)),
    )


def belongs_elsewhere(tx: Tx, name: str, skill: ActionSkill, workspace: str) -> bool:
    """Return whether the skill names no workspace and first ran in another one.

    Any folder can hold a mandate and a script at a relative path, so such a skill is tied to its first workspace.
    """
    if skill.workspace:
        return False
    first_run = _RUNS.first(tx, "WHERE skill = ? ORDER BY id", name)
    return first_run is not None and first_run.workspace != workspace


def denial_reason(tx: Tx, mandate: Mandate, used: MandateUsage, now: Instant, action: str | None = None) -> str | None:
    """Return why the mandate forbids the action now, or None. With no action named, judge the mandate's own actions."""
    terms = mandate.terms
    if not isinstance(terms, MandateTerms):
        return terms
    if terms.mode in ("paused", "revoked"):
        return f"it is {terms.mode}."
    if now < terms.begins_at:
        return f"it is not valid before {mandate.valid_from}."
    if now > terms.ends_at:
        return f"it expired after {mandate.expires_at}."
    if restores.is_paused(tx):
        return f"runs since the restored backup are not on record. The user can go on with `{solar()} resume`."
    if used.is_stopped:
        command = f"{solar()} mandate resume {shlex.quote(mandate.name)}"
        return f"{FAILURES_TO_STOP} runs in a row failed. The user can go on with `{command}`."
    if terms.runs_per_day is not None and used.runs_today >= terms.runs_per_day:
        return f"max_items_per_day is {terms.runs_per_day}, and today's (UTC) are used."
    if action is not None and action not in terms.actions:
        return f"in {terms.mode} mode it allows only: {', '.join(sorted(terms.actions)) or 'nothing'}."
    actions = [action] if action else terms.actions
    last_started_at = used.last_look_at if READ_ONLY_ACTIONS.issuperset(actions) else used.last_change_at
    if terms.interval and last_started_at:
        due_at = last_started_at + terms.interval
        if now < due_at:
            return f"its frequency allows the next run at {clock.in_words(due_at)}."
    return None


def begin_run(tx: Tx, workspace: str, mandate: str, skill: str, action: str, now: Instant) -> ActionRun:
    run = ActionRun(
        id=ids.ordered_id(),
        workspace=workspace,
        mandate=mandate,
        skill=skill,
        action=action,
        is_look=action in READ_ONLY_ACTIONS,
        started_at=now,
        deadline_at=now + RUN_SECONDS * SECOND,
    )
    _RUNS.insert(tx, run)
    return run


def end_run(tx: Tx, run: ActionRun, succeeded: bool, now: Instant) -> None:
    """Record a run's outcome, and notify the owner if that stops the mandate."""
    # A run that ends at its deadline must not already count as lost.
    was_stopped = usage(tx, run.workspace, run.mandate, min(now, run.deadline_at - 1)).is_stopped
    outcome = ActionOutcome.SUCCEEDED if succeeded else ActionOutcome.FAILED
    tx.execute("UPDATE action_runs SET outcome = ? WHERE id = ?", outcome, run.id)
    if not was_stopped and usage(tx, run.workspace, run.mandate, now).is_stopped:
        notice = f'Mandate "{run.mandate}" in {run.workspace} has stopped: {FAILURES_TO_STOP} runs in a row failed.'
        outbox.post(tx, outbox.NoticeKind.MANDATE_STOPPED, None, notice, now)


def excuse_failures(tx: Tx, workspace: str, mandate: str, now: Instant) -> None:
    """Mark the mandate's failed runs as excused, so that they no longer stop it."""
    failed = f"{_ENDED_OF_MANDATE} AND (outcome IS NULL OR outcome = ?)"
    tx.execute(
        f"UPDATE action_runs SET outcome = ? WHERE {failed}",
        ActionOutcome.EXCUSED,
        workspace,
        mandate,
        now,
        ActionOutcome.FAILED,
    )
