"""Polling for button presses, replies and commands. Telegram allows a bot only one poller, which is this duty."""

from contextlib import suppress

from shared.base.clock import SECOND, Instant
from shared.base.errors import Code, Refusal
from shared.installation.config import ConfigFile
from shared.installation.home import Home
from shared.processes import locks
from shared.store import Store
from shared.telegram.bot import ButtonPress, IncomingMessage
from shared.telegram.failures import TelegramFailure
from worker.notices.telegram import offers, prompts, status_reply
from worker.notices.telegram.connection import BotConnection

# A server that answers at once with nothing must not set the worker spinning.
_BETWEEN_EMPTY_POLLS = SECOND // 2
_FINAL_REFUSALS = (Code.TASK_STATE_REFUSED, Code.TASK_TOO_NEW, Code.BUDGET_DENIED, Code.CONFIG_INVALID)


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
                    await self._answer_message(update)
        except Refusal:
            # The updates are fetched again, so that no press is lost. One that was already stored does no harm twice.
            connection.bot.rewind()
            raise
        await connection.polling.record_success()
        return began_at if updates else began_at + _BETWEEN_EMPTY_POLLS

    async def _answer_press(self, press: ButtonPress) -> None:
        connection = self._connection
        is_allowed = connection.is_authorized(press.sender)
        is_land = press.data.startswith(offers.LAND)
        reply = await self._store.write(offers.press_land if is_land else prompts.answer, press, is_allowed)
        # Telegram accepts an acknowledgement for only a few seconds after the press. A later message says the same.
        with suppress(TelegramFailure):
            await connection.bot.acknowledge(press, reply)
        if is_land and is_allowed:
            with suppress(TelegramFailure):
                await connection.bot.remove_buttons(connection.chat_id, press.message_id)

    async def _answer_message(self, message: IncomingMessage) -> None:
        if not self._connection.is_authorized(message.sender):
            return
        answer = None
        if message.command == "/status":
            answer = await self._store.read(status_reply.compose, self._store.now())
        elif message.replies_to is not None:
            answer = await self._pass_on_reply(message)
        if answer is None or self._connection.sending.is_waiting:
            return
        try:
            await self._connection.send(answer)
        except TelegramFailure as failure:
            await self._connection.sending.record_failure(failure)
        else:
            await self._connection.sending.record_success()

    async def _pass_on_reply(self, message: IncomingMessage) -> str | None:
        try:
            return await self._store.write(offers.pass_on_reply, message, ConfigFile(self._home.config).current())
        except Refusal as refusal:
            if refusal.code not in _FINAL_REFUSALS:
                raise
            return f"The reply was not passed on. {refusal.hint}"
