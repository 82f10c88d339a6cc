"""Solar beside pueue, which is also a durable queue of processes."""

import random
import shlex
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks import peers
from benchmarks.client import ERAS, SOLAR, at_terminal, connect, create, scratch, worker
from benchmarks.goals import Goals
from benchmarks.queue import rate

_PUEUE = "pueue=4.0.3"
_TURNS = 10
_PUEUE_TASKS = 30
_AT_ONCE = 3


def measure(goals: Goals) -> None:
    with (
        scratch() as environment,
        worker(environment),
        connect([SOLAR, "mcp"], environment, ERAS[-1]) as (client, _),
        _pueue(environment["HOME"]) as pueue,
    ):
        stamp = Path(environment["HOME"], "started")
        script = f"date +%s.%N >{shlex.quote(str(stamp))}"
        client.result(client.queue(provider="shell"))
        for _ in range(_TURNS):
            theirs = _milliseconds_to_start(stamp, pueue, "add", script)
            by_mcp = _milliseconds_to_start(stamp, lambda: client.queue(provider="shell", instructions=script))
            waiting = client.data(create(provider="shell", instructions=script))
            by_command = _milliseconds_to_start(stamp, at_terminal, environment, "approve", waiting["task_id"])
            goals.add("Create and consent to the script's start, MCP", "ms", by_mcp, "pueue add", theirs, 1 / 2)
            goals.add("solar approve to the script's start", "ms", by_command, "pueue add", theirs)

        started = time.perf_counter()
        for _ in range(_PUEUE_TASKS):
            pueue("add", "true")
        pueue("wait")
        theirs = _PUEUE_TASKS / (time.perf_counter() - started)
        goals.add("No-op shell tasks, end to end", "runs/s", rate.end_to_end(client), "pueue", theirs, 2)


def _milliseconds_to_start(stamp: Path, submit: Callable[..., object], *arguments: object) -> float:
    stamp.write_text("")
    time.sleep(random.uniform(0.1, 0.4))  # The pause is random, so that no turn falls in step with anyone's timer.
    submitted_at = time.time()
    submit(*arguments)
    while not stamp.read_text():
        time.sleep(0.01)
    return (float(stamp.read_text()) - submitted_at) * 1000


@contextmanager
def _pueue(home: str) -> Iterator[Callable[..., None]]:
    """Start pueue's daemon, and yield a function that runs its client. They talk over a Unix socket in `home`."""
    programs = peers.conda_programs(_PUEUE)

    def pueue(*words: str) -> None:
        subprocess.run(
            [programs / "pueue", *words], env=peers.environment(home), cwd=home, capture_output=True, check=True
        )

    with peers.start([str(programs / "pueued")], home, stdout=subprocess.DEVNULL) as daemon:
        while not any(Path(home).glob(".local/share/pueue/*.socket")):
            if daemon.poll() is not None:
                raise RuntimeError("pueued exited")
            time.sleep(0.05)
        pueue("parallel", str(_AT_ONCE))
        yield pueue
