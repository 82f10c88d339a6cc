"""Telling whether a running task started this process. Such a caller may only read."""

import anyio

from shared.store import Store
from shared.tasks.runs import runs


async def descends_from_a_run(store: Store) -> bool:
    """Return whether this process belongs to an open run. This is best effort: a process can hide its origin."""
    open_runs = await store.read(runs.open_runs)
    if not open_runs:
        return False
    # Importing psutil is slow, and most callers never get this far.
    from shared.processes.process_tree import ProcessTree

    trees = [ProcessTree(run.id, run.pid, run.process_start_time) for run in open_runs]
    return await anyio.to_thread.run_sync(any, (tree.includes_this_process() for tree in trees))
