"""Starting the event loop, and running tasks in the background of a block until that block ends."""

from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from typing import TypeVar

import anyio
from anyio.abc import TaskGroup

A = TypeVar("A")
B = TypeVar("B")


def run_on_uvloop(work: Awaitable[A]) -> A:
    """Run `work` on a new event loop. Starting it through anyio makes the backend quicker to look up in each scope."""
    return anyio.run(lambda: work, backend_options={"use_uvloop": True})


@asynccontextmanager
async def background() -> AsyncIterator[TaskGroup]:
    """Open a task group that is cancelled when the block ends. A single exception is raised without its group."""
    try:
        async with anyio.create_task_group() as tasks:
            yield tasks
            tasks.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        if len(group.exceptions) > 1:
            raise
        (only_error,) = group.exceptions
    else:
        return
    raise only_error  # Raising outside the `except` block keeps the exception's own context.


async def both(first: Awaitable[A], second: Awaitable[B]) -> tuple[A, B]:
    """Await two things concurrently, and return both results. If one fails, the other is cancelled."""
    first_results: list[A] = []
    first_is_done = anyio.Event()

    async def wait_for_first() -> None:
        first_results.append(await first)
        first_is_done.set()

    async with background() as tasks:
        tasks.start_soon(wait_for_first)
        second_result = await second
        await first_is_done.wait()
    return first_results[0], second_result
