"""Keeping to Telegram's limits: one message a second for a chat, and 20 a minute for a group."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

CHAT_GAP_SECONDS = 1.0
GROUP_GAP_SECONDS = 60 / 20


class Pace:
    """Spaces out the messages and edits for one chat."""

    def __init__(self, chat_id: str) -> None:
        # Only a private chat has a positive id.
        self._gap_seconds = CHAT_GAP_SECONDS if chat_id.isdigit() else GROUP_GAP_SECONDS
        self._free_at = -math.inf
        self._lock = anyio.Lock()

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Wait until the chat may be written to. The next gap is counted from the end of the block."""
        async with self._lock:
            await anyio.sleep_until(self._free_at)
            try:
                yield
            finally:
                self._free_at = anyio.current_time() + self._gap_seconds
