"""Ctrl-Z. It reaches only the worker, since each run has a session of its own, so the worker passes it on."""

from collections.abc import AsyncIterator, Collection

import anyio

from shared.processes import process_tree, signals
from shared.store import Store

# A write that takes longer than this is waiting for the lock or the server, and holds up nobody by being suspended.
_WRITE_PATIENCE_SECONDS = 2
_LOOK_SECONDS = 0.002


async def suspend_with_runs(requests: AsyncIterator[object], store: Store, run_ids: Collection[str]) -> None:
    """`run_ids` is whatever is under way at any time."""
    async for _ in requests:
        # Suspended in the middle of a write, the worker would keep the store locked against every gateway.
        with anyio.move_on_after(_WRITE_PATIENCE_SECONDS):
            while store.is_writing:  # noqa: ASYNC110 (an event would cost every write, for the sake of this rare one)
                await anyio.sleep(_LOOK_SECONDS)
        # Nothing is awaited from here on, so no write begins and no run is released.
        with process_tree.suspended(run_ids):
            signals.suspend_this_process()
