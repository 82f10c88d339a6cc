"""Sending the outbox, in order and at least once, and editing the prompts that have ended."""

import logging

from shared.base import limits
from shared.base.clock import Instant
from shared.base.errors import Refusal
from shared.records import outbox, restores
from shared.records.outbox import Notice
from shared.store import Store, Tx
from shared.telegram.failures import FailureKind, TelegramFailure
from worker.notices.telegram import messages, prompts
from worker.notices.telegram.connection import BotConnection
from worker.notices.telegram.messages import OutgoingMessage
from worker.notices.telegram.prompts import EndedPrompt, Prompt

log = logging.getLogger(__name__)


class Delivery:
    topic = outbox.TOPIC
    look_seconds = limits.LOOK_SECONDS

    def __init__(self, store: Store, line: BotConnection) -> None:
        self._store = store
        self._line = line
        # The parts of the notice in hand that have arrived, so that a retry goes on from there.
        self._sent: tuple[str, list[str]] = ("", [])

    async def run_once(self) -> Instant | None:
        sending, now = self._line.sending, self._store.now()
        if sending.holds:
            return sending.until
        forwarded = await self._store.read(_next_errand, now)
        if not isinstance(forwarded, Notice | EndedPrompt):
            return forwarded
        self._line.require_unchanged()
        await (self._deliver(forwarded) if isinstance(forwarded, Notice) else self._close(forwarded))
        return now

    async def _deliver(self, notice: Notice) -> None:
        try:
            letter = await self._store.read(messages.compose, notice, bool(self._line.deciders), self._store.now())
        except Refusal:
            raise
        except Exception:
            log.exception("Notice %s could not be composed. It is given up, so that the others are sent.", notice.id)
            await self._store.write(outbox.note_failure, notice, "The worker failed on it; see its log.", None)
            return
        if letter is None:
            await self._store.write(outbox.skip, notice, "It was settled before it could be sent.")
            return
        prompt = None
        if letter.question is not None:
            prompt = await self._store.write(prompts.open_for, letter.question, letter.parts[-1])
        try:
            message_id = await self._send(notice, letter, prompt)
        except TelegramFailure as trouble:
            await self._line.sending.failed(trouble)
            retry_at = None if trouble.fate is FailureKind.REJECTED else self._line.sending.until
            await self._store.write(outbox.note_failure, notice, trouble.words, retry_at)
        else:
            await self._line.sending.succeeded()
            await self._store.write(_note_delivery, notice, prompt, message_id)

    async def _send(self, notice: Notice, letter: OutgoingMessage, prompt: Prompt | None) -> int:
        *leading, last = letter.parts
        notice_id, sent = self._sent
        if notice_id != notice.id or sent != leading[: len(sent)]:
            self._sent = notice.id, (sent := [])
        for part in leading[len(sent) :]:
            await self._line.bot.send(self._line.chat_id, part)
            sent.append(part)
        return await self._line.bot.send(self._line.chat_id, last, buttons=prompt.buttons if prompt else {})

    async def _close(self, ending: EndedPrompt) -> None:
        prompt = ending.prompt
        if prompt.message_id is not None:
            try:
                await self._line.bot.edit(self._line.chat_id, prompt.message_id, f"{prompt.text}\n\n{ending.verdict}")
            except TelegramFailure as trouble:
                # Telegram rejects the edit of a message that was deleted, or that says this already.
                if trouble.fate is not FailureKind.REJECTED:
                    await self._line.sending.failed(trouble)
                    return
            await self._line.sending.succeeded()
        await self._store.write(prompts.forget, prompt)


def _next_errand(tx: Tx, now: Instant) -> Notice | EndedPrompt | Instant | None:
    """What to do now, or else when to look again."""
    if restores.is_paused(tx):
        return None
    notice = outbox.first_in_line(tx)
    due = notice.next_attempt_at if notice else None
    is_due = due is not None and due <= now
    if notice and notice.state is outbox.NoticeState.RETRYING:
        return notice if is_due else due
    return prompts.first_ended(tx, now) or (notice if is_due else due)


def _note_delivery(tx: Tx, notice: Notice, prompt: Prompt | None, message_id: int, now: Instant) -> None:
    outbox.note_delivery(tx, notice, now)
    if prompt is not None:
        prompts.note_message(tx, prompt, message_id)
