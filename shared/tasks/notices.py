"""Notices to the owner about a task.

A notice has the task's title and never its instructions. Of the result it has the verdict, the size, the cost and any
question. It has the `<delivery>` block only if the task asked for that.
"""

import msgspec
from msgspec import Struct

from shared.base import clock, money, text
from shared.base.clock import Instant
from shared.git.diffs import DiffSize
from shared.records import outbox
from shared.records.outbox import NoticeKind
from shared.store import Tx
from shared.tasks.endings import Ending, Outcome, Verdict
from shared.tasks.model import Task
from shared.tasks.states import Event, Status
from shared.tasks.summary import next_command

DELIVERY_CHARS = 1200
# The prefix of the actor for a button press in Telegram. The user's id follows it.
TAP_ACTOR = "telegram:"

_WAIT_ENDED_BY = {
    Event.AUTHORIZED: "was approved.",
    Event.DENIED: "was denied.",
    Event.WAIT_EXPIRED: "got no consent in time, and is back in draft.",
    Event.SKIPPED: "got no consent in time, so this run is skipped. Its next run waits for consent too.",
}


class EndingFacts(Struct, frozen=True):
    """What the notice of a run's ending says, as data."""

    verdict: Verdict | None = None
    size: DiffSize | None = None
    cost_nanodollars: int | None = None
    next_command: str | None = None


def on_move(tx: Tx, was_waiting: bool, task: Task, now: Instant) -> None:
    """Post a notice if a change to a task began or ended a wait for consent."""
    is_waiting = task.waiting_since is not None
    if is_waiting and not was_waiting:
        until = f" until {clock.in_words(task.waiting_expires_at)}" if task.waiting_expires_at else ""
        post(tx, NoticeKind.WAIT_BEGAN, task, f"waits for your consent{until}.", now)
    elif was_waiting and (not is_waiting or task.last_event is Event.SKIPPED):
        message = _WAIT_ENDED_BY.get(task.last_event, "no longer waits for consent.")
        post(tx, NoticeKind.WAIT_ENDED, task, message, now)


def on_ending(tx: Tx, task: Task, ending: Ending, now: Instant) -> None:
    """Post the notice, if any, for the end of a run. `task` is the task as the ending left it.

    A subtask gets none, because its parent gets one, unless it has a question or has had a reply.
    """
    if not (task.answers_to_its_user or task.needs_answer) or ending.outcome is Outcome.CANCELLED:
        return
    spec = task.known_spec
    report = ending.report
    size = report.worktree.size if report.worktree else None
    facts = EndingFacts(report.verdict, size, report.cost_nanodollars, next_command(task, report.verdict))
    summary = _summary(facts, report.verdict_notes)
    if task.needs_answer:
        question = text.reveal_invisible(_shortened(report.question or ""))
        post(tx, NoticeKind.TASK_ASKED, task, f"has a question.\n\n{question}\n{summary}", now, facts)
    elif ending.outcome is not Outcome.COMPLETED:
        message = f"failed: {report.error_code}."
        if spec.recurrence:
            is_queued = task.status is Status.QUEUED
            message += " It goes on with its next run." if is_queued else " It has stopped recurring."
        post(tx, NoticeKind.TASK_FAILED, task, message + summary, now, facts)
    elif "delivery" in spec.notify_when:
        message = f"completed.{summary}\n\n{_delivery_text(ending.result)}".rstrip()
        post(tx, NoticeKind.TASK_COMPLETED, task, message, now, facts)
    elif "completed" in spec.notify_when or _is_awaited(tx, task):
        post(tx, NoticeKind.TASK_COMPLETED, task, f"completed.{summary}", now, facts)


def _summary(facts: EndingFacts, verdict_notes: list[str]) -> str:
    """Return the lines with whichever of a verdict, a size and a cost the run has, and with the next command."""
    figures = []
    if facts.verdict:
        figures.append(f"Verdict: {facts.verdict}")
    if facts.size and facts.size.files:
        figures.append(facts.size.in_words())
    if facts.cost_nanodollars is not None:
        cost = money.in_words(facts.cost_nanodollars)
        figures.append(cost if figures else f"Cost: {cost}")
    lines = [", ".join(figures) + "."] if figures else []
    return "\n".join(["", *lines, *verdict_notes, f"Next: {facts.next_command}"])


def _is_awaited(tx: Tx, task: Task) -> bool:
    """Return whether a one-off task was last acted on in Telegram, whose user is away and must hear of its end."""
    if task.known_spec.recurrence:
        return False
    latest = "SELECT actor FROM task_events WHERE task_id = ? AND event IN (?, ?) ORDER BY row_version DESC LIMIT 1"
    actor = tx.value(latest, task.id, Event.AUTHORIZED, Event.REPLIED) or ""
    return actor.startswith(TAP_ACTOR)


def _delivery_text(result: str) -> str:
    """Return the content of a result's last `<delivery>` block, shortened to fit in a notice."""
    before_closing_tag, _, _ = result.rpartition("</delivery>")
    _, opening_tag, block = before_closing_tag.rpartition("<delivery>")
    return _shortened(block.strip()) if opening_tag else ""


def _shortened(block: str) -> str:
    if len(block) <= DELIVERY_CHARS:
        return block
    # The end of the last line is kept, because that is where a link or a conclusion goes.
    last_line = block.splitlines()[-1][-DELIVERY_CHARS // 4 :]
    tail = f"\N{HORIZONTAL ELLIPSIS}\n{last_line}"
    return block[: DELIVERY_CHARS - len(tail)] + tail


def post(tx: Tx, kind: NoticeKind, task: Task, message: str, now: Instant, facts: EndingFacts | None = None) -> None:
    ending_json = msgspec.json.encode(facts).decode() if facts else None
    outbox.post(tx, kind, task.id, f'Task {task.id[:8]} "{task.title}" {message}', now, ending_json=ending_json)
