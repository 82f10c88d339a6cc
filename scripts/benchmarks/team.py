"""`budget_check` against `solar serve`: ours beside solwyn-cli's, and how many the server answers in a second."""

import asyncio
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
import uvloop

from benchmarks import peers
from benchmarks.client import ERAS, SOLAR, connect, scratch
from benchmarks.goals import Goals

_ARGUMENTS = {"provider": "openai", "model": "gpt-4o", "estimated_input_tokens": 1000}
_CHECK = {"name": "budget_check", "arguments": _ARGUMENTS}
_SLICES = 4
_CONNECTIONS = 32
_CHECKS_EACH = 100


def measure(goals: Goals) -> None:
    solwyn = str(Path(peers.python(*peers.SOLWYN)).with_name("solwyn"))
    with ExitStack() as stack:
        server_side, client_side = stack.enter_context(scratch()), stack.enter_context(scratch())
        _solar(server_side, "budget", "set", "1000000")
        key = _solar(server_side, "key", "create").strip()
        url, inside = stack.enter_context(peers.own_network([SOLAR, "serve", "--port=0"], server_side))
        client_side |= {"SOLAR_API_KEY": key, "SOLWYN_API_KEY": key}
        theirs, remote, embedded = (
            stack.enter_context(connect([*inside, *command, "mcp", "--profile=guardrails"], client_side, ERAS[0]))[0]
            for command in ([solwyn, "--api-url", url], [SOLAR, "--api-url", url], [SOLAR])
        )
        for client in (theirs, remote, embedded):
            if not client.data(_CHECK)["allowed"]:
                raise RuntimeError("a check was denied")
        for _ in range(_SLICES):
            peer = theirs.median_microseconds([_CHECK] * 25) / 1000
            for where, client in (("solar serve", remote), ("the embedded ledger", embedded)):
                ours = client.median_microseconds([_CHECK] * 200) / 1000
                goals.add(f"budget_check on {where}, p50", "ms", ours, "solwyn-cli on solar serve", peer, 0.1)
        probe = [*inside, sys.executable, "-m", __name__, url]
        environment = client_side | {"PYTHONPATH": str(Path(__file__).parents[1])}
        one, many = map(float, subprocess.check_output(probe, env=environment).split())
        goals.add(f"Durable checks over HTTP, {_CONNECTIONS} connections", "checks/s", many, "one connection", one)


def _solar(environment: dict[str, str], *arguments: str) -> str:
    return subprocess.run([SOLAR, *arguments], env=environment, check=True, capture_output=True, text=True).stdout


async def _checks_per_second(url: str, connections: int, each: int) -> float:
    """From a raw client, light enough that the server is what gets measured."""
    body, place = msgspec.json.encode(_ARGUMENTS), urlsplit(url)
    head = f"POST /api/v1/budgets/check HTTP/1.1\r\nhost: {place.netloc}\r\ncontent-length: {len(body)}\r\n"
    request = f"{head}authorization: Bearer {os.environ['SOLAR_API_KEY']}\r\n\r\n".encode() + body

    async def converse() -> None:
        reader, writer = await asyncio.open_connection(place.hostname, place.port)
        for _ in range(each):
            writer.write(request)
            headers = await reader.readuntil(b"\r\n\r\n")
            reply = await reader.readexactly(int(headers.partition(b"content-length: ")[2].partition(b"\r")[0]))
            if not msgspec.json.decode(reply).get("allowed"):
                raise RuntimeError(f"a check failed: {reply!r}")
        writer.close()

    started = time.perf_counter()
    await asyncio.gather(*(converse() for _ in range(connections)))
    return connections * each / (time.perf_counter() - started)


if __name__ == "__main__":
    for _load in ((1, 10 * _CHECKS_EACH), (_CONNECTIONS, _CHECKS_EACH)):
        print(uvloop.run(_checks_per_second(sys.argv[1], *_load)))
