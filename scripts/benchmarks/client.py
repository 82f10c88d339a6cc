"""A raw MCP client, light enough that the server is what gets measured."""

import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

SOLAR = str(Path(sys.executable).with_name("solar"))
STOCK_ECHO = [sys.executable, "-I", str(Path(__file__).with_name("stock_echo.py"))]
ERAS = ("2025-11-25", "2026-07-28")

_INFO = {"name": "bench", "version": "1"}


@contextmanager
def scratch() -> Iterator[dict[str, str]]:
    """An environment built from nothing. Its store is in /var/tmp, because /tmp may be memory, where fsync is free."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        Path(folder, "workspace").mkdir()
        yield {
            "PATH": "/usr/bin:/bin",
            "HOME": folder,
            "SOLAR_HOME": f"{folder}/solar",
            "SOLAR_WORKSPACE": f"{folder}/workspace",
        }


class Client:
    def __init__(self, process: subprocess.Popen[bytes], era: str) -> None:
        self.process = process
        self._ids = itertools.count(1)
        self._meta: dict[str, Any] = {}
        if era == "2026-07-28":
            fields = {"protocolVersion": era, "clientCapabilities": {"elicitation": {"form": {}}}, "clientInfo": _INFO}
            self._meta = {"_meta": {f"io.modelcontextprotocol/{name}": value for name, value in fields.items()}}
            self.request("server/discover", {})
        else:
            self.request("initialize", {"protocolVersion": era, "capabilities": {}, "clientInfo": _INFO})
            self._write({"jsonrpc": "2.0", "method": "notifications/initialized"})
        self.tools = self.request("tools/list", {})["tools"]

    def send(self, method: str, params: dict[str, Any]) -> int:
        request_id = next(self._ids)
        self._write({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params | self._meta})
        return request_id

    def receive(self) -> Any:
        return self._read()["result"]

    def request(self, method: str, params: dict[str, Any]) -> Any:
        self.send(method, params)
        return self.receive()

    def data(self, call: dict[str, Any]) -> Any:
        """The data of a call, saying yes to any form."""
        result = self.request("tools/call", call)
        if "requestState" in result:
            result = self.request("tools/call", consenting(call, result))
        return result["structuredContent"]["data"]

    def queue(self, **fields: object) -> Any:
        """A task that is free to run."""
        task = self.data(create(**fields))
        return self.data(authorize(task)) if task["awaiting_approval"] else task

    def result(self, task: Any) -> Any:
        return completed(self.data(wait(task)))

    def call_all(self, calls: list[dict[str, Any]], in_flight: int = 32) -> list[Any]:
        """The results, in the order of the calls."""
        request_ids, replies = [], []
        for index, call in enumerate(calls):
            if index >= in_flight:
                replies.append(self._read())
            request_ids.append(self.send("tools/call", call))
        replies += [self._read() for _ in calls[:in_flight]]
        results = {reply["id"]: reply["result"] for reply in replies}
        return [results[request_id] for request_id in request_ids]

    def median_microseconds(self, calls: list[dict[str, Any]]) -> float:
        times = []
        for call in calls:
            started = time.perf_counter()
            self.request("tools/call", call)
            times.append(time.perf_counter() - started)
        return statistics.median(times) * 1e6

    def calls_per_second(self, calls: list[dict[str, Any]], in_flight: int = 32) -> float:
        started = time.perf_counter()
        self.call_all(calls, in_flight)
        return len(calls) / (time.perf_counter() - started)

    def _read(self) -> Any:
        assert self.process.stdout is not None
        reply = msgspec.json.decode(self.process.stdout.readline())
        if "error" in reply or reply["result"].get("isError"):
            raise RuntimeError(f"a call failed: {reply}")
        return reply

    def _write(self, message: object) -> None:
        assert self.process.stdin is not None
        self.process.stdin.write(msgspec.json.encode(message) + b"\n")
        self.process.stdin.flush()


@contextmanager
def connect(command: list[str], environment: dict[str, str], era: str) -> Iterator[tuple[Client, float]]:
    """A client, and the milliseconds from spawning its server to the first tool list."""
    started = time.perf_counter()
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        client = Client(process, era)
        yield client, (time.perf_counter() - started) * 1000


def at_terminal(environment: dict[str, str], *words: str) -> str:
    """Return the output of a `solar` command that runs at a terminal, at which a yes has been typed."""
    keyboard, terminal = os.openpty()
    with os.fdopen(keyboard, "wb", buffering=0) as keys, os.fdopen(terminal, "rb") as stdin:
        keys.write(b"y\n")
        said = subprocess.check_output([SOLAR, *words], env=environment, stdin=stdin, stderr=subprocess.DEVNULL)
    return said.decode().strip()


def execute(operation: str, arguments: dict[str, Any], **beside: object) -> dict[str, Any]:
    return {"name": "solar_execute", "arguments": {"operation": operation, "arguments": arguments, **beside}}


def create(**fields: object) -> dict[str, Any]:
    return execute("task.create", {"title": "t", "instructions": "true", "queue": True} | fields)


def authorize(task: Any) -> dict[str, Any]:
    return execute("task.authorize_run", {"task_id": task["task_id"], "expected_row_version": task["row_version"]})


def consenting(call: dict[str, Any], form: Any) -> dict[str, Any]:
    """The call again, with a yes to the form that it was answered with."""
    answers = {key: {"action": "accept", "content": {"approve": True}} for key in form["inputRequests"]}
    return call | {"requestState": form["requestState"], "inputResponses": answers}


def wait(task: Any) -> dict[str, Any]:
    return execute("task.wait", {"task_id": task["task_id"]})


def completed(waited: Any) -> Any:
    """The result in the data of a wait. A run that failed must not pass for a fast one."""
    if waited["result"] is None or waited["result"]["outcome"] != "completed":
        raise RuntimeError(f"a task did not complete: {waited}")
    return waited["result"]


def search(**arguments: object) -> dict[str, Any]:
    return {"name": "solar_search", "arguments": arguments}


@contextmanager
def worker(environment: dict[str, str], prefix: Sequence[str] = ()) -> Iterator[subprocess.Popen[bytes]]:
    """A worker that is ready."""
    log = Path(environment["HOME"], "worker.log")
    with (
        log.open("w") as stderr,
        subprocess.Popen([*prefix, SOLAR, "worker", "run"], env=environment, stderr=stderr) as process,
    ):
        try:
            while "Worker ready" not in log.read_text():
                if process.poll() is not None:
                    raise RuntimeError(log.read_text())
                time.sleep(0.02)
            yield process
        finally:
            process.terminate()
