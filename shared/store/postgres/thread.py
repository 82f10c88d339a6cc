"""The thread that runs a session. It may be stuck on the network, so it is a daemon that never delays an exit."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

import anyio

from shared.store.postgres.session import PostgresSession

T = TypeVar("T")

# Closing waits this long for a transaction that has begun to finish.
_CLOSING_SECONDS = 0.25


class SessionThread:
    def __init__(self, session: PostgresSession) -> None:
        self.load = 0
        self._session = session
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[], object]] | None] = SimpleQueue()
        self._closed: Future[None] = Future()
        self._closed.set_running_or_notify_cancel()
        threading.Thread(target=self._serve, name="postgres", daemon=True).start()

    async def run(self, function: Callable[..., T], *arguments: object) -> T:
        outcome: Future[T] = Future()
        self._calls.put((outcome, partial(function, self._session, *arguments)))
        self.load += 1
        try:
            return await asyncio.wrap_future(outcome)
        finally:
            self.load -= 1

    async def close(self) -> None:
        self._calls.put(None)
        with anyio.move_on_after(_CLOSING_SECONDS, shield=True):
            await asyncio.wrap_future(self._closed)

    def _serve(self) -> None:
        for outcome, call in iter(self._calls.get, None):
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(call())
                except Exception as error:
                    outcome.set_exception(error)
        self._session.close()
        self._closed.set_result(None)
