"""Work that goes on beside a block, and ends with it."""

from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from typing import TypeVar

import anyio
from anyio.abc import TaskGroup

A = TypeVar("A")
B = TypeVar("B")


@asynccontextmanager
async def background() -> AsyncIterator[TaskGroup]:
    """A task group that cancels its tasks when the block ends. A lone exception comes out as itself, in no group."""
    try:
        async with anyio.create_task_group() as tasks:
            yield tasks
            tasks.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        if len(group.exceptions) > 1:
            raise
        (lone,) = group.exceptions
    else:
        return
    raise lone  # Out here, it keeps its own cause.


async def both(first: Awaitable[A], second: Awaitable[B]) -> tuple[A, B]:
    """Wait for two things side by side. If one fails, the other is cancelled."""
    results: list[A] = []
    is_done = anyio.Event()

    async def wait_for_first() -> None:
        results.append(await first)
        is_done.set()

    async with background() as tasks:
        tasks.start_soon(wait_for_first)
        other = await second
        await is_done.wait()
    return results[0], other
