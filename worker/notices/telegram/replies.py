"""Polling for taps and commands. Telegram allows a bot one poller, and it is this."""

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

    def __init__(self, store: Store, home: Home, line: BotConnection) -> None:
        self._store = store
        self._home = home
        self._line = line

    async def run_once(self) -> Instant | None:
        line, began_at = self._line, self._store.now()
        if line.polling.holds:
            return line.polling.until
        if locks.is_held(self._home.telegram_setup_lock):
            return None
        try:
            news = await line.bot.poll()
        except TelegramFailure as trouble:
            await line.polling.failed(trouble)
            return line.polling.until
        try:
            for item in news:
                line.require_unchanged()
                await (self._answer(item) if isinstance(item, ButtonPress) else self._obey(item))
        except Refusal:
            line.bot.rewind()  # A tap that could not be stored is heard again. One that was is harmless twice.
            raise
        await line.polling.succeeded()
        return began_at if news else began_at + _BETWEEN_EMPTY_POLLS

    async def _answer(self, tap: ButtonPress) -> None:
        words = await self._store.write(prompts.answer, tap, self._line.obeys(tap.sender))
        # Telegram takes this for only a few seconds after the tap. The edited message says the same.
        with suppress(TelegramFailure):
            await self._line.bot.acknowledge(tap, words)

    async def _obey(self, said: IncomingMessage) -> None:
        if said.command != "/status" or not self._line.obeys(said.sender) or self._line.sending.holds:
            return
        try:
            await self._line.bot.send(
                self._line.chat_id, await self._store.read(status_reply.in_words, self._store.now())
            )
        except TelegramFailure as trouble:
            await self._line.sending.failed(trouble)
        else:
            await self._line.sending.succeeded()
