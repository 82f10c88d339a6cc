"""What the owner is told about a task. A notice has its title, and never its instructions or its result."""

from shared.base import clock
from shared.base.clock import Instant
from shared.records import outbox
from shared.records.outbox import NoticeKind
from shared.store import Tx
from shared.tasks.endings import Ending, Outcome
from shared.tasks.model import Task
from shared.tasks.states import Event, Status

DELIVERY_CHARS = 1200
# Followed by the user's id.
TAP_ACTOR = "telegram:"

_WAIT_ENDED_BY = {
    Event.AUTHORIZED: "was approved.",
    Event.DENIED: "was denied.",
    Event.WAIT_EXPIRED: "got no consent in time, and is back in draft.",
    Event.SKIPPED: "got no consent in time, so this run is skipped. Its next run waits for consent too.",
}


def on_move(tx: Tx, was_waiting: bool, task: Task, now: Instant) -> None:
    is_waiting = task.waiting_since is not None
    if is_waiting and not was_waiting:
        until = f" until {clock.in_words(task.waiting_expires_at)}" if task.waiting_expires_at else ""
        _post(tx, NoticeKind.WAIT_BEGAN, task, f"waits for your consent{until}.", now)
    elif was_waiting and (not is_waiting or task.last_event is Event.SKIPPED):
        _post(tx, NoticeKind.WAIT_ENDED, task, _WAIT_ENDED_BY.get(task.last_event, "no longer waits for consent."), now)


def on_ending(tx: Tx, task: Task, ending: Ending, now: Instant) -> None:
    """`task` is as the ending left it. A reviewer's parent speaks for it."""
    if task.parent_id is not None or ending.outcome is Outcome.CANCELLED:
        return
    spec = task.known_spec
    if ending.outcome is not Outcome.COMPLETED:
        then = " It goes on with its next run." if task.status is Status.QUEUED else " It has stopped recurring."
        _post(
            tx,
            NoticeKind.TASK_FAILED,
            task,
            f"failed: {ending.report.error_code}.{then if spec.recurrence else ''}",
            now,
        )
    elif "delivery" in spec.notify_when:
        _post(tx, NoticeKind.TASK_COMPLETED, task, f"completed.\n\n{_delivery(ending.result)}".rstrip(), now)
    elif "completed" in spec.notify_when or (not spec.recurrence and _was_approved_by_tap(tx, task)):
        _post(tx, NoticeKind.TASK_COMPLETED, task, "completed.", now)


def _was_approved_by_tap(tx: Tx, task: Task) -> bool:
    """Whoever did that is away from the machine, and has no other way to hear of the end."""
    latest = "SELECT actor FROM task_events WHERE task_id = ? AND event = ? ORDER BY row_version DESC LIMIT 1"
    return (tx.value(latest, task.id, Event.AUTHORIZED) or "").startswith(TAP_ACTOR)


def _delivery(result: str) -> str:
    _, opened, block = result.rpartition("</delivery>")[0].rpartition("<delivery>")
    block = block.strip() if opened else ""
    if len(block) <= DELIVERY_CHARS:
        return block
    # The last line is where a link or a conclusion goes.
    ending = f"\N{HORIZONTAL ELLIPSIS}\n{block.splitlines()[-1][-DELIVERY_CHARS // 4 :]}"
    return block[: DELIVERY_CHARS - len(ending)] + ending


def _post(tx: Tx, kind: NoticeKind, task: Task, words: str, now: Instant) -> None:
    outbox.post(tx, kind, task.id, f'Task {task.id[:8]} "{task.title}" {words}', now)
