"""Every operation through each interface that has it, after a usual month and after ten times that."""

import statistics
import time
from collections.abc import Callable
from functools import partial

from benchmarks import samples
from benchmarks.client import execute
from benchmarks.goals import table
from benchmarks.installation import Installation, installed
from gateway.calls.call import Role
from gateway.operations import registry
from shared.spend.remote.routes import ROUTES

_USUAL_EVENTS = 10_000
_CALLS = 7

Call = Callable[[], object]


def _by_mcp(site: Installation, operation: str) -> Call | None:
    if registry.find(operation, Role.CLIENT) is None:
        return None
    return partial(site.client.data, execute(operation, samples.arguments(operation, site)))


def _by_cli(site: Installation, operation: str) -> Call | None:
    if operation not in samples.COMMANDS:
        return None
    return partial(site.solar, *samples.COMMANDS[operation].format_map(samples.arguments(operation, site)).split())


def _by_http(site: Installation, operation: str) -> Call | None:
    return partial(site.send, ROUTES[operation], samples.arguments(operation, site)) if operation in ROUTES else None


def report() -> str:
    interfaces = {"MCP": _by_mcp, "CLI": _by_cli, "HTTP": _by_http}
    rows = [("Operation, ms", *(f"{name}{size}" for name in interfaces for size in ("", ", tenfold")))]
    with installed(_USUAL_EVENTS) as usual, installed(10 * _USUAL_EVENTS) as tenfold:
        for name in (found.name for found in registry.every()):
            if name not in samples.UNTIMED:
                times = [_median(partial(by, site, name)) for by in interfaces.values() for site in (usual, tenfold)]
                if not any(times):
                    raise LookupError(f"{name} has no sample")
                rows.append((name, *times))
    return table(rows)


def _median(prepare: Callable[[], Call | None]) -> str:
    times = []
    for _ in range(_CALLS):
        if (call := prepare()) is None:
            return ""
        started = time.perf_counter()
        call()
        times.append((time.perf_counter() - started) * 1000)
    return f"{(median := statistics.median(times)):.{0 if median >= 10 else 1}f}"
