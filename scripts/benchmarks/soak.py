"""Eight gateways and a worker under mixed traffic, to see that memory, descriptors and the log of writes stay flat.

One gateway takes code changes from the queue to the user's branch: a sealed run that calls its model through the proxy,
a check, and a landing. The others read, check budgets and run scripts.
"""

import itertools
import random
import shutil
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import psutil

from benchmarks import seal
from benchmarks.client import ERAS, SOLAR, Client, at_terminal, connect, execute, scratch, search, worker
from benchmarks.goals import table

_GATEWAYS = 8
_LANDER = _GATEWAYS - 1
_ROWS = 6
_PAUSE_SECONDS = 0.1
_LANDING_PAUSE_SECONDS = 2
_HEADS = (
    "Minute",
    "Actions",
    "Landed",
    "Largest gateway, MB",
    "Its files",
    "Worker, MB",
    "Its files",
    "Largest WAL, MB",
)
# It calls its model three times, and edits a file.
_AGENT = """#!/bin/sh
date +%s%N >latest
echo 50000 3 20 | /usr/bin/python3 timed_agent.py
"""
_MODEL = {"provider": "openai", "model": "gpt-4o-mini"}


def report(minutes: float) -> str:
    rows = [_HEADS]
    with scratch() as environment, ExitStack() as stack:
        inside = stack.enter_context(seal.model(environment))
        _furnish(environment)
        supervisor = psutil.Process(stack.enter_context(worker(environment, inside)).pid)
        clients = [stack.enter_context(connect([SOLAR, "mcp"], environment, ERAS[-1]))[0] for _ in range(_GATEWAYS)]
        gateways = [psutil.Process(client.process.pid) for client in clients]
        wal, done, started = Path(environment["SOLAR_HOME"], "state.sqlite-wal"), Counter[int](), time.monotonic()
        threads = stack.enter_context(ThreadPoolExecutor(_GATEWAYS))
        until = started + 60 * minutes
        busy = [threads.submit(_keep_landing, clients[_LANDER], until, done)]
        busy += [threads.submit(_keep_busy, clients[seed], seed, until, done) for seed in range(_LANDER)]
        for row in range(1, _ROWS + 1):
            largest = 0
            while time.monotonic() < started + 60 * minutes * row / _ROWS:
                time.sleep(1)
                largest = max(largest, wal.stat().st_size)
            figures = (*_footprint(gateways), *_footprint([supervisor]), f"{largest / 1e6:.1f}")
            rows.append((f"{minutes * row / _ROWS:g}", f"{done.total():,}", f"{done[_LANDER]:,}", *figures))
        for thread in busy:
            thread.result()
        _require_nothing_left(environment, landed=done[_LANDER])
    return table(rows)


def _furnish(environment: dict[str, str]) -> None:
    seal.furnish(environment, _AGENT)
    shutil.copy(Path(__file__).with_name("timed_agent.py"), environment["SOLAR_WORKSPACE"])
    Path(environment["HOME"], ".gitconfig").write_text("[user]\nname = Bench\nemail = bench@example.invalid\n")
    for command in ("init --quiet", "add .", "commit --quiet --message=First"):
        _git(environment, command)
    at_terminal(environment, "budget", "set", "100000")


def _git(environment: dict[str, str], command: str) -> str:
    folder = environment["SOLAR_WORKSPACE"]
    return subprocess.check_output(["git", *command.split()], cwd=folder, env=environment, text=True)


def _require_nothing_left(environment: dict[str, str], landed: int) -> None:
    commits = int(_git(environment, "rev-list --count HEAD")) - 1
    left = _git(environment, "branch --list solar/*") + _git(environment, "status --porcelain")
    if commits != landed or left:
        raise RuntimeError(f"{landed} landings made {commits} commits, and left: {left}")


def _keep_landing(client: Client, until: float, done: Counter[int]) -> None:
    while time.monotonic() < until:
        task = client.queue(provider="claude", worktree=True, check="test -s latest")
        result = client.result(task)
        if result["verdict"] != "passed" or result["not_sealed"] or not result["cost_usd"]:
            raise RuntimeError(f"a task was not sealed, charged and checked: {result}")
        client.data(execute("task.land", {"task_id": task["task_id"]}))
        done[_LANDER] += 1
        time.sleep(_LANDING_PAUSE_SECONDS)


def _footprint(processes: list[psutil.Process]) -> tuple[str, str]:
    return f"{max(one.memory_info().rss for one in processes) / 1e6:.1f}", str(max(one.num_fds() for one in processes))


def _keep_busy(client: Client, seed: int, until: float, done: Counter[int]) -> None:
    seeded = random.Random(seed)
    reads = [
        search(scope="tasks"),
        search(scope="spend"),
        search(scope="docs", query="consent"),
        execute("audit.list", {}),
    ]
    for number in itertools.takewhile(lambda _: time.monotonic() < until, itertools.count()):
        roll = seeded.random()
        if roll < 0.15:
            client.result(client.queue(provider="shell", instructions=f"seq {seeded.randrange(2000)}"))
        elif roll < 0.55:
            planned = _MODEL | {"estimated_input_tokens": 1000, "agent_run_id": f"{seed}-{number // 50}"}
            held = client.data(execute("budget_check", planned))["reservation_id"]
            if roll < 0.5:  # The other holds are left to expire.
                client.data(execute("budget_confirm", {"reservation_id": held, "input_tokens": 900}))
        else:
            client.data(seeded.choice(reads))
        done[seed] += 1
        time.sleep(seeded.uniform(0, 2 * _PAUSE_SECONDS))
