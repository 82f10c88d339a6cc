"""Passing Ctrl-Z on to the runs. The signal reaches only the worker, since each run has a session of its own."""

from collections.abc import AsyncIterator, Collection

import anyio

from shared.processes import process_tree, signals
from shared.store import Store

# A write that takes longer than this is waiting for the lock or the server, and holds up nobody by being suspended.
_WRITE_PATIENCE_SECONDS = 2
_POLL_SECONDS = 0.002


async def suspend_with_runs(requests: AsyncIterator[object], store: Store, run_ids: Collection[str]) -> None:
    """At each request, suspend the runs and the worker. The caller keeps `run_ids` up to date."""
    async for _ in requests:
        # If it were suspended in the middle of a write, the worker would keep the store locked against every gateway.
        with anyio.move_on_after(_WRITE_PATIENCE_SECONDS):
            while store.is_writing:  # noqa: ASYNC110 (an event would cost every write, for the sake of this rare one)
                await anyio.sleep(_POLL_SECONDS)
        # Nothing is awaited from here on, so no write begins and no run is released.
        with process_tree.suspended(run_ids):
            signals.suspend_this_process()
