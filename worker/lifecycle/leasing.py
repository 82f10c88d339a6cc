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

# A holder may miss all but one of these renewals and still keep its lease.
RENEWALS_PER_LEASE = 4
_RELEASE_SECONDS = 1

_LEASE_LOST = Failure(orphans.LEASE_LOST, orphans.LEASE_LOST_MESSAGE, Outcome.UNKNOWN)


async def renew_until_lost(store: Store, name: str, seconds: int) -> None:
    """Renew a lease, and return once it is lost: another machine took it, or no renewal got through in `seconds`.

    The seconds are counted in awake time, so a machine that slept asks the database before it gives anything up.
    """
    pause = seconds / RENEWALS_PER_LEASE
    lapses_at = time.monotonic() + seconds
    while True:
        asked_at = time.monotonic()
        with anyio.move_on_after(max(pause, lapses_at - asked_at)), _surviving_errors():
            if not await store.write(leases.take, name, seconds):
                return
            lapses_at = asked_at + seconds
        if lapses_at <= time.monotonic():
            return
        await anyio.sleep(max(0, min(asked_at + pause, lapses_at) - time.monotonic()))


async def give_up(store: Store, name: str) -> None:
    """Release a lease, so that no other machine has to wait for it to run out."""
    with anyio.move_on_after(_RELEASE_SECONDS, shield=True), _surviving_errors():
        await store.write(leases.give_up, name)


@asynccontextmanager
async def hold_owner_lease(
    store: Store, owner: str, seconds: int, runners: Mapping[str, Runner]
) -> AsyncIterator[None]:
    """Hold the owner's lease while the block lasts, and stop the runs that the lease no longer covers.

    `runners` maps the id of each run under way to its runner. The caller keeps it up to date.
    """
    if not store.is_shared:
        yield
        return
    try:
        async with background() as tasks:
            tasks.start_soon(_stop_runs_when_lease_lapses, store, owner, seconds, runners)
            tasks.start_soon(_stop_runs_closed_elsewhere, store, runners)
            yield
    finally:
        await give_up(store, owner)


@contextmanager
def _surviving_errors() -> Iterator[None]:
    """Swallow any error, since the lease's own length limits how long it can matter.

    A refusal is not logged, because the duties already report a store that refuses.
    """
    try:
        yield
    except Refusal:
        pass
    except Exception:
        log.exception("Looking after a lease failed unexpectedly.")


async def _stop_runs_when_lease_lapses(
    store: Store, owner: str, seconds: int, runners: Mapping[str, Runner]
) -> NoReturn:
    while True:
        await renew_until_lost(store, owner, seconds)
        if runners:
            log.warning("The database has been out of reach for %d s, so the runs under way are stopped.", seconds)
        for runner in runners.values():
            runner.stop(_LEASE_LOST)


async def _stop_runs_closed_elsewhere(store: Store, runners: Mapping[str, Runner]) -> NoReturn:
    """Stop each run that is still going here, though the store says that another machine has closed it."""
    while True:
        await anyio.sleep(limits.POLL_SECONDS)
        under_way = dict(runners)
        if under_way:
            with _surviving_errors():
                open_ids = {run.id for run in await store.read(runs.open_runs)}
                for run_id in under_way.keys() - open_ids:
                    under_way[run_id].stop(_LEASE_LOST)
