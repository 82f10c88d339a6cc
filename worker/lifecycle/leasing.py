"""Keeping a lease on a shared database, and stopping the runs that it no longer covers."""

import logging
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from typing import NoReturn

import anyio

from shared.base import limits
from shared.base.concurrency import background
from shared.base.errors import Refusal
from shared.store import Store, leases
from shared.tasks.endings import Outcome
from shared.tasks.runs import orphans, runs
from worker.base.failure import Failure
from worker.run.runner import Runner

log = logging.getLogger(__name__)

# A holder may miss all but one of these, and keep its lease.
RENEWALS_PER_LEASE = 4
_FAREWELL_SECONDS = 1

_LOST = Failure(orphans.LEASE_LOST, orphans.OUT_OF_TOUCH, Outcome.UNKNOWN)


async def keep(store: Store, name: str, seconds: int) -> None:
    """Renew a lease until it is lost: to another machine, or because no renewal got through for its whole length.

    Here its length is counted in awake time, so a machine that slept asks the database before it gives anything up.
    """
    pause, lapses_at = seconds / RENEWALS_PER_LEASE, time.monotonic() + seconds
    while True:
        asked_at = time.monotonic()
        with anyio.move_on_after(max(pause, lapses_at - asked_at)), _going_on_after_errors():
            if not await store.write(leases.take, name, seconds):
                return
            lapses_at = asked_at + seconds
        if lapses_at <= time.monotonic():
            return
        await anyio.sleep(max(0, min(asked_at + pause, lapses_at) - time.monotonic()))


async def give_up(store: Store, name: str) -> None:
    """So that nobody waits for it to run out."""
    with anyio.move_on_after(_FAREWELL_SECONDS, shield=True), _going_on_after_errors():
        await store.write(leases.give_up, name)


@asynccontextmanager
async def covering(store: Store, owner: str, seconds: int, runners: Mapping[str, Runner]) -> AsyncIterator[None]:
    """Hold the owner's lease for as long as the block lasts. `runners` is whatever it has under way at any time."""
    if not store.is_shared:
        yield
        return
    try:
        async with background() as tasks:
            tasks.start_soon(_stop_all_at_each_lapse, store, owner, seconds, runners)
            tasks.start_soon(_stop_those_given_up, store, runners)
            yield
    finally:
        await give_up(store, owner)


@contextmanager
def _going_on_after_errors() -> Iterator[None]:
    """The duties report a store that refuses. Whatever goes wrong here, the lease's own length is the limit."""
    try:
        yield
    except Refusal:
        pass
    except Exception:
        log.exception("Looking after a lease failed unexpectedly.")


async def _stop_all_at_each_lapse(store: Store, owner: str, seconds: int, runners: Mapping[str, Runner]) -> NoReturn:
    while True:
        await keep(store, owner, seconds)
        if runners:
            log.warning("The database has been out of reach for %d s, so the runs under way are stopped.", seconds)
        for runner in runners.values():
            runner.stop(_LOST)


async def _stop_those_given_up(store: Store, runners: Mapping[str, Runner]) -> NoReturn:
    while True:
        await anyio.sleep(limits.LOOK_SECONDS)
        if under_way := dict(runners):
            with _going_on_after_errors():
                for run_id in under_way.keys() - {run.id for run in await store.read(runs.open_runs)}:
                    under_way[run_id].stop(_LOST)
