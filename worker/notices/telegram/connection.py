"""An open line to the owner's chat, and the pause that each direction takes after trouble."""

import logging

from shared.base.clock import MINUTE, SECOND, Instant
from shared.installation.home import Home
from shared.store import Store
from shared.telegram import connection_state, settings
from shared.telegram.bot import Bot, Sender
from shared.telegram.failures import TelegramFailure
from shared.telegram.settings import Settings
from worker.lifecycle.duty_loop import StopDuty

log = logging.getLogger(__name__)

_FIRST_PAUSE = 1 * SECOND
# Also the longest that a notice waits once its trouble is over.
_LONGEST_PAUSE = 1 * MINUTE


class SettingsChanged(StopDuty):
    pass


class Backoff:
    def __init__(self, store: Store, direction: connection_state.Direction) -> None:
        self.until: Instant = 0
        self._store = store
        self._direction = direction
        self._pause = _FIRST_PAUSE
        self._problem: str | None = None

    @property
    def holds(self) -> bool:
        return self._store.now() < self.until

    async def failed(self, trouble: TelegramFailure) -> None:
        self.until = self._store.now() + max(self._pause, round(trouble.retry_after_seconds * SECOND))
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        await self._report(trouble.words)

    async def succeeded(self) -> None:
        self._pause = _FIRST_PAUSE
        await self._report(None)

    async def _report(self, problem: str | None) -> None:
        if problem != self._problem:
            await self._store.write(connection_state.report, self._direction, problem)
            log.warning("Telegram, %s: %s", self._direction, problem or "It works again.")
            self._problem = problem


class BotConnection:
    def __init__(self, store: Store, home: Home, found: Settings, bot: Bot) -> None:
        assert found.chat_id is not None
        self.bot = bot
        self.chat_id = found.chat_id
        self.deciders = found.deciders
        self.sending = Backoff(store, "sending")
        self.polling = Backoff(store, "polling")
        self._home = home
        self._settings = found

    def require_unchanged(self) -> None:
        """Called before each use, so that a withdrawn token, chat or user is never relied on."""
        if not settings.is_current(self._home, self._settings):
            raise SettingsChanged

    def obeys(self, sender: Sender) -> bool:
        return sender.user_id in self.deciders and self.chat_id in (sender.chat_id, sender.chat_name)
