"""The worker as a queue: how soon it wakes, how fast it drains, what it costs when idle, and what a flood costs it."""

import sys

from benchmarks.goals import Goals
from benchmarks.queue import flood, idle, latency, processes, rate


def measure(goals: Goals) -> None:
    if sys.platform != "linux":
        print("The queue suite is left out: it needs Linux's namespaces and process counters.", file=sys.stderr)
        return
    for part in (latency, rate, processes, idle, flood):
        part.measure(goals)
