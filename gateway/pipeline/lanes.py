"""Bounded admission: a limited number of calls run at once, a limited number wait, and the rest are refused."""

import asyncio

from shared.base import limits
from shared.base.errors import Code, Refusal


class Lane:
    def __init__(self, width: int) -> None:
        self._slots = asyncio.Semaphore(width)
        self._queued = 0

    async def __aenter__(self) -> None:
        if self._queued >= limits.CALLS_QUEUED:
            raise Refusal(Code.SERVICE_BUSY)
        self._queued += 1
        try:
            await self._slots.acquire()
        finally:
            self._queued -= 1

    async def __aexit__(self, *exception: object) -> None:
        self._slots.release()
