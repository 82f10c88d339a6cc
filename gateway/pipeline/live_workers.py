"""What the workers on other machines take. Every reply about a task tells of it, so it is read only now and then."""

from contextlib import suppress

import anyio

from shared.base.errors import Refusal
from shared.records import workers
from shared.store import Store, Tx

_FRESH_SECONDS = 1


class LiveWorkers:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._served: frozenset[str] = frozenset()
        self._stale_at = 0.0
        self._reading = anyio.Lock(fast_acquire=True)

    async def served(self) -> frozenset[str]:
        """The labels and the other machines that have a live worker. Trouble with the store is left to the call."""
        if self._store.is_shared:
            async with self._reading:
                if self._stale_at <= anyio.current_time():
                    with anyio.move_on_after(_FRESH_SECONDS), suppress(Refusal):
                        self._served = await self._store.read(self._read)
                    self._stale_at = anyio.current_time() + _FRESH_SECONDS
        return self._served

    def _read(self, tx: Tx) -> frozenset[str]:
        live = workers.live(tx, self._store.now())
        return frozenset(served for worker in live for served in worker.serves) - {tx.machine}
