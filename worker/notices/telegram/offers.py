"""What a notice of a verdict lets its reader do: reply to the agent, or press Land.

An offer is bound to the version of the task that its message showed, and a Land button also to the commit. Whatever
comes after the task has moved on is refused, so an update that Telegram delivers twice acts once.
"""

import os
from contextlib import suppress

from msgspec import Struct

from shared.base import ids
from shared.base.clock import Instant
from shared.base.errors import Refusal
from shared.git.commands import GitError
from shared.installation.config import Config
from shared.landing import conditions, form, records
from shared.landing.work import Lineage, StoredWork, locate
from shared.records import audit, workers
from shared.records.context import RuleContext
from shared.records.outbox import Notice, NoticeKind
from shared.records.workers import RunSite
from shared.store import Record, Store, Table, Tx
from shared.tasks import replies, rows
from shared.tasks.model import Attention, Task
from shared.tasks.notices import TAP_ACTOR
from shared.telegram.bot import ButtonPress, IncomingMessage, Sender

LAND = "l"

_ENDINGS = (NoticeKind.TASK_COMPLETED, NoticeKind.TASK_FAILED, NoticeKind.TASK_ASKED)
_MOVED_ON = "The task has moved on since that message."


class Offer(Record, frozen=True):
    id: str
    task_id: str
    row_version: int
    # The commit that the Land button lands, if the message has one.
    tip: str | None
    message_id: int | None
    created_at: Instant

    @property
    def buttons(self) -> dict[str, str]:
        return {"Land": LAND + self.id} if self.tip else {}


class Offered(Struct, frozen=True):
    offer: Offer
    # What is added to the notice's own text.
    text: str


_OFFERS = Table("telegram_offers", Offer)


async def make(store: Store, notice: Notice) -> Offered | None:
    """Store the offer that goes with a notice, if it is of a verdict that still stands."""
    if notice.kind not in _ENDINGS or notice.task_id is None:
        return None
    task = await store.read_inline(rows.get, notice.task_id)
    work = await store.read_inline(StoredWork.of, task)
    if task.updated_at != notice.created_at or work.report.verdict is None or task.unknown_settings:
        return None
    paragraphs = []
    tip = None
    if task.attention is Attention.TO_LAND:
        # Work that cannot simply land gets no button.
        with suppress(Refusal, GitError):
            located = await locate(await store.read_inline(Lineage.of, task), None)
            conditions.require_landable(located, anyway=False, is_pull_request=False)
            await conditions.taken_along(located, anyway=False)
            paragraphs.append(await form.describe(located, None, squash=False, anyway=False))
            tip = located.tip
    if task.spec.may_ask:
        paragraphs.append("Reply to this message, and its agent goes on with what you write.")
    offer = Offer(os.urandom(12).hex(), task.id, task.row_version, tip, None, store.now())
    await store.write(lambda tx, now: _OFFERS.insert(tx, offer))
    return Offered(offer, "\n\n".join(paragraphs))


def note_message(tx: Tx, offer: Offer, message_id: int) -> None:
    tx.execute("UPDATE telegram_offers SET message_id = ? WHERE id = ?", message_id, offer.id)


def press_land(tx: Tx, press: ButtonPress, is_allowed: bool, now: Instant) -> str:
    """Ask for the landing, and return what to tell the person who pressed the button."""
    offer = _OFFERS.first(tx, "WHERE id = ? AND tip IS NOT NULL", press.data.removeprefix(LAND))
    if offer is None or offer.tip is None:
        return "This is no longer open."
    task = rows.get(tx, offer.task_id)
    context = _context(press.sender, now)
    if not is_allowed:
        _audit(tx, task, "task.land", "user_not_allowed", context)
        return "You may not decide this."
    _OFFERS.update(tx, offer, tip=None)
    run = StoredWork.of(tx, task).run
    if task.row_version != offer.row_version or run is None:
        _audit(tx, task, "task.land", "stale_tap", context)
        return _MOVED_ON
    records.request(tx, context.trace_id, task.id, offer.tip, run.machine, context)
    _audit(tx, task, "task.land", audit.OK, context)
    return "Landing it. You will hear how that went."


def pass_on_reply(tx: Tx, message: IncomingMessage, config: Config, now: Instant) -> str | None:
    """Give a task the reply to its notice. Return what to answer, or None if the message replies to something else."""
    offer = _OFFERS.first(tx, "WHERE message_id = ? ORDER BY created_at DESC", message.replies_to)
    worker = workers.latest(tx)
    if offer is None or worker is None:
        return None
    task = rows.get(tx, offer.task_id)
    if task.row_version != offer.row_version:
        return _MOVED_ON
    context = _context(message.sender, now)
    task = replies.add(tx, task, message.text, RunSite(worker.machine, config), context, is_from_owner=True)
    _audit(tx, task, "task.reply", audit.OK, context)
    return f"Task {task.id[:8]} has your reply{', and waits for your consent to go on' if task.waiting_since else ''}."


def _context(sender: Sender, now: Instant) -> RuleContext:
    return RuleContext(now=now, actor=f"{TAP_ACTOR}{sender.user_id}", trace_id=ids.ordered_id())


def _audit(tx: Tx, task: Task, operation: str, outcome: str, context: RuleContext) -> None:
    entry = audit.AuditEntry(
        id=ids.ordered_id(),
        at=context.now,
        trace_id=context.trace_id,
        workspace=task.workspace,
        actor=context.actor,
        operation=operation,
        decision="allowed_user" if outcome == audit.OK else audit.REFUSED,
        outcome=outcome,
        task_id=task.id,
        task_digest=task.digest,
    )
    audit.ENTRIES.insert(tx, entry)
