"""Waking other processes after a commit, by NOTIFY. The payload is the topic. Nothing depends on a ring arriving."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

import anyio
import psycopg

from shared.store.postgres.server import PostgresServer

CHANNEL = "solar"

_RECONNECT_SECONDS = 0.5


class NotifyBell:
    def __init__(self) -> None:
        self.rung = asyncio.Event()

    async def wait(self, seconds: float) -> None:
        with anyio.move_on_after(seconds):
            await self.rung.wait()
        self.rung.clear()


class NotifyDoorbell:
    def __init__(self, server: PostgresServer) -> None:
        self._server = server
        self._bells: dict[str, set[NotifyBell]] = {}
        self._has_had_listener = anyio.Event()

    @contextmanager
    def listen(self, topic: str) -> Iterator[NotifyBell]:
        self._has_had_listener.set()
        bells = self._bells.setdefault(topic, set())
        bell = NotifyBell()
        bells.add(bell)
        try:
            yield bell
        finally:
            bells.remove(bell)
            if not bells:
                del self._bells[topic]

    async def serve(self) -> NoReturn:
        """Relay notifications to the bells, reconnecting as needed. It connects only once someone listens."""
        await self._has_had_listener.wait()
        while True:
            with suppress(psycopg.Error, UnicodeError):
                await self._relay()
            await anyio.sleep(_RECONNECT_SECONDS)

    async def _relay(self) -> None:
        listener = await psycopg.AsyncConnection.connect(**self._server.parameters)
        try:
            await listener.execute(f"LISTEN {CHANNEL}")
            # Ring every bell, in case something was committed while this connection was not listening.
            self._ring(*self._bells)
            async for notification in listener.notifies():
                self._ring(notification.payload)
        finally:
            await listener.close()

    def _ring(self, *topics: str) -> None:
        for topic in topics:
            for bell in self._bells.get(topic, ()):
                bell.rung.set()
