"""No-op shell tasks, beside a loop that does nothing but spawn the same script. Both run one script at a time."""

import os
import shlex
import subprocess
import time
from pathlib import Path
from typing import Any

from benchmarks.client import (
    ERAS,
    SOLAR,
    Client,
    authorize,
    completed,
    connect,
    consenting,
    create,
    scratch,
    wait,
    worker,
)
from benchmarks.goals import Goals

_PEER = "bare spawn loop"
_SCRIPT = "true"
_SLICES = 3
_TASKS = 200


def measure(goals: Goals) -> None:
    with scratch() as environment, worker(environment), connect([SOLAR, "mcp"], environment, ERAS[-1]) as (client, _):
        script, gate = Path(environment["HOME"], "script"), Path(environment["HOME"], "gate")
        script.write_text(_SCRIPT)
        os.mkfifo(gate)
        client.result(client.queue(provider="shell"))
        for _ in range(_SLICES):
            ours = end_to_end(client)
            theirs = _bare(script, environment)
            goals.add("No-op shell tasks, end to end", "runs/s", ours, _PEER, theirs, 0.5)
            goals.add("No-op shell tasks, already authorized", "runs/s", _backlog(client, gate), _PEER, theirs)


def _bare(script: Path, environment: dict[str, str]) -> float:
    started = time.perf_counter()
    for _ in range(_TASKS):
        subprocess.run(["/bin/sh", script], env=environment, cwd=environment["SOLAR_WORKSPACE"], check=True)
    return _TASKS / (time.perf_counter() - started)


def end_to_end(client: Client) -> float:
    """From the first create to the last result. Each task is four calls: create, ask, say yes and wait."""
    started = time.perf_counter()
    _collect(client, _submit(client))
    return _TASKS / (time.perf_counter() - started)


def _backlog(client: Client, gate: Path) -> float:
    """The worker's share alone: from the end of a task that held up the line, to the result of the last in it."""
    client.queue(provider="shell", instructions=f"read -r _ <{shlex.quote(str(gate))}")
    with gate.open("wb", buffering=0) as script:
        # The last is created after the others, which puts it at the end of the line.
        tasks = [*_submit(client), client.queue(provider="shell", instructions=_SCRIPT)]
        started = time.perf_counter()
        script.write(b"\n")
    client.result(tasks[-1])
    rate = len(tasks) / (time.perf_counter() - started)
    _collect(client, tasks)
    return rate


def _submit(client: Client) -> list[Any]:
    created = client.call_all([create(provider="shell", instructions=_SCRIPT)] * _TASKS)
    tasks = [result["structuredContent"]["data"] for result in created]
    calls = [authorize(task) for task in tasks]
    client.call_all([consenting(call, form) for call, form in zip(calls, client.call_all(calls), strict=True)])
    return tasks


def _collect(client: Client, tasks: list[Any]) -> None:
    for result in client.call_all([wait(task) for task in tasks]):
        completed(result["structuredContent"]["data"])
