"""Notices to the owner about a task.

A notice has the task's title and never its instructions. Of the result it has at most the `<delivery>` block, and only
if the task asked for that.
"""

from shared.base import clock
from shared.base.clock import Instant
from shared.records import outbox
from shared.records.outbox import NoticeKind
from shared.store import Tx
from shared.tasks.endings import Ending, Outcome
from shared.tasks.model import Task
from shared.tasks.states import Event, Status

DELIVERY_CHARS = 1200
# The prefix of the actor for a button press in Telegram. The user's id follows it.
TAP_ACTOR = "telegram:"

_WAIT_ENDED_BY = {
    Event.AUTHORIZED: "was approved.",
    Event.DENIED: "was denied.",
    Event.WAIT_EXPIRED: "got no consent in time, and is back in draft.",
    Event.SKIPPED: "got no consent in time, so this run is skipped. Its next run waits for consent too.",
}


def on_move(tx: Tx, was_waiting: bool, task: Task, now: Instant) -> None:
    """Post a notice if a change to a task began or ended a wait for consent."""
    is_waiting = task.waiting_since is not None
    if is_waiting and not was_waiting:
        until = f" until {clock.in_words(task.waiting_expires_at)}" if task.waiting_expires_at else ""
        _post(tx, NoticeKind.WAIT_BEGAN, task, f"waits for your consent{until}.", now)
    elif was_waiting and (not is_waiting or task.last_event is Event.SKIPPED):
        message = _WAIT_ENDED_BY.get(task.last_event, "no longer waits for consent.")
        _post(tx, NoticeKind.WAIT_ENDED, task, message, now)


def on_ending(tx: Tx, task: Task, ending: Ending, now: Instant) -> None:
    """Post the notice, if any, for the end of a run. `task` is the task as the ending left it.

    A reviewer gets no notice, because its batch gets one.
    """
    if task.parent_id is not None or ending.outcome is Outcome.CANCELLED:
        return
    spec = task.known_spec
    if ending.outcome is not Outcome.COMPLETED:
        message = f"failed: {ending.report.error_code}."
        if spec.recurrence:
            is_queued = task.status is Status.QUEUED
            message += " It goes on with its next run." if is_queued else " It has stopped recurring."
        _post(tx, NoticeKind.TASK_FAILED, task, message, now)
    elif "delivery" in spec.notify_when:
        _post(tx, NoticeKind.TASK_COMPLETED, task, f"completed.\n\n{_delivery_text(ending.result)}".rstrip(), now)
    elif "completed" in spec.notify_when or (not spec.recurrence and _was_approved_by_tap(tx, task)):
        _post(tx, NoticeKind.TASK_COMPLETED, task, "completed.", now)


def _was_approved_by_tap(tx: Tx, task: Task) -> bool:
    """Return whether consent came from Telegram, whose user is away and has no other way to hear of the end."""
    latest = "SELECT actor FROM task_events WHERE task_id = ? AND event = ? ORDER BY row_version DESC LIMIT 1"
    return (tx.value(latest, task.id, Event.AUTHORIZED) or "").startswith(TAP_ACTOR)


def _delivery_text(result: str) -> str:
    """Return the content of a result's last `<delivery>` block, shortened to fit in a notice."""
    before_closing_tag, _, _ = result.rpartition("</delivery>")
    _, opening_tag, block = before_closing_tag.rpartition("<delivery>")
    block = block.strip() if opening_tag else ""
    if len(block) <= DELIVERY_CHARS:
        return block
    # The end of the last line is kept, because that is where a link or a conclusion goes.
    last_line = block.splitlines()[-1][-DELIVERY_CHARS // 4 :]
    tail = f"\N{HORIZONTAL ELLIPSIS}\n{last_line}"
    return block[: DELIVERY_CHARS - len(tail)] + tail


def _post(tx: Tx, kind: NoticeKind, task: Task, message: str, now: Instant) -> None:
    outbox.post(tx, kind, task.id, f'Task {task.id[:8]} "{task.title}" {message}', now)
