"""The runs made under each mandate, and whether it allows another. Solar does the counting, under the write lock."""

import shlex
from enum import StrEnum

from msgspec import Struct

from gateway.actions.mandates import Mandate
from gateway.actions.terms import Terms
from shared import clock, ids, outbox, restores
from shared.clock import DAY, SECOND, Instant
from shared.invocation import solar
from shared.store import Record, Table, Tx

RUN_SECONDS = 600
FAILURES_TO_STOP = 3


class Outcome(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    # It failed, and the owner has since resumed the mandate.
    EXCUSED = "excused"


class Run(Record, frozen=True):
    id: str
    workspace: str
    mandate: str
    skill: str
    action: str
    started_at: Instant
    # With no outcome by then, it was cancelled or its gateway died, and it counts as failed.
    deadline_at: Instant
    outcome: Outcome | None = None


class Usage(Struct, frozen=True):
    runs_today: int
    last_started_at: Instant | None
    failures_in_a_row: int

    @property
    def is_stopped(self) -> bool:
        return self.failures_in_a_row >= FAILURES_TO_STOP


_RUNS = Table("action_runs", Run)
_UNDER = "workspace = ? AND mandate = ?"
_ENDED = f"{_UNDER} AND (outcome IS NOT NULL OR deadline_at <= ?)"


def usage(tx: Tx, workspace: str, mandate: str, now: Instant) -> Usage:
    key = workspace, mandate
    latest = _RUNS.all(tx, f"WHERE {_ENDED} ORDER BY started_at DESC LIMIT ?", *key, now, FAILURES_TO_STOP)
    clean = (position for position, run in enumerate(latest) if run.outcome in (Outcome.SUCCEEDED, Outcome.EXCUSED))
    return Usage(
        tx.value(f"SELECT COUNT(*) FROM action_runs WHERE {_UNDER} AND started_at >= ?", *key, now - now % DAY),
        tx.value(f"SELECT MAX(started_at) FROM action_runs WHERE {_UNDER}", *key),
        next(clean, len(latest)),
    )


def obstacle(tx: Tx, mandate: Mandate, used: Usage, now: Instant) -> str | None:
    """Why the mandate allows no run now, if it does not."""
    terms = mandate.terms
    if not isinstance(terms, Terms):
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
    if terms.interval and used.last_started_at and now < (due := used.last_started_at + terms.interval):
        return f"its frequency allows the next run at {clock.in_words(due)}."
    return None


def begin(tx: Tx, workspace: str, mandate: str, skill: str, action: str, now: Instant) -> Run:
    _RUNS.insert(tx, run := Run(ids.ordered_id(), workspace, mandate, skill, action, now, now + RUN_SECONDS * SECOND))
    return run


def end(tx: Tx, run: Run, succeeded: bool, now: Instant) -> None:
    # A run that ends at its deadline must not already count as lost.
    was_stopped = usage(tx, run.workspace, run.mandate, min(now, run.deadline_at - 1)).is_stopped
    outcome = Outcome.SUCCEEDED if succeeded else Outcome.FAILED
    tx.execute("UPDATE action_runs SET outcome = ? WHERE id = ?", outcome, run.id)
    if not was_stopped and usage(tx, run.workspace, run.mandate, now).is_stopped:
        words = f'Mandate "{run.mandate}" in {run.workspace} has stopped: {FAILURES_TO_STOP} runs in a row failed.'
        outbox.post(tx, outbox.Kind.MANDATE_STOPPED, None, words, now)


def excuse(tx: Tx, workspace: str, mandate: str, now: Instant) -> None:
    latest = f"SELECT id FROM action_runs WHERE {_ENDED} ORDER BY started_at DESC LIMIT 1"
    tx.execute(f"UPDATE action_runs SET outcome = ? WHERE id IN ({latest})", Outcome.EXCUSED, workspace, mandate, now)
