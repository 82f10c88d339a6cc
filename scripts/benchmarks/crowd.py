"""The worker's memory while many sealed worktree tasks run at once."""

import time
from pathlib import Path

import psutil

from benchmarks import confinement
from benchmarks.client import ERAS, SOLAR, connect, execute, scratch, worker
from benchmarks.goals import Goals

_TASKS = 32
_MB_EACH = 10
_PATIENCE_SECONDS = 120
# It edits a file, and then waits until its `sleep` is ended.
_AGENT = """#!/bin/sh
echo edited >>src/0/0.js; sleep 600
echo '{"type": "result", "is_error": false, "result": "Done.", "modelUsage": {}}'
"""


def measure(goals: Goals) -> None:
    with scratch() as environment:
        confinement.furnish(environment, 500)
        Path(environment["HOME"], "bin/claude").write_text(_AGENT)
        with worker(environment) as process, connect([SOLAR, "mcp"], environment, ERAS[-1]) as (client, _):
            proposed = client.data(execute("async_execution.propose", {"global_capacity": _TASKS}))
            client.data(
                execute("async_execution.apply", {key: proposed[key] for key in ("revision", "proposal_digest")})
            )
            the_worker = psutil.Process(process.pid)

            def megabytes_with(count: int) -> float:
                tasks = [client.queue(provider="claude", worktree=True, budget_usd=0.1) for _ in range(count)]
                sleepers = _await_sleepers(the_worker, count)
                megabytes = the_worker.memory_info().rss / 1e6
                for sleeper in sleepers:
                    sleeper.terminate()
                results = [client.result(task) for task in tasks]
                assert all(result["worktree"]["branch"] and result["not_sealed"] is None for result in results)
                return megabytes

            megabytes_with(1)  # A worker loads the prices and the proxy at its first run.
            idle = the_worker.memory_info().rss / 1e6
            each = (megabytes_with(_TASKS) - idle) / _TASKS
            goals.add(f"The worker's memory for each of {_TASKS} sealed tasks", "MB", each, "its limit", _MB_EACH, 1)


def _await_sleepers(the_worker: psutil.Process, count: int) -> list[psutil.Process]:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        named = {process.pid for process in psutil.process_iter(["name"]) if process.info["name"] == "sleep"}
        sleepers = [child for child in the_worker.children(recursive=True) if child.pid in named]
        if len(sleepers) == count:
            return sleepers
        time.sleep(0.2)
    raise TimeoutError(f"{count} agents did not run at once")
