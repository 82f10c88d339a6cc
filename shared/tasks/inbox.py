"""The tasks that need the user, by kind. Each kind is read from an index that holds only such tasks."""

from enum import StrEnum
from typing import NamedTuple, Self

from shared.base.clock import Instant
from shared.records.workspaces import Workspaces
from shared.store import Filter, Tx
from shared.tasks import rows
from shared.tasks.model import Attention, Parking, Task


class InboxKind(StrEnum):
    """The kinds are in order of urgency."""

    QUESTION = "question"
    CONSENT = "consent"
    BLOCKED = "blocked"
    FAILED = "failed"
    TO_LAND = "to_land"
    UNREAD = "unread"


class Attended(NamedTuple):
    """A result that has been read, or work that has left its branch by other means than a landing."""

    task_id: str
    attention: Attention
    attempt: int | None

    @classmethod
    def of(cls, task: Task, attention: Attention) -> Self:
        return cls(task.id, attention, task.result_attempt)


# For these reasons a task waits on something that its user can put right.
_BLOCKS = (Parking.BUDGET, Parking.LEDGER, Parking.PRE_START, Parking.FAULT, Parking.NEWER_WORKER, Parking.USAGE_LIMIT)
# A result is not news while another run is on its way, except that a recurring task always has one.
_IS_AT_REST = (
    "(status || '' IN ('completed', 'cancelled', 'draft') OR occurrence_at IS NOT NULL AND last_event = 'recurred')"
)
# A recurring task waits for its next occurrence after a failure too, so its status does not show one.
_OCCURRENCE_FAILED = f"parked_for = '{Parking.SCHEDULE}' AND last_event = 'recurred' AND failures_in_a_row > 0"
_WAITS_ON_A_DRAFT = """EXISTS (SELECT 1 FROM task_dependents JOIN tasks AS awaited ON awaited.id = task_id
    WHERE dependent_id = tasks.id AND awaited.status || '' IN ('draft', 'planned'))"""
_CONDITIONS = {
    InboxKind.QUESTION: [f"parked_for = '{Parking.ANSWER}'"],
    InboxKind.CONSENT: ["waiting_since IS NOT NULL"],
    InboxKind.BLOCKED: [
        *(f"parked_for = '{reason}' AND waiting_since IS NULL" for reason in _BLOCKS),
        f"parked_for = '{Parking.DEPENDENCY}' AND waiting_since IS NULL AND {_WAITS_ON_A_DRAFT}",
    ],
    InboxKind.FAILED: [
        "status = 'error' AND (parent_id IS NULL OR attention IS NOT NULL)",
        f"{_OCCURRENCE_FAILED} AND attention || '' = '{Attention.UNREAD}'",
    ],
    InboxKind.TO_LAND: [f"attention = '{Attention.TO_LAND}' AND {_IS_AT_REST}"],
    InboxKind.UNREAD: [f"attention = '{Attention.UNREAD}' AND {_IS_AT_REST} AND ({_OCCURRENCE_FAILED}) IS NOT TRUE"],
}


def tasks_of(tx: Tx, kind: InboxKind, workspaces: Workspaces, before: tuple[Instant, str], limit: int) -> list[Task]:
    """Return the newest tasks of one kind that sort before this time and id. Consent goes by when its wait began."""
    column = "waiting_since" if kind is InboxKind.CONSENT else "created_at"
    tasks = []
    for condition in _CONDITIONS[kind]:
        where = Filter().add(condition).add_unindexed("workspace", workspaces)
        where.add(f"{column} <= ? AND ({column} < ? OR id || '' < ?)", before[0], *before)
        tasks += rows.TASKS.all(tx, f"{where} ORDER BY {column} DESC, id DESC LIMIT ?", *where.parameters, limit)
    return sorted(tasks, key=lambda task: position_of(task, kind), reverse=True)[:limit]


def position_of(task: Task, kind: InboxKind) -> tuple[Instant, str]:
    return (task.waiting_since or 0) if kind is InboxKind.CONSENT else task.created_at, task.id


def clear(tx: Tx, attended: list[Attended], now: Instant) -> None:
    """Take tasks out of the inbox, unless they have a newer result. This is bookkeeping, so no version changes."""
    tx.execute_many(
        "UPDATE tasks SET attention = NULL WHERE id = ? AND attention = ? AND COALESCE(result_attempt, 0) = ?",
        [(each.task_id, each.attention, each.attempt or 0) for each in attended],
    )
