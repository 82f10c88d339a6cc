"""Keeping one bad task from stopping all the others.

The worker's rules go through many tasks in one transaction. If a task makes a rule raise, the exception is marked with
that task's id, and the transaction is rolled back as after any exception. The worker then sets the task aside, and
runs the rule again. Until something goes wrong, this costs no SQL statement.
"""

from types import TracebackType

from shared.base.clock import MINUTE, Instant
from shared.store import Tx
from shared.tasks.model import Parking

# The cause may pass, or an upgrade may remove it, so the task is tried again.
_SET_ASIDE_FOR = 5 * MINUTE
_MARK = "faulty_task_id"


class Blame:
    """A context manager that marks any exception from its block with a task's id.

    The exception is not wrapped, because the store recognizes its own errors by their type.
    """

    def __init__(self, task_id: str) -> None:
        self._task_id = task_id

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is not None:
            setattr(error, _MARK, self._task_id)


def blamed_for(error: Exception) -> str | None:
    """Return the id of the task that an exception was marked with, if any."""
    return getattr(error, _MARK, None)


def set_aside(tx: Tx, task_id: str, now: Instant) -> bool:
    """Park a queued task without reading its row, which may be what is faulty. Return whether the row changed."""
    until = now + _SET_ASIDE_FOR
    return bool(
        tx.execute(
            """UPDATE tasks SET parked_for = ?, parked_until = ?, blocked_since = NULL,
                   waiting_expires_at = CASE WHEN waiting_expires_at < ? THEN ? ELSE waiting_expires_at END
               WHERE id = ? AND status = 'queued' AND NOT (COALESCE(parked_for, '') = ? AND parked_until > ?)""",
            Parking.FAULT,
            until,
            until,
            until,
            task_id,
            Parking.FAULT,
            now,
        )
    )
