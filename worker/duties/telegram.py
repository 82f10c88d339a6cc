"""Keeping a line to Telegram open while it is set up. Until then, this costs one look at the secrets file."""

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
    look_seconds = limits.LOOK_SECONDS

    def __init__(self, store: Store, home: Home, loop: DutyLoop, lease_seconds: int) -> None:
        self._store = store
        self._home = home
        self._loop = loop
        self._lease_seconds = lease_seconds

    async def run_once(self) -> None:
        looked_at = self._store.now()
        found = settings.load(self._home)
        if found is None or found.chat_id is None:
            if not await self._store.read_inline(connection_state.is_severed):
                await self._store.write(connection_state.sever, looked_at)
        elif not self._store.is_shared:
            await self._connect(found, looked_at)
        elif await self._store.write(leases.take, leases.TELEGRAM, self._lease_seconds):
            await self._connect_under_lease(found, looked_at)

    async def _connect_under_lease(self, found: Settings, looked_at: Instant) -> None:
        """Telegram allows a bot one poller, so of the machines that have its token, one at a time uses it."""

        async def hang_up_once_lost() -> None:
            await leasing.keep(self._store, leases.TELEGRAM, self._lease_seconds)
            tasks.cancel_scope.cancel()

        try:
            async with background() as tasks:
                tasks.start_soon(hang_up_once_lost)
                await self._connect(found, looked_at)
        finally:
            await leasing.give_up(self._store, leases.TELEGRAM)

    async def _connect(self, found: Settings, looked_at: Instant) -> None:
        # No worker may have been running when it was set up, so the file's age says when that was.
        set_up_at = looked_at
        with suppress(OSError):
            set_up_at = min(looked_at, self._home.secrets.stat().st_mtime_ns // 1000)
        await self._store.write(connection_state.establish, found, set_up_at)
        try:
            async with connect(found) as bot:
                await self._serve(BotConnection(self._store, self._home, found, bot))
        except TelegramFailure as trouble:
            await self._store.write(connection_state.report, "sending", trouble.words)
            raise Refusal(Code.TELEGRAM_FAILED, trouble.words) from None

    async def _serve(self, line: BotConnection) -> None:
        duties = Delivery(self._store, line), Replies(self._store, self._home, line)
        self._loop.forget(self)  # This pass lasts as long as the line is open, so it is no longer failing.
        try:
            async with anyio.create_task_group() as tasks:
                for duty in duties:
                    tasks.start_soon(self._loop.keep_doing, duty)
                while True:
                    await anyio.sleep(self.look_seconds)
                    line.require_unchanged()
        except* SettingsChanged:
            pass  # The next look is a few seconds off, by when an editor has finished saving.
        finally:
            self._loop.forget(*duties)
