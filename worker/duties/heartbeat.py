"""Showing that the worker's event loop is running and that the worker can write to the store."""

from shared.base import limits
from shared.records import workers
from shared.store import Store


class Heartbeat:
    topic = None
    look_seconds = limits.POLL_SECONDS

    def __init__(self, store: Store, owner: str) -> None:
        self._store = store
        self._owner = owner
        self._beat_at = store.now()

    async def run_once(self) -> None:
        if abs(self._store.now() - self._beat_at) >= workers.HEARTBEAT:
            await self._store.write(workers.record_heartbeat, self._owner)
            self._beat_at = self._store.now()
