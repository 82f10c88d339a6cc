"""Notices for the owner. Each is written in the same transaction as its event, so none is lost or sent in error.

A notice's own row says how it stands on Telegram. The module `deliveries` says how it stands on the other channels.
"""

from enum import StrEnum

from shared.base import ids
from shared.base.clock import Instant
from shared.store import Record, Table, Tx

TOPIC = "outbox"


class NoticeKind(StrEnum):
    WAIT_BEGAN = "wait_began"
    WAIT_ENDED = "wait_ended"
    CALL_WAITS = "call_waits"
    TASK_FAILED = "task_failed"
    TASK_COMPLETED = "task_completed"
    TASK_ASKED = "task_asked"
    LANDING_ENDED = "landing_ended"
    MANDATE_STOPPED = "mandate_stopped"
    SPEND_ALERT = "spend_alert"


class NoticeState(StrEnum):
    PENDING = "pending"
    RETRYING = "retrying"
    DELIVERED = "delivered"
    # The channel rejected this particular message, so it is not retried.
    FAILED = "failed"
    # It is being sent, or may have arrived, so it is not sent again. A notice to Telegram is retried instead.
    UNKNOWN = "unknown"
    # There was nowhere to send it, or no longer any reason to.
    SKIPPED = "skipped"


class Notice(Record, frozen=True):
    id: str
    created_at: Instant
    kind: NoticeKind
    task_id: str | None
    approval_id: str | None
    text: str
    # This is None once the notice is delivered, failed or skipped.
    next_attempt_at: Instant | None
    state: NoticeState = NoticeState.PENDING
    attempts: int = 0
    last_attempt_at: Instant | None = None
    delivered_at: Instant | None = None
    # Why the notice has not been delivered. The text is always Solar's own.
    last_error: str | None = None
    # The facts of a run's ending, for a program that reads the notice.
    ending_json: str | None = None


NOTICES = Table("outbox", Notice)

# Each query includes this condition, so that the database can use the partial index.
_UNSETTLED = "next_attempt_at IS NOT NULL"


def post(
    tx: Tx,
    kind: NoticeKind,
    task_id: str | None,
    text: str,
    now: Instant,
    *,
    approval_id: str | None = None,
    due: Instant | None = None,
    ending_json: str | None = None,
) -> str:
    """Queue a notice to be sent at `due`, or at once, and return its id."""
    notice = Notice(
        id=ids.ordered_id(),
        created_at=now,
        kind=kind,
        task_id=task_id,
        approval_id=approval_id,
        text=text,
        next_attempt_at=due or now,
        ending_json=ending_json,
    )
    NOTICES.insert(tx, notice)
    tx.execute(
        """INSERT INTO notice_deliveries (notice_id, channel_id, state, next_attempt_at)
           SELECT ?, id, 'pending', CAST(? AS BIGINT) FROM notice_channels GROUP BY id""",
        notice.id,
        notice.next_attempt_at,
    )
    tx.wake(TOPIC)
    return notice.id


def make_due(tx: Tx, approval_id: str, now: Instant) -> None:
    """Make an approval's notice due now, if it was posted for later."""
    advance = "SET next_attempt_at = ? WHERE state = 'pending' AND next_attempt_at > ?"
    is_its_notice = "EXISTS (SELECT 1 FROM outbox WHERE id = notice_id AND approval_id = ?)"
    advanced = tx.execute(f"UPDATE outbox {advance} AND approval_id = ?", now, now, approval_id)
    advanced += tx.execute(f"UPDATE notice_deliveries {advance} AND {is_its_notice}", now, now, approval_id)
    if advanced:
        tx.wake(TOPIC)


def next_to_send(tx: Tx) -> Notice | None:
    """Return the next notice to send.

    A notice that is being retried holds up the rest. That keeps them in order, and spares a server that has asked for a
    pause.
    """
    in_state = f"WHERE {_UNSETTLED} AND state = ? ORDER BY next_attempt_at, id"
    return NOTICES.first(tx, in_state, NoticeState.RETRYING) or NOTICES.first(tx, in_state, NoticeState.PENDING)


def backlog(tx: Tx, now: Instant) -> int:
    """Count the notices that should have been sent by now."""
    overdue = f"{_UNSETTLED} AND (state = 'retrying' OR next_attempt_at <= ?)"
    count: int = tx.value(f"SELECT COUNT(*) FROM outbox WHERE {overdue}", now)
    return count


def record_delivery(tx: Tx, notice: Notice, now: Instant) -> None:
    _record_attempt(
        tx, notice, now, state=NoticeState.DELIVERED, next_attempt_at=None, delivered_at=now, last_error=None
    )


def record_failure(tx: Tx, notice: Notice, error: str, retry_at: Instant | None, now: Instant) -> None:
    """Record a failed attempt. If `retry_at` is None, the notice has failed for good."""
    state = NoticeState.FAILED if retry_at is None else NoticeState.RETRYING
    _record_attempt(tx, notice, now, state=state, next_attempt_at=retry_at, last_error=error)


def skip(tx: Tx, notice: Notice, reason: str, now: Instant) -> None:
    _skip(tx, reason, "id = ?", notice.id)


def skip_older(tx: Tx, before: Instant, reason: str) -> None:
    _skip(tx, reason, f"{_UNSETTLED} AND created_at < ?", before)


def _skip(tx: Tx, reason: str, condition: str, parameter: object) -> None:
    changes = "state = 'skipped', next_attempt_at = NULL, last_error = ?"
    tx.execute(f"UPDATE outbox SET {changes} WHERE {condition}", reason, parameter)


def _record_attempt(tx: Tx, notice: Notice, now: Instant, **changes: object) -> None:
    # Housekeeping may have deleted the notice while it was being sent.
    stored = NOTICES.first(tx, "WHERE id = ?", notice.id)
    if stored is not None:
        NOTICES.update(tx, stored, attempts=stored.attempts + 1, last_attempt_at=now, **changes)
