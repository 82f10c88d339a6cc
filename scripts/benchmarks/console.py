"""The console's pages over HTTP, at 100,000 tasks and a million events beside a tenth of that."""

import re
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager

import httpx

from benchmarks import history
from benchmarks.client import SOLAR
from benchmarks.goals import Goals

_PAGES = {
    "Inbox": "",
    "Overview": "overview",
    "Approvals": "approvals",
    "Tasks": "tasks",
    "Tasks in one state": "tasks?state=completed",
    "A word that every task has": "tasks?query=task",
    "A word that one task has": "tasks?query=000042",
    "A task's id": "tasks?query={task_id}",
    "One task": "tasks/{task_id}",
    "Spend by model": "spend",
    "Spend by provider": "spend?by=provider",
    "Spend by task": "spend?by=task",
    "Spend by tag": "spend?by=tag",
    "Trust": "trust",
    "Audit": "audit",
    "Audit of one trace": "audit?trace_id={trace_id}",
}
_LOADS = 9


def measure(goals: Goals) -> None:
    with _console(history.MILLION) as large, _console(history.MILLION // 10) as small:
        sides = [(browser, _ids(browser)) for browser in (large, small)]
        for name, path in _PAGES.items():
            loads = [[_milliseconds(browser, path.format(**ids)) for browser, ids in sides] for _ in range(_LOADS)]
            ours, theirs = map(statistics.median, zip(*loads, strict=True))
            goals.add(f"Console: {name}, a million events", "ms", ours, "a tenth of that", theirs, 3)


@contextmanager
def _console(events: int) -> Iterator[httpx.Client]:
    with history.used(events) as environment, signed_in(environment) as browser:
        yield browser


@contextmanager
def signed_in(environment: dict[str, str]) -> Iterator[httpx.Client]:
    """A client that is signed in to a new console of that installation."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([SOLAR, "console"], env=environment, text=True, **pipes) as process:
        try:
            with httpx.Client(trust_env=False, follow_redirects=True, timeout=60) as browser:
                browser.base_url = browser.get(process.stdout.readline().strip()).url
                yield browser
        finally:
            process.terminate()


def _ids(browser: httpx.Client) -> dict[str, str]:
    audit = browser.get("audit").text
    task_id, trace_id = (re.findall(rf"{before}([0-9a-f-]{{36}})", audit)[0] for before in ("/tasks/", "trace_id="))
    return {"task_id": task_id, "trace_id": trace_id}


def _milliseconds(browser: httpx.Client, path: str) -> float:
    started = time.perf_counter()
    browser.get(path).raise_for_status()
    return (time.perf_counter() - started) * 1000
