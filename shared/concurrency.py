"""Work that goes on beside a block, and ends with it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from anyio.abc import TaskGroup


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
