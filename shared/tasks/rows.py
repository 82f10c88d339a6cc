"""Reading tasks, and the only two ways to write one: `add` and `move`."""

from shared.base.clock import Instant
from shared.base.errors import Code, Refusal
from shared.records.context import RuleContext
from shared.records.workspaces import Visibility, Workspaces
from shared.store import Filter, Table, Tx
from shared.tasks import notices, states
from shared.tasks.model import Parking, SalvagedTask, Task, TaskEvent
from shared.tasks.states import Event, Status

TASKS = Table("tasks", Task, key=("id", "row_version"), salvage=SalvagedTask.from_row)
EVENTS = Table("task_events", TaskEvent, key=("task_id", "row_version"))

# Rung when a claim might now succeed. A task's id is the topic for changes to that task.
QUEUE_TOPIC = "queue"
ARCHIVE_TOPIC = "archive"
TIMER_TOPIC = "timer"

CLAIMABLE = "status = 'queued' AND waiting_since IS NULL AND parked_for IS NULL"

# The ways in which `find` refuses.
FINDING = (Code.TASK_NOT_FOUND, Code.TASK_AMBIGUOUS)
_OUT_OF_LINE = dict.fromkeys(("waiting_since", "waiting_expires_at", "parked_for", "parked_until", "blocked_since"))
_FULL_ID_CHARS = 36


def get(tx: Tx, task_id: str) -> Task:
    task = TASKS.first(tx, "WHERE id = ?", task_id)
    if task is None:
        raise Refusal(Code.TASK_NOT_FOUND)
    return task


def find(tx: Tx, prefix: str, visibility: Visibility | None) -> Task:
    """Look up a task by its id or the beginning of it, among those in view or among all."""
    prefix = prefix.lower()
    if len(prefix) == _FULL_ID_CHARS:
        task = get(tx, prefix)
        found = [task] if visibility is None or visibility.includes(tx, task.workspace) else []
    else:
        workspaces = visibility.workspaces(tx) if visibility else None
        where = Filter().add_prefix("id", prefix).add_unindexed("workspace", workspaces)
        found = TASKS.all(tx, f"{where} LIMIT 2", *where.parameters)
    if not found:
        raise Refusal(Code.TASK_NOT_FOUND)
    if len(found) > 1:
        raise Refusal(Code.TASK_AMBIGUOUS)
    return found[0]


def history(tx: Tx, task: Task, *, before_version: int, limit: int) -> list[TaskEvent]:
    return EVENTS.all(
        tx, "WHERE task_id = ? AND row_version < ? ORDER BY row_version DESC LIMIT ?", task.id, before_version, limit
    )


def counts(tx: Tx, workspaces: Workspaces) -> dict[Status, int]:
    where = Filter().add_any("workspace", workspaces)
    sql = f"SELECT status, CAST(SUM(tasks) AS BIGINT) FROM task_counts {where} GROUP BY status"
    found = dict(tx.rows(sql, *where.parameters))
    return {status: found.get(status, 0) for status in Status}


def add(tx: Tx, task: Task, context: RuleContext) -> Task:
    TASKS.insert(tx, task)
    _note(tx, None, task, None, context)
    return task


def move(tx: Tx, task: Task, event: Event, context: RuleContext, *, note: str | None = None, **changes: object) -> Task:
    """Take a task through one row of the transition table, to its next version."""
    if isinstance(task, SalvagedTask) and "status" in task.unreadable_columns:
        raise Refusal(Code.TASK_TOO_NEW, "Its status cannot be read, so this version can only show it.")
    status = states.after(event, task.status)
    if status is not Status.QUEUED:
        changes |= _OUT_OF_LINE
    if status is not Status.ACTIVE:
        changes |= {"cancel_requested_at": None}
    if status not in states.UNDER_WAY:
        changes |= {"occurrence_at": None}
    if status is Status.DRAFT:
        changes |= {"approved_digest": None, "authorized_digest": None, "subtask_round": None}
    if changes.get("waiting_since") or changes.get("parked_for"):
        changes |= {"blocked_since": None}
    moved = TASKS.update(
        tx, task, status=status, last_event=event, row_version=task.row_version + 1, updated_at=context.now, **changes
    )
    _note(tx, task, moved, note, context)
    tx.wake(task.id)
    if status is Status.ARCHIVED:
        tx.wake(ARCHIVE_TOPIC)
    if status in states.FINISHED:
        dependents = "SELECT dependent_id FROM task_dependents WHERE task_id = ?"
        unpark(tx, f"id IN ({dependents}) AND parked_for = ?", task.id, Parking.DEPENDENCY)
    if task.status in states.UNDER_WAY and status not in states.UNDER_WAY:
        _tell_family(tx, task, context)
    return moved


def cancel(tx: Tx, task: Task, context: RuleContext) -> Task:
    """An active task stays active until whoever runs it has seen its processes end."""
    if task.status is Status.ACTIVE:
        return move(
            tx, task, Event.CANCEL_REQUESTED, context, cancel_requested_at=task.cancel_requested_at or context.now
        )
    return move(tx, task, Event.CANCELLED, context)


def park(tx: Tx, task: Task, reason: Parking, until: Instant | None = None) -> None:
    """Take a queued task out of the line. It is bookkeeping, so the task's version stays."""
    TASKS.update(tx, task, parked_for=reason, parked_until=until, blocked_since=None)
    if until is not None:
        tx.wake(TIMER_TOPIC)


def unpark(tx: Tx, condition: str, *parameters: object) -> None:
    """Put parked tasks back in line, for the next claim to judge."""
    if tx.execute(f"UPDATE tasks SET parked_for = NULL, parked_until = NULL WHERE {condition}", *parameters):
        tx.wake(QUEUE_TOPIC)


def subtasks(tx: Tx, parent: Task) -> list[Task]:
    """Those of its current round."""
    if parent.subtask_round is None:
        return []
    return TASKS.all(
        tx, "WHERE parent_id = ? AND parent_round = ? ORDER BY created_at", parent.id, parent.subtask_round
    )


def _tell_family(tx: Tx, stopped: Task, context: RuleContext) -> None:
    """A task has stopped being under way: its subtasks stop with it, and its parent may be free to go on."""
    for child in subtasks(tx, stopped):
        if child.status in states.UNDER_WAY:
            cancel(tx, child, context)
    if stopped.parent_id is not None:
        parent = get(tx, stopped.parent_id)
        if parent.parked_for is Parking.SUBTASKS and not any(
            child.status in states.UNDER_WAY for child in subtasks(tx, parent)
        ):
            unpark(tx, "id = ?", parent.id)


def _note(tx: Tx, before: Task | None, task: Task, note: str | None, context: RuleContext) -> None:
    was, event = before.status if before else None, task.last_event
    EVENTS.insert(
        tx,
        TaskEvent(
            task.id,
            task.row_version,
            context.now,
            event,
            was,
            task.status,
            context.actor,
            context.trace_id,
            task.digest,
            note,
        ),
    )
    if was is not task.status:
        _count(tx, task.workspace, task.status, 1)
        if was is not None:
            _count(tx, task.workspace, was, -1)
    if was is Status.ACTIVE or (task.status is Status.QUEUED and task.waiting_since is None):
        tx.wake(QUEUE_TOPIC)
    if task.parked_until is not None:
        tx.wake(TIMER_TOPIC)
    notices.on_move(tx, before is not None and before.waiting_since is not None, task, context.now)


def _count(tx: Tx, workspace: str, status: Status, change: int) -> None:
    tx.execute(
        """INSERT INTO task_counts (workspace, status, tasks) VALUES (?, ?, ?)
           ON CONFLICT (workspace, status) DO UPDATE SET tasks = task_counts.tasks + excluded.tasks""",
        workspace,
        status,
        change,
    )
