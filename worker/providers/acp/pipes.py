"""The transport under the protocol's SDK: an agent's standard input, and the messages read from its output."""

import json
from contextlib import suppress
from typing import Any

import anyio

from shared.processes.child import Child

# An agent waits for each answer, so only a broken one has this many requests outstanding.
_MOST_UNREAD = 256


class Pipes:
    def __init__(self, process: Child) -> None:
        self._process = process
        self._unread: list[dict[str, Any]] = []
        self._has_news = anyio.Event()
        self._is_closed = False
        self._sending = anyio.Lock()

    def deliver(self, message: object) -> None:
        """Pass on a request or a response of the agent's. An agent that floods Solar with them is cut off."""
        if isinstance(message, dict) and "id" in message and not self._is_closed:
            self._unread.append(message)
            self._is_closed = len(self._unread) > _MOST_UNREAD
            self._has_news.set()

    async def send(self, message: dict[str, Any]) -> None:
        # The agent's exit is noticed on its output, where an answer may still be waiting.
        with suppress(BrokenPipeError):
            async with self._sending:
                await self._process.send(json.dumps(message).encode() + b"\n")

    async def receive(self) -> dict[str, Any] | None:
        # No more requests are taken while the agent leaves an answer unread.
        if self._sending.locked() and self._unread and "method" in self._unread[0]:
            async with self._sending:
                pass
        while not self._unread and not self._is_closed:
            self._has_news = anyio.Event()
            await self._has_news.wait()
        await anyio.lowlevel.checkpoint()
        return self._unread.pop(0) if self._unread else None

    async def close(self) -> None:
        """End the messages, once those that have been delivered are read."""
        self._is_closed = True
        self._has_news.set()
