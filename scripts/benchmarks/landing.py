"""The inbox in a long history, and the diff and the landing of a large change, each through MCP."""

import statistics
import subprocess
import time
from collections.abc import Callable

from benchmarks import history, review
from benchmarks.client import ERAS, SOLAR, connect, execute, scratch, worker
from benchmarks.goals import Goals

_CALLS = 15


def measure(goals: Goals) -> None:
    _measure_inbox(goals)
    _measure_large_change(goals)


def _measure_inbox(goals: Goals) -> None:
    """Every task in these histories has an unread answer."""
    with (
        history.used(history.MILLION) as large,
        history.used(history.MILLION // 10) as small,
        connect([SOLAR, "mcp"], large, ERAS[-1]) as (of_large, _),
        connect([SOLAR, "mcp"], small, ERAS[-1]) as (of_small, _),
    ):
        read = execute("inbox", {})
        assert of_large.data(read)["next_cursor"]
        ours, theirs = _medians(lambda: of_large.data(read), lambda: of_small.data(read))
        goals.add("The inbox, at 100,000 tasks", "ms", ours, "a tenth of that", theirs, 3)


def _measure_large_change(goals: Goals) -> None:
    with scratch() as environment:
        review.commit_files(environment)
        task = review.run(environment, review.EDIT, "--provider=shell", "--worktree")
        named = {"task_id": task["task_id"]}
        branch = task["result"]["worktree"]["branch"]

        def git(*arguments: str) -> None:
            folder = environment["SOLAR_WORKSPACE"]
            subprocess.run(["git", *arguments], cwd=folder, env=environment, capture_output=True, check=True)

        with worker(environment), connect([SOLAR, "mcp"], environment, ERAS[-1]) as (client, _):
            read = execute("task.diff", named)
            assert client.data(read)["size"]["files"] == 1000
            ours, theirs = _medians(lambda: client.data(read), lambda: git("diff", f"main...{branch}"))
            goals.add("First page of a diff of 1,000 files", "ms", ours, "git diff", theirs, 2)

            merging = _milliseconds(lambda: git("merge", "--ff-only", branch))
            git("reset", "--hard", "ORIG_HEAD")
            landing = _milliseconds(lambda: client.data(execute("task.land", named)))
            goals.add("Landing it, with its form and its clean-up", "ms", landing, "git merge --ff-only", merging)


def _medians(*calls: Callable[[], object]) -> list[float]:
    """The calls take turns."""
    rounds = [[_milliseconds(call) for call in calls] for _ in range(_CALLS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def _milliseconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return (time.perf_counter() - started) * 1000
