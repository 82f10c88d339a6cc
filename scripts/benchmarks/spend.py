"""The ledger over MCP: beside the stock echo, and at a million events beside a tenth of that."""

import os
import sqlite3
import statistics
import time
from contextlib import ExitStack, closing
from typing import Any, BinaryIO

import msgspec

from benchmarks import history
from benchmarks.client import ERAS, SOLAR, STOCK_ECHO, connect, create, execute, scratch, search
from benchmarks.goals import Goals
from shared.base import clock
from shared.store import Tx
from shared.tasks.endings import Ending, Outcome, RunReport
from shared.tasks.queueing import admission
from shared.tasks.runs import runs

_CHECK = {
    "provider": "openai",
    "model": "gpt-4o",
    "estimated_input_tokens": 1000,
    "agent_run_id": "job",
    "tags": {"team": "0"},
}
_SLICES = 4


def measure(goals: Goals) -> None:
    _beside_the_echo(goals)
    _at_scale(goals)


def _beside_the_echo(goals: Goals) -> None:
    echoes = [{"name": "echo", "arguments": {"text": "text"}}] * 300
    for era in ERAS:
        with (
            scratch() as environment,
            connect(STOCK_ECHO, environment, era) as (echo, echo_start),
            connect([SOLAR, "mcp", "--profile=guardrails"], environment, era) as (solar, start),
        ):
            goals.add(f"Spawn to first tools/list, guardrails, {era}", "ms", start, "stock echo", echo_start, 1.05)
            solar.data(check := {"name": "budget_check", "arguments": _CHECK})
            echo.median_microseconds(echoes)
            for _ in range(_SLICES):
                theirs = echo.median_microseconds(echoes)
                ours = solar.median_microseconds([{"name": "budget_status", "arguments": {}}] * 300)
                goals.add(f"budget_status, p50, {era}", "µs", ours, "stock echo", theirs, 0.5)
                goals.add(
                    f"Durable budget_check, p50, {era}",
                    "µs",
                    solar.median_microseconds([check] * 100),
                    "stock echo",
                    theirs,
                )
    with scratch() as environment:
        for profile, limit in (("agent", 6000), ("guardrails", 68_000)):
            with connect([SOLAR, "mcp", f"--profile={profile}"], environment, ERAS[0]) as (client, _):
                goals.add(
                    f"Tool list, {profile}", "bytes", len(msgspec.json.encode(client.tools)), "its limit", limit, 1
                )


def _at_scale(goals: Goals) -> None:
    month = {"time_range": "30d"}
    work: list[tuple[str, dict[str, Any], int, float | None]] = [
        ("budget_check", execute("budget_check", _CHECK), 100, 1.5),
        ("task.create", create(provider="shell"), 100, 1.5),
        ("First page of tasks", search(scope="tasks"), 30, 1.5),
        ("First page of cost events", execute("list_cost_events", {}), 30, 1.5),
        ("First page of agent runs", execute("list_agent_runs", {}), 30, 1.5),
        ("30 days by model", execute("get_costs", month), 5, 3),
        ("30 days by day", execute("get_costs", month | {"group_by": "day"}), 5, 3),
        ("30 days by team", execute("get_costs", month | {"group_by": "tag:team"}), 5, 3),
        ("30 days by task", execute("get_costs", month | {"group_by": "tag:task"}), 1, 3),
        ("30 days' unit economics", execute("get_unit_economics", month), 5, 3),
        ("7 days' unit economics", execute("get_unit_economics", {"time_range": "7d"}), 5, 3),
    ]
    with ExitStack() as stack:
        sides = [stack.enter_context(history.used(events)) for events in (history.MILLION, history.MILLION // 10)]
        large, small = (stack.enter_context(connect([SOLAR, "mcp"], side, ERAS[-1]))[0] for side in sides)
        for name, call, times, ratio in work:
            # In turns, so that other work on the machine falls on both alike.
            for _ in range(_SLICES):
                ours, theirs = (client.median_microseconds([call] * (times + 1)) / 1000 for client in (large, small))
                goals.add(f"{name}, a million events", "ms", ours, "a tenth of that", theirs, ratio)
        stores = [
            stack.enter_context(closing(sqlite3.connect(history.store_of(side), isolation_level=None)))
            for side in sides
        ]
        # Left to itself, the system may drop the large store's pages and keep the small one's.
        files = [stack.enter_context(history.store_of(side).open("rb")) for side in sides]
        for file in files:
            while file.read(1 << 24):
                pass
        for name, cold in (("A claim with its hold", []), ("The same from the disk", files)):
            turns = [_claim_in_each(stores, cold) for _ in range(101)]
            ours, theirs = map(statistics.median, zip(*turns, strict=True))
            goals.add(f"{name}, a million events", "ms", ours, "a tenth of that", theirs, 1.5)


def _claim_in_each(stores: list[sqlite3.Connection], cold: list[BinaryIO]) -> list[float]:
    for file in cold:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return [*map(_claim_milliseconds, stores)]


def _claim_milliseconds(connection: sqlite3.Connection) -> float:
    """The rule alone, without its commit."""
    connection.execute("BEGIN IMMEDIATE")
    history.queue(tx := Tx(connection), now := clock.now())
    started = time.perf_counter()
    ((_, claim),) = admission.claim(tx, "bench", history.SITE, now)
    elapsed = time.perf_counter() - started
    runs.finish(tx, claim, Ending(Outcome.COMPLETED, RunReport()), now)
    connection.execute("COMMIT")
    return elapsed * 1000
