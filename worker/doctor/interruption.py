"""Cleaning up after Ctrl-C in a process that `doctor` has started.

What such a process starts is in no row of the store, so no worker would recover its processes or its files.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from shared.base.concurrency import background
from shared.processes import signals


@asynccontextmanager
async def unwinding_on_signal() -> AsyncIterator[None]:
    """If a signal asks this process to stop, cancel the block, and exit once it has cleaned up."""
    exit_status = 0
    with signals.receiving(*signals.stop_signals()) as received:
        async with background() as tasks:

            async def cancel_on_signal() -> None:
                nonlocal exit_status
                exit_status = 128 + await anext(received)
                tasks.cancel_scope.cancel()

            tasks.start_soon(cancel_on_signal)
            yield
    if exit_status:
        raise SystemExit(exit_status)
