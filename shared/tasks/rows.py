"""Reading tasks, and the only two ways to write one: `add` and `move`."""

from shared.base.clock import Instant
from shared.base.errors import Code, Refusal
from shared.records.context import RuleContext
from shared.records.workspaces import Visibility, Workspaces
from shared.store import Filter, Table, Tx
from shared.tasks import notices, search_index, states
from shared.tasks.model import Parking, SalvagedTask, Task, TaskEvent
from shared.tasks.states import Event, Status

TASKS = Table("tasks", Task, key=("id", "row_version"), salvage=SalvagedTask.from_row)
EVENTS = Table("task_events", TaskEvent, key=("task_id", "row_version"))

# The queue topic is woken when a claim might now succeed. A task's id is the topic for changes to that task.
QUEUE_TOPIC = "queue"
ARCHIVE_TOPIC = "archive"
TIMER_TOPIC = "timer"

CLAIMABLE = "status = 'queued' AND waiting_since IS NULL AND parked_for IS NULL"

# The codes with which `find` refuses.
FIND_REFUSALS = (Code.TASK_NOT_FOUND, Code.TASK_AMBIGUOUS)
_OUT_OF_LINE = dict.fromkeys(("waiting_since", "waiting_expires_at", "parked_for", "parked_until", "blocked_since"))
_FULL_ID_CHARS = 36


def get(tx: Tx, task_id: str) -> Task:
    task = TASKS.first(tx, "WHERE id = ?", task_id)
    if task is None:
        raise Refusal(Code.TASK_NOT_FOUND)
    return task


def find(tx: Tx, prefix: str, visibility: Visibility | None) -> Task:
    """Look up a task by its id or a prefix of it, among the visible tasks, or among all if `visibility` is None."""
    prefix = prefix.lower()
    if len(prefix) == _FULL_ID_CHARS:
        task = get(tx, prefix)
        matches = [task] if visibility is None or visibility.includes(tx, task.workspace) else []
    else:
        workspaces = visibility.workspaces(tx) if visibility else None
        where = Filter().add_prefix("id", prefix).add_unindexed("workspace", workspaces)
        matches = TASKS.all(tx, f"{where} LIMIT 2", *where.parameters)
    if not matches:
        raise Refusal(Code.TASK_NOT_FOUND)
    if len(matches) > 1:
        raise Refusal(Code.TASK_AMBIGUOUS)
    return matches[0]


def history(tx: Tx, task: Task, *, before_version: int, limit: int) -> list[TaskEvent]:
    """Return a task's changes before a version, newest first."""
    return EVENTS.all(
        tx, "WHERE task_id = ? AND row_version < ? ORDER BY row_version DESC LIMIT ?", task.id, before_version, limit
    )


def counts(tx: Tx, workspaces: Workspaces) -> dict[Status, int]:
    where = Filter().add_any("workspace", workspaces)
    sql = f"SELECT status, CAST(SUM(tasks) AS BIGINT) FROM task_counts {where} GROUP BY status"
    stored_counts = dict(tx.rows(sql, *where.parameters))
    return {status: stored_counts.get(status, 0) for status in Status}


def add(tx: Tx, task: Task, context: RuleContext) -> Task:
    TASKS.insert(tx, task)
    _record_change(tx, before=None, task=task, note=None, context=context)
    return task


def move(tx: Tx, task: Task, event: Event, context: RuleContext, *, note: str | None = None, **changes: object) -> Task:
    """Apply an event to a task by the transition table, with any other changes, and return the task's next version."""
    if isinstance(task, SalvagedTask) and "status" in task.unreadable_columns:
        raise Refusal(Code.TASK_TOO_NEW, "Its status cannot be read, so this version can only show it.")
    status = states.status_after(event, task.status)
    if status is not Status.QUEUED:
        changes |= _OUT_OF_LINE
    if status is not Status.ACTIVE:
        changes |= {"cancel_requested_at": None}
    if status not in states.UNDER_WAY:
        changes |= {"occurrence_at": None, "is_extra": False, "extra_follows": False}
    if status is Status.ARCHIVED:
        changes |= {"attention": None}
    if status is Status.DRAFT:
        changes |= {"approved_digest": None, "authorized_digest": None, "subtask_round": None}
    if changes.get("waiting_since") or changes.get("parked_for"):
        changes |= {"blocked_since": None}
    moved = TASKS.update(
        tx, task, status=status, last_event=event, row_version=task.row_version + 1, updated_at=context.now, **changes
    )
    _record_change(tx, task, moved, note, context)
    tx.wake(task.id)
    # A task may have been cancelled so that it can be discarded.
    if status is Status.ARCHIVED or task.cancel_requested_at is not None:
        tx.wake(ARCHIVE_TOPIC)
    if status in states.FINISHED:
        dependents = "SELECT dependent_id FROM task_dependents WHERE task_id = ?"
        unpark(tx, f"id IN ({dependents}) AND parked_for = ?", task.id, Parking.DEPENDENCY)
    if task.status in states.UNDER_WAY and status not in states.UNDER_WAY:
        _update_relatives(tx, task, context, was_cancelled=status is Status.CANCELLED)
    return moved


def cancel(tx: Tx, task: Task, context: RuleContext) -> Task:
    """Cancel a task. An active task stays active until whoever runs it has seen its processes end."""
    if task.status is Status.ACTIVE:
        return move(
            tx, task, Event.CANCEL_REQUESTED, context, cancel_requested_at=task.cancel_requested_at or context.now
        )
    return move(tx, task, Event.CANCELLED, context)


def park(tx: Tx, task: Task, reason: Parking, until: Instant | None = None) -> None:
    """Take a queued task out of the line. This is only bookkeeping, so the task's version does not change."""
    TASKS.update(tx, task, parked_for=reason, parked_until=until, blocked_since=None)
    if until is not None:
        tx.wake(TIMER_TOPIC)


def unpark(tx: Tx, condition: str, *parameters: object) -> None:
    """Put the parked tasks that match an SQL condition back in line, where the next claim checks them again."""
    if tx.execute(f"UPDATE tasks SET parked_for = NULL, parked_until = NULL WHERE {condition}", *parameters):
        tx.wake(QUEUE_TOPIC)


def subtasks(tx: Tx, parent: Task) -> list[Task]:
    """Return the subtasks of a batch's current round."""
    if parent.subtask_round is None:
        return []
    return TASKS.all(
        tx, "WHERE parent_id = ? AND parent_round = ? ORDER BY created_at", parent.id, parent.subtask_round
    )


def awaits_subtasks(tx: Tx, parent: Task) -> bool:
    return any(child.status in states.UNDER_WAY for child in subtasks(tx, parent))


def _update_relatives(tx: Tx, stopped: Task, context: RuleContext, *, was_cancelled: bool) -> None:
    """Cancel the subtasks of a task that is no longer under way, and unpark its parent if no other subtask is.

    A rival that has had a reply works for the user, so it goes on unless its parent was cancelled.
    """
    for child in subtasks(tx, stopped):
        if child.status in states.UNDER_WAY and (was_cancelled or not child.answers_to_its_user):
            cancel(tx, child, context)
    if stopped.parent_id is None:
        return
    parent = get(tx, stopped.parent_id)
    if parent.parked_for is Parking.SUBTASKS and not awaits_subtasks(tx, parent):
        unpark(tx, "id = ?", parent.id)


def _record_change(tx: Tx, before: Task | None, task: Task, note: str | None, context: RuleContext) -> None:
    """Add a change to the task's history, the counts and the search index, wake listeners, and post any notice."""
    old_status = before.status if before else None
    event = TaskEvent(
        task_id=task.id,
        row_version=task.row_version,
        at=context.now,
        event=task.last_event,
        from_status=old_status,
        to_status=task.status,
        actor=context.actor,
        trace_id=context.trace_id,
        digest=task.digest,
        note=note,
    )
    EVENTS.insert(tx, event)
    search_index.update(tx, before, task)
    if old_status is not task.status:
        _adjust_count(tx, task.workspace, task.status, 1)
        if old_status is not None:
            _adjust_count(tx, task.workspace, old_status, -1)
    if old_status is Status.ACTIVE or (task.status is Status.QUEUED and task.waiting_since is None):
        tx.wake(QUEUE_TOPIC)
    if task.parked_until is not None:
        tx.wake(TIMER_TOPIC)
    was_waiting = before is not None and before.waiting_since is not None
    notices.on_move(tx, was_waiting, task, context.now)


def _adjust_count(tx: Tx, workspace: str, status: Status, change: int) -> None:
    tx.execute(
        """INSERT INTO task_counts (workspace, status, tasks) VALUES (?, ?, ?)
           ON CONFLICT (workspace, status) DO UPDATE SET tasks = task_counts.tasks + excluded.tasks""",
        workspace,
        status,
        change,
    )
