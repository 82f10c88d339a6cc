"""Keeping a connection to Telegram open while it is set up. Until then, a pass only checks the secrets file."""

from contextlib import suppress

import anyio

from shared.base import limits
from shared.base.clock import Instant
from shared.base.concurrency import background
from shared.base.errors import Code, Refusal
from shared.installation.home import Home
from shared.store import Store, leases
from shared.telegram import connection_state, settings
from shared.telegram.bot import connect
from shared.telegram.failures import TelegramFailure
from shared.telegram.settings import Settings
from worker.lifecycle import leasing
from worker.lifecycle.duty_loop import DutyLoop
from worker.notices.telegram.connection import BotConnection, SettingsChanged
from worker.notices.telegram.delivery import Delivery
from worker.notices.telegram.replies import Replies


class Telegram:
    topic = None
    look_seconds = limits.POLL_SECONDS

    def __init__(self, store: Store, home: Home, loop: DutyLoop, lease_seconds: int) -> None:
        self._store = store
        self._home = home
        self._loop = loop
        self._lease_seconds = lease_seconds

    async def run_once(self) -> None:
        checked_at = self._store.now()
        bot_settings = settings.load(self._home)
        if bot_settings is None or bot_settings.chat_id is None:
            if not await self._store.read_inline(connection_state.is_marked_unconfigured):
                await self._store.write(connection_state.mark_unconfigured, checked_at)
        elif not self._store.is_shared:
            await self._connect(bot_settings, checked_at)
        elif await self._store.write(leases.take, leases.TELEGRAM, self._lease_seconds):
            await self._connect_under_lease(bot_settings, checked_at)

    async def _connect_under_lease(self, bot_settings: Settings, checked_at: Instant) -> None:
        """Connect while the lease lasts. Telegram allows a bot one poller, so only one machine may use its token."""

        async def disconnect_when_lease_is_lost() -> None:
            await leasing.renew_until_lost(self._store, leases.TELEGRAM, self._lease_seconds)
            tasks.cancel_scope.cancel()

        try:
            async with background() as tasks:
                tasks.start_soon(disconnect_when_lease_is_lost)
                await self._connect(bot_settings, checked_at)
        finally:
            await leasing.give_up(self._store, leases.TELEGRAM)

    async def _connect(self, bot_settings: Settings, checked_at: Instant) -> None:
        # Telegram may have been set up while no worker was running, so the time is taken from the secrets file.
        set_up_at = checked_at
        with suppress(OSError):
            set_up_at = min(checked_at, self._home.secrets.stat().st_mtime_ns // 1000)
        await self._store.write(connection_state.mark_configured, bot_settings, set_up_at)
        try:
            async with connect(bot_settings) as bot:
                await self._serve(BotConnection(self._store, self._home, bot_settings, bot))
        except TelegramFailure as failure:
            await self._store.write(connection_state.report, "sending", failure.message)
            raise Refusal(Code.TELEGRAM_FAILED, failure.message) from None

    async def _serve(self, connection: BotConnection) -> None:
        duties = Delivery(self._store, connection), Replies(self._store, self._home, connection)
        self._loop.forget(self)  # This pass lasts as long as the connection, so any earlier failure is cleared now.
        try:
            async with anyio.create_task_group() as tasks:
                for duty in duties:
                    tasks.start_soon(self._loop.keep_doing, duty)
                while True:
                    await anyio.sleep(self.look_seconds)
                    connection.require_unchanged()
        except* SettingsChanged:
            pass  # The next pass reconnects in a few seconds, and by then an editor has finished saving the file.
        finally:
            self._loop.forget(*duties)
