"""What happens to queued tasks by the wall clock alone: the parked go back in line, and waits run out."""

from shared import audit
from shared.act import Act
from shared.clock import Instant
from shared.config import Config
from shared.store import Filter, Tx
from shared.tasks import lifecycle, newer, placement, rows
from shared.tasks.model import Parking
from shared.workers import Site

_DUE_PER_PASS = 100
_AT_ONCE: Instant = 1


def next_due(tx: Tx, config: Config) -> Instant | None:
    if newer.understood_here(tx, config):
        return _AT_ONCE
    here = _timed_here(tx, config)
    due = (
        tx.value(f"SELECT {end} FROM tasks {here} AND {end} IS NOT NULL ORDER BY {end} LIMIT 1", *here.parameters)
        for end in ("waiting_expires_at", "parked_until")
    )
    return min(filter(None, due), default=None)


def fire(tx: Tx, site: Site, now: Instant) -> None:
    newer.take_up(tx, site.config)
    due = _timed_here(tx, site.config).add("waiting_expires_at <= ?", now)
    for task in rows.TASKS.all(tx, f"{due} LIMIT ?", *due.parameters, _DUE_PER_PASS):
        act = Act.by_worker(now)
        if task.unknown_settings:
            newer.set_aside(tx, task)
        elif task.risk == "low":
            lifecycle.reassess(tx, task, site, act)  # It only lacked the day's allowance, and a new day has begun.
        else:
            lifecycle.end_wait(tx, task, site, act)
            audit.record_about(tx, task, "run.start", audit.REFUSED, "approval_wait_expired", act)
    rows.unpark(tx, "parked_until <= ?", now)


def _timed_here(tx: Tx, config: Config) -> Filter:
    """A task that waits for a newer worker is left to that worker's timers."""
    return placement.only_here(tx, config).add("COALESCE(parked_for, '') <> ?", Parking.NEWER_WORKER)
