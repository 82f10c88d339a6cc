"""What callers can do to a task. Each rule takes the task as it was just read, under the write lock."""

from typing import Any, get_args

import msgspec

from shared import ids
from shared.act import Act
from shared.clock import HOUR, Instant
from shared.config import Config
from shared.errors import Code, Refusal
from shared.store import Tx
from shared.tasks import risk, rows, states
from shared.tasks.model import Content, Priority, Task
from shared.tasks.rows import move
from shared.tasks.states import Event, Status

_URGENCY = {priority: rank for rank, priority in enumerate(get_args(Priority))}


def new(content: Content, workspace: str, channel: str, source: Task | None, now: Instant) -> Task:
    """A draft that is not stored yet."""
    task_id = ids.random_id()
    return Task(
        id=task_id,
        row_version=1,
        workspace=workspace,
        status=Status.DRAFT,
        origin_channel=source.origin_channel if source else channel,
        created_at=now,
        updated_at=now,
        revises_task_id=source.id if source else None,
        revises_digest=source.digest if source else None,
        **_columns(task_id, workspace, content),
    )


def add_queued(tx: Tx, draft: Task, config: Config, act: Act) -> Task:
    """Store a new task straight in the queue, with the checks of `approve`."""
    queued = msgspec.structs.replace(draft, status=Status.QUEUED, **_queueing(tx, draft, config, act.now))
    return rows.add(tx, queued, act)


def edit(tx: Tx, task: Task, content: Content, act: Act) -> Task:
    """A new title alone keeps a task's place and approval. Any other change takes it back to draft."""
    if task.status is Status.ACTIVE:
        raise Refusal(Code.TASK_ACTIVE_IMMUTABLE)
    if task.status not in states.TRANSITIONS[Event.EDITED]:
        raise Refusal(Code.TASK_NOT_EDITABLE)
    if content == task.content:
        raise Refusal(Code.NO_CHANGES)
    columns = _columns(task.id, task.workspace, content)
    return move(tx, task, Event.RENAMED if columns["digest"] == task.digest else Event.EDITED, act, **columns)


def plan(tx: Tx, task: Task, act: Act) -> Task:
    return move(tx, task, Event.PLANNED, act)


def approve(tx: Tx, task: Task, config: Config, act: Act) -> Task:
    return move(tx, task, Event.APPROVED, act, **_queueing(tx, task, config, act.now))


def requeue(tx: Tx, task: Task, config: Config, act: Act) -> Task:
    return move(tx, task, Event.REQUEUED, act, **_queueing(tx, task, config, act.now))


def return_to_draft(tx: Tx, task: Task, act: Act) -> Task:
    return move(tx, task, Event.WITHDRAWN, act)


def require_waiting(task: Task) -> None:
    states.after(Event.AUTHORIZED, task.status)
    if task.waiting_since is None:
        raise Refusal(Code.TASK_AUTHORIZATION_NOT_REQUIRED)


def authorize(tx: Tx, task: Task, act: Act) -> Task:
    require_waiting(task)
    return move(
        tx, task, Event.AUTHORIZED, act, authorized_digest=task.digest, waiting_since=None, waiting_expires_at=None
    )


def deny(tx: Tx, task: Task, act: Act) -> Task:
    return move(tx, task, Event.DENIED, act)


def cancel(tx: Tx, task: Task, act: Act) -> Task:
    """An active task stays active until whoever runs it has seen its processes end."""
    if task.status is Status.ACTIVE:
        return move(tx, task, Event.CANCEL_REQUESTED, act, cancel_requested_at=task.cancel_requested_at or act.now)
    return move(tx, task, Event.CANCELLED, act)


def archive(tx: Tx, task: Task, reason: str, act: Act) -> Task:
    if task.status is Status.QUEUED:
        task = cancel(tx, task, act)
    return move(tx, task, Event.ARCHIVED, act, note=reason)


def standing(task: Task, config: Config, now: Instant) -> dict[str, Any]:
    """The columns that say how risky a queued task is, and whether it must wait for a person."""
    level = risk.assess(task.spec).risk
    waits = level == "high" and task.authorized_digest != task.digest
    limit = round(config.approval_wait_hours * HOUR)
    return {
        "risk": level,
        "waiting_since": now if waits else None,
        "waiting_expires_at": now + limit if waits and limit else None,
    }


def _queueing(tx: Tx, task: Task, config: Config, now: Instant) -> dict[str, Any]:
    if task.revises_task_id and rows.get(tx, task.revises_task_id).status in states.UNDER_WAY:
        raise Refusal(Code.TASK_STATE_REFUSED, "The task that this one revises can still run. Cancel that one first.")
    return {"approved_digest": task.digest, **standing(task, config, now)}


def _columns(task_id: str, workspace: str, content: Content) -> dict[str, Any]:
    """The columns that follow from a task's content."""
    return {
        "title": content.title,
        "search_text": f"{task_id} {content.title.casefold()}",
        "urgency": _URGENCY[content.spec.priority],
        "digest": content.digest(workspace),
        "risk": risk.assess(content.spec).risk,
        "spec_json": msgspec.json.encode(content.spec).decode(),
        "instructions": content.instructions,
    }
