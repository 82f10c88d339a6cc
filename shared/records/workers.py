"""What each worker says about its machine. Whether it is alive is a matter for its lock, or elsewhere its lease."""

import msgspec
from msgspec import Struct

from shared.base.clock import SECOND, Instant
from shared.installation.config import Config
from shared.installation.machine import Machine
from shared.store import Record, Table, Tx, leases

# Each heartbeat is a commit, so they are rare. Death is noticed at once, by the lock; this notices a worker that hangs.
HEARTBEAT = 15 * SECOND


class RunSite(Struct, frozen=True):
    """All that a task's risk depends on, beside the task."""

    machine: Machine
    config: Config


class Worker(Record, frozen=True):
    id: str
    # Its machine's.
    name: str
    pid: int
    version: str
    started_at: Instant
    seen_at: Instant
    machine_json: str

    @property
    def machine(self) -> Machine:
        return msgspec.json.decode(self.machine_json, type=Machine)

    @property
    def serves(self) -> tuple[str, ...]:
        return self.name, *self.machine.labels


_WORKERS = Table("workers", Worker)


def publish(tx: Tx, worker: Worker) -> None:
    tx.execute("DELETE FROM workers WHERE name = ?", worker.name)
    _WORKERS.insert(tx, worker)


def beat(tx: Tx, worker_id: str, now: Instant) -> None:
    tx.execute("UPDATE workers SET seen_at = ? WHERE id = ?", now, worker_id)


def latest(tx: Tx) -> Worker | None:
    """On this machine."""
    return on(tx, tx.machine)


def on(tx: Tx, machine: str) -> Worker | None:
    return _WORKERS.first(tx, "WHERE name = ?", machine)


def live(tx: Tx, now: Instant) -> list[Worker]:
    """Those that hold a lease, which none does on an embedded store."""
    return _WORKERS.all(tx, f"WHERE {leases.is_live('workers.id')} ORDER BY name", now)
