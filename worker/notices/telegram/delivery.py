"""Sending the outbox, in order and at least once, and editing the prompts that have ended."""

import logging

from shared.base import limits
from shared.base.clock import Instant
from shared.base.errors import Refusal
from shared.records import outbox, restores
from shared.records.outbox import Notice
from shared.store import Store, Tx
from shared.telegram.failures import FailureKind, TelegramFailure
from worker.notices.telegram import messages, offers, prompts
from worker.notices.telegram.connection import BotConnection
from worker.notices.telegram.messages import OutgoingMessage
from worker.notices.telegram.offers import Offer
from worker.notices.telegram.prompts import EndedPrompt, Prompt

log = logging.getLogger(__name__)


class Delivery:
    topic = outbox.TOPIC
    look_seconds = limits.POLL_SECONDS

    def __init__(self, store: Store, connection: BotConnection) -> None:
        self._store = store
        self._connection = connection
        # The notice that is being sent and those of its parts that have arrived, so that a retry goes on from there.
        self._notice_id = ""
        self._sent_parts: list[str] = []

    async def run_once(self) -> Instant | None:
        sending = self._connection.sending
        now = self._store.now()
        if sending.is_waiting:
            return sending.until
        work = await self._store.read(_next_work, now)
        if not isinstance(work, Notice | EndedPrompt):
            return work
        self._connection.require_unchanged()
        if isinstance(work, Notice):
            await self._deliver(work)
        else:
            await self._close_prompt(work)
        return now

    async def _deliver(self, notice: Notice) -> None:
        try:
            can_be_answered = bool(self._connection.approver_ids)
            offered = await offers.make(self._store, notice) if can_be_answered else None
            if offered is None:
                message = await self._store.read(messages.compose, notice, can_be_answered, self._store.now())
            else:
                message = messages.with_offer(notice, offered.text)
        except Refusal:
            raise
        except Exception:
            log.exception("Notice %s could not be composed. It is given up, so that the others are sent.", notice.id)
            await self._store.write(outbox.record_failure, notice, "The worker failed on it; see its log.", None)
            return
        if message is None:
            await self._store.write(outbox.skip, notice, "It was settled before it could be sent.")
            return
        # This is what the last part's buttons, or a reply to it, refer to.
        subject: Prompt | Offer | None = offered.offer if offered else None
        if message.question is not None:
            subject = await self._store.write(prompts.open_prompt, message.question, message.parts[-1])
        try:
            message_id = await self._send(notice, message, subject.buttons if subject else {})
        except TelegramFailure as failure:
            await self._connection.sending.record_failure(failure)
            retry_at = None if failure.kind is FailureKind.REJECTED else self._connection.sending.until
            await self._store.write(outbox.record_failure, notice, failure.message, retry_at)
        else:
            await self._connection.sending.record_success()
            await self._store.write(_note_delivery, notice, subject, message_id)

    async def _send(self, notice: Notice, message: OutgoingMessage, buttons: dict[str, str]) -> int:
        """Send the parts that have not arrived yet, and return Telegram's id for the last one."""
        *leading, last = message.parts
        if self._notice_id != notice.id or self._sent_parts != leading[: len(self._sent_parts)]:
            self._notice_id = notice.id
            self._sent_parts = []
        for part in leading[len(self._sent_parts) :]:
            await self._connection.send(part)
            self._sent_parts.append(part)
        return await self._connection.send(last, buttons)

    async def _close_prompt(self, ended: EndedPrompt) -> None:
        """Add the verdict to the prompt's message in place of its buttons, and forget the prompt."""
        prompt = ended.prompt
        if prompt.message_id is not None:
            try:
                await self._connection.edit(prompt.message_id, f"{prompt.text}\n\n{ended.verdict}")
            except TelegramFailure as failure:
                # Telegram rejects the edit of a message that was deleted, or that says this already.
                if failure.kind is not FailureKind.REJECTED:
                    await self._connection.sending.record_failure(failure)
                    return
            await self._connection.sending.record_success()
        await self._store.write(prompts.forget, prompt)


def _next_work(tx: Tx, now: Instant) -> Notice | EndedPrompt | Instant | None:
    """Return the notice to send or the prompt to close now. With neither, return when the next notice is due."""
    if restores.is_paused(tx):
        return None
    notice = outbox.next_to_send(tx)
    due = notice.next_attempt_at if notice else None
    notice_or_time = notice if due is not None and due <= now else due
    if notice and notice.state is outbox.NoticeState.RETRYING:
        return notice_or_time
    return prompts.first_ended(tx, now) or notice_or_time


def _note_delivery(tx: Tx, notice: Notice, subject: Prompt | Offer | None, message_id: int, now: Instant) -> None:
    outbox.record_delivery(tx, notice, now)
    if isinstance(subject, Prompt):
        prompts.note_message(tx, subject, message_id)
    elif subject is not None:
        offers.note_message(tx, subject, message_id)
