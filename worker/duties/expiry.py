"""Ending the waits that nobody answered, and the holds whose time is up."""

from shared.clock import Instant
from shared.store import Store
from shared.tasks import admission


class Expiry:
    topic = None

    def __init__(self, store: Store) -> None:
        self._store = store

    async def run_once(self) -> Instant | None:
        return await self._store.write(admission.end_waits)
