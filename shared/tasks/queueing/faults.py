"""Keeping one bad task from stopping all the others.

The worker's rules go through many tasks in one transaction. If one of them makes a rule raise, the exception is marked
with that task's id, and the transaction is undone as after any exception. The worker then sets the task aside, and
runs the rule again. Until something goes wrong, this costs no statement.
"""

from types import TracebackType

from shared.base.clock import MINUTE, Instant
from shared.store import Tx
from shared.tasks.model import Parking

# The cause may pass, or an upgrade may remove it, so the task is tried again.
_SET_ASIDE_FOR = 5 * MINUTE
_MARK = "faulty_task_id"


class Blame:
    """Marks what its block raises. The exception keeps its type, by which the store tells its own troubles."""

    def __init__(self, task_id: str) -> None:
        self._task_id = task_id

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is not None:
            setattr(error, _MARK, self._task_id)


def blamed_for(error: Exception) -> str | None:
    return getattr(error, _MARK, None)


def set_aside(tx: Tx, task_id: str, now: Instant) -> bool:
    """Park a queued task without reading its row, which may be the fault. Returns whether that changed it."""
    until = now + _SET_ASIDE_FOR
    return bool(
        tx.execute(
            """UPDATE tasks SET parked_for = ?, parked_until = ?, blocked_since = NULL,
                   waiting_expires_at = CASE WHEN waiting_expires_at < ? THEN ? ELSE waiting_expires_at END
               WHERE id = ? AND status = 'queued' AND NOT (COALESCE(parked_for, '') = ? AND parked_until > ?)""",
            *(Parking.FAULT, until, until, until, task_id, Parking.FAULT, now),
        )
    )
