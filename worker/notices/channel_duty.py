"""Keeping a delivery loop running for each channel that one of the owner's files sets up."""

from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path

import anyio

from shared.base import limits
from shared.base.clock import Instant
from shared.base.concurrency import background
from shared.installation.notice_channels import ChannelKind, NoticeChannel
from shared.records import deliveries
from shared.store import Store
from worker.lifecycle.duty_loop import DutyLoop
from worker.notices.channel_delivery import ChannelDelivery


class ChannelDuty(ABC):
    """While the file cannot be read, its channels stay registered, so their notices wait and are not lost."""

    topic = None
    look_seconds = limits.POLL_SECONDS
    kinds: tuple[ChannelKind, ...]

    def __init__(self, store: Store, loop: DutyLoop, file: Path) -> None:
        self._store = store
        self._loop = loop
        self._file = file
        self._started_at = store.now()
        # When the registered channels were last seen to be the current ones.
        self._confirmed_at: Instant | None = None

    @abstractmethod
    def find_channels(self) -> list[NoticeChannel]:
        """Return the channels as they are set up now."""

    async def run_once(self) -> Instant | None:
        looked_at = self._store.now()
        channels = self.find_channels()
        registered = await self._store.read_inline(deliveries.registered_here, self.kinds)
        if channels or registered:
            await self._store.write(deliveries.register, self.kinds, channels, self._set_up_at(channels, looked_at))
        self._confirmed_at = looked_at
        if not channels:
            return None
        await self._serve_until_changed(channels)
        return self._store.now()

    def _set_up_at(self, channels: list[NoticeChannel], looked_at: Instant) -> Instant:
        """Return the time from which a new channel gets notices. It may have been set up while no worker ran."""
        if any(channel.kind is ChannelKind.DESKTOP for channel in channels):
            return self._confirmed_at or self._started_at
        saved_at = looked_at
        with suppress(OSError):
            saved_at = min(looked_at, self._file.stat().st_mtime_ns // 1000)
        return max(saved_at, self._confirmed_at or 0)

    async def _serve_until_changed(self, channels: list[NoticeChannel]) -> None:
        duties = [ChannelDelivery(self._store, channel) for channel in channels]
        self._loop.forget(self)  # This pass lasts as long as the channels do, so any earlier failure is cleared now.
        try:
            async with background() as tasks:
                for duty in duties:
                    tasks.start_soon(self._loop.keep_doing, duty)
                while True:
                    await anyio.sleep(self.look_seconds)
                    looked_at = self._store.now()
                    if self.find_channels() != channels:
                        return
                    self._confirmed_at = looked_at
        finally:
            self._loop.forget(*duties)
