"""The runs made under each mandate, and whether it allows another. Solar does the counting, under the write lock."""

import shlex
from enum import StrEnum
from itertools import takewhile

from msgspec import Struct

from gateway.actions.mandate_terms import LOOKING, MandateTerms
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
    # It failed, and the owner has since resumed the mandate.
    EXCUSED = "excused"


class ActionRun(Record, frozen=True):
    id: str
    workspace: str
    mandate: str
    skill: str
    action: str
    is_look: bool
    started_at: Instant
    # With no outcome by then, it was cancelled or its gateway died, and it counts as failed.
    deadline_at: Instant
    outcome: ActionOutcome | None = None


class MandateUsage(Struct, frozen=True):
    runs_today: int
    # Of the actions that only look, and of the others.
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
_UNDER = "workspace = ? AND mandate = ?"
_ENDED = f"{_UNDER} AND (outcome IS NOT NULL OR deadline_at <= ?)"
_LOOKS, _CHANGES = "is_look = TRUE", "is_look = FALSE"


def usage(tx: Tx, workspace: str, mandate: str, now: Instant) -> MandateUsage:
    """A look neither uses up another action's turn, nor makes up for its failure."""
    key = workspace, mandate

    def last_start(kind: str) -> Instant | None:
        run = _RUNS.first(tx, f"WHERE {_UNDER} AND {kind} ORDER BY started_at DESC", *key)
        return run.started_at if run else None

    def failures(kind: str) -> int:
        latest = _RUNS.all(
            tx, f"WHERE {_ENDED} AND {kind} ORDER BY started_at DESC LIMIT ?", *key, now, FAILURES_TO_STOP
        )
        return len([*takewhile(lambda run: run.outcome in (None, ActionOutcome.FAILED), latest)])

    return MandateUsage(
        tx.value(f"SELECT COUNT(*) FROM action_runs WHERE {_UNDER} AND started_at >= ?", *key, now - now % DAY),
        last_start(_LOOKS),
        last_start(_CHANGES),
        max(failures("TRUE"), failures(_CHANGES)),
    )


def belongs_elsewhere(tx: Tx, name: str, skill: ActionSkill, workspace: str) -> bool:
    """Any folder can hold a mandate, and a script at a relative path. So a skill that names none keeps to its first."""
    first = None if skill.workspace else _RUNS.first(tx, "WHERE skill = ? ORDER BY id", name)
    return first is not None and first.workspace != workspace


def obstacle(tx: Tx, mandate: Mandate, used: MandateUsage, now: Instant, action: str | None = None) -> str | None:
    """Why the mandate does not allow that action now, if it does not. With none named, what it is written for."""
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
    last = used.last_look_at if LOOKING.issuperset([action] if action else terms.actions) else used.last_change_at
    if terms.interval and last and now < (due := last + terms.interval):
        return f"its frequency allows the next run at {clock.in_words(due)}."
    return None


def begin(tx: Tx, workspace: str, mandate: str, skill: str, action: str, now: Instant) -> ActionRun:
    run = ActionRun(
        ids.ordered_id(), workspace, mandate, skill, action, action in LOOKING, now, now + RUN_SECONDS * SECOND
    )
    _RUNS.insert(tx, run)
    return run


def end(tx: Tx, run: ActionRun, succeeded: bool, now: Instant) -> None:
    # A run that ends at its deadline must not already count as lost.
    was_stopped = usage(tx, run.workspace, run.mandate, min(now, run.deadline_at - 1)).is_stopped
    outcome = ActionOutcome.SUCCEEDED if succeeded else ActionOutcome.FAILED
    tx.execute("UPDATE action_runs SET outcome = ? WHERE id = ?", outcome, run.id)
    if not was_stopped and usage(tx, run.workspace, run.mandate, now).is_stopped:
        words = f'Mandate "{run.mandate}" in {run.workspace} has stopped: {FAILURES_TO_STOP} runs in a row failed.'
        outbox.post(tx, outbox.NoticeKind.MANDATE_STOPPED, None, words, now)


def excuse(tx: Tx, workspace: str, mandate: str, now: Instant) -> None:
    failed = f"{_ENDED} AND (outcome IS NULL OR outcome = ?)"
    tx.execute(
        f"UPDATE action_runs SET outcome = ? WHERE {failed}",
        ActionOutcome.EXCUSED,
        workspace,
        mandate,
        now,
        ActionOutcome.FAILED,
    )
