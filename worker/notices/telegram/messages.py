"""Turning a notice into the parts of a message, with the whole of any question shown before its buttons."""

from msgspec import Struct

from shared.base import text
from shared.base.clock import Instant
from shared.consent.approvals import PendingConsent
from shared.installation.invocation import solar
from shared.records.outbox import Notice, NoticeKind
from shared.store import Tx
from shared.telegram import message_parts
from worker.notices.telegram import prompts

# Nobody reads more than this on a phone, so buttons after a longer question would ask for it to be approved unread.
_QUESTION_UNITS = 32_000
# The last part keeps room for the verdict that is later added to it.
_PART_UNITS = message_parts.MESSAGE_UNITS - 256


class OutgoingMessage(Struct, frozen=True):
    parts: list[str]
    # The pending item that the buttons on the last part decide, if the message has buttons.
    question: PendingConsent | None = None


def with_offer(notice: Notice, offer_text: str) -> OutgoingMessage:
    return OutgoingMessage(message_parts.split(f"{text.reveal_invisible(notice.text)}\n\n{offer_text}".rstrip()))


def compose(tx: Tx, notice: Notice, can_be_answered: bool, now: Instant) -> OutgoingMessage | None:
    """Return the message for a notice, or None if there is no longer anything to say."""
    is_about_a_wait = notice.kind in (NoticeKind.WAIT_BEGAN, NoticeKind.WAIT_ENDED, NoticeKind.CALL_WAITS)
    pending_id = notice.approval_id or notice.task_id
    item = prompts.find_pending(tx, pending_id, now) if is_about_a_wait and pending_id else None
    if item is None and notice.kind is NoticeKind.CALL_WAITS:
        return None
    # A recurrence whose wait ran out begins the next one at once, with no notice of its own.
    if item is None or (notice.kind is NoticeKind.WAIT_ENDED and item.since != notice.created_at):
        return OutgoingMessage(message_parts.split(notice.text))
    terminal_hint = f"Decide in a terminal: {solar()} approve {item.id[:8]}"
    if not can_be_answered or prompts.is_shown(tx, item):
        return OutgoingMessage(message_parts.split(f"{notice.text}\n{terminal_hint}"))
    if message_parts.units(item.content) > _QUESTION_UNITS:
        return OutgoingMessage(message_parts.split(f"{notice.text}\nIt is too long to show here. {terminal_hint}"))
    parts = message_parts.split(f"{text.reveal_invisible(notice.text)}\n\n{item.content}", _PART_UNITS)
    return OutgoingMessage(parts, question=item)
