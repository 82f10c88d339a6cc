"""An open connection to the owner's chat, and the pauses that sending and polling each take after a failure."""

import logging
from collections.abc import Mapping

from shared.base.clock import MINUTE, SECOND, Instant
from shared.installation.home import Home
from shared.store import Store
from shared.telegram import connection_state, settings
from shared.telegram.bot import Bot, Sender
from shared.telegram.failures import TelegramFailure
from shared.telegram.settings import Settings
from worker.lifecycle.duty_loop import StopDuty
from worker.notices.telegram.pace import Pace

log = logging.getLogger(__name__)

_FIRST_PAUSE = 1 * SECOND
# This is also the longest that a notice waits once Telegram works again.
_LONGEST_PAUSE = 1 * MINUTE


class SettingsChanged(StopDuty):
    """The Telegram settings have changed since the connection was opened."""


class Backoff:
    """The growing pause of one direction after failures. It also records the current problem in the store."""

    def __init__(self, store: Store, direction: connection_state.Direction) -> None:
        self.until: Instant = 0
        self._store = store
        self._direction = direction
        self._pause = _FIRST_PAUSE
        self._problem: str | None = None

    @property
    def is_waiting(self) -> bool:
        return self._store.now() < self.until

    async def record_failure(self, failure: TelegramFailure) -> None:
        self.until = self._store.now() + max(self._pause, round(failure.retry_after_seconds * SECOND))
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        await self._report(failure.message)

    async def record_success(self) -> None:
        self._pause = _FIRST_PAUSE
        await self._report(None)

    async def _report(self, problem: str | None) -> None:
        if problem != self._problem:
            await self._store.write(connection_state.report, self._direction, problem)
            log.warning("Telegram, %s: %s", self._direction, problem or "It works again.")
            self._problem = problem


class BotConnection:
    def __init__(self, store: Store, home: Home, bot_settings: Settings, bot: Bot) -> None:
        assert bot_settings.chat_id is not None
        self.bot = bot
        self.chat_id = bot_settings.chat_id
        self.approver_ids = bot_settings.approver_ids
        self.sending = Backoff(store, "sending")
        self.polling = Backoff(store, "polling")
        self._home = home
        self._settings = bot_settings
        self._pace = Pace(self.chat_id)

    async def send(self, content: str, buttons: Mapping[str, str] = {}) -> int:
        """Send a message to the owner's chat as soon as Telegram's limits allow, and return its id."""
        async with self._pace.turn():
            return await self.bot.send(self.chat_id, content, buttons=buttons)

    async def edit(self, message_id: int, content: str) -> None:
        async with self._pace.turn():
            await self.bot.edit(self.chat_id, message_id, content)

    def require_unchanged(self) -> None:
        """Raise if the settings have changed.

        Call this before each use, so that a withdrawn token, chat or user is never relied on.
        """
        if not settings.is_current(self._home, self._settings):
            raise SettingsChanged

    def is_authorized(self, sender: Sender) -> bool:
        """Return whether the sender may decide approvals, and is in the owner's chat."""
        return sender.user_id in self.approver_ids and self.chat_id in (sender.chat_id, sender.chat_name)
