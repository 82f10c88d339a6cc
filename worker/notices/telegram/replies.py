"""Polling for button presses and commands. Telegram allows a bot only one poller, which is this duty."""

from contextlib import suppress

from shared.base.clock import SECOND, Instant
from shared.base.errors import Refusal
from shared.installation.home import Home
from shared.processes import locks
from shared.store import Store
from shared.telegram.bot import ButtonPress, IncomingMessage
from shared.telegram.failures import TelegramFailure
from worker.notices.telegram import prompts, status_reply
from worker.notices.telegram.connection import BotConnection

# A server that answers at once with nothing must not set the worker spinning.
_BETWEEN_EMPTY_POLLS = SECOND // 2


class Replies:
    topic = None
    look_seconds = 1

    def __init__(self, store: Store, home: Home, connection: BotConnection) -> None:
        self._store = store
        self._home = home
        self._connection = connection

    async def run_once(self) -> Instant | None:
        connection = self._connection
        began_at = self._store.now()
        if connection.polling.is_waiting:
            return connection.polling.until
        if locks.is_held(self._home.telegram_setup_lock):
            return None
        try:
            updates = await connection.bot.poll()
        except TelegramFailure as failure:
            await connection.polling.record_failure(failure)
            return connection.polling.until
        try:
            for update in updates:
                connection.require_unchanged()
                if isinstance(update, ButtonPress):
                    await self._answer_press(update)
                else:
                    await self._answer_command(update)
        except Refusal:
            # The updates are fetched again, so that no press is lost. One that was already stored does no harm twice.
            connection.bot.rewind()
            raise
        await connection.polling.record_success()
        return began_at if updates else began_at + _BETWEEN_EMPTY_POLLS

    async def _answer_press(self, press: ButtonPress) -> None:
        reply = await self._store.write(prompts.answer, press, self._connection.is_authorized(press.sender))
        # Telegram accepts an acknowledgement for only a few seconds after the press. The edited message says the same.
        with suppress(TelegramFailure):
            await self._connection.bot.acknowledge(press, reply)

    async def _answer_command(self, message: IncomingMessage) -> None:
        if (
            message.command != "/status"
            or not self._connection.is_authorized(message.sender)
            or self._connection.sending.is_waiting
        ):
            return
        try:
            status = await self._store.read(status_reply.compose, self._store.now())
            await self._connection.bot.send(self._connection.chat_id, status)
        except TelegramFailure as failure:
            await self._connection.sending.record_failure(failure)
        else:
            await self._connection.sending.record_success()
