"""Which labels and other machines have a live worker. Every reply about a task needs this, so it is cached briefly."""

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
        self._read_lock = anyio.Lock(fast_acquire=True)

    async def served(self) -> frozenset[str]:
        """Return the labels and other machines that have a live worker, or the last answer if the store fails."""
        if self._store.is_shared:
            async with self._read_lock:
                if self._stale_at <= anyio.current_time():
                    with anyio.move_on_after(_FRESH_SECONDS), suppress(Refusal):
                        self._served = await self._store.read(self._read)
                    self._stale_at = anyio.current_time() + _FRESH_SECONDS
        return self._served

    def _read(self, tx: Tx) -> frozenset[str]:
        live = workers.live(tx, self._store.now())
        return frozenset(served for worker in live for served in worker.serves) - {tx.machine}
