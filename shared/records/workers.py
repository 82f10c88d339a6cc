"""What each worker publishes about its machine.

A row does not show that its worker is alive. The worker's file lock shows that on its own machine, and its lease shows
it to other machines.
"""

import msgspec
from msgspec import Struct

from shared.base.clock import SECOND, Instant
from shared.installation.config import Config
from shared.installation.machine import Machine
from shared.store import Record, Table, Tx, leases

# Each heartbeat is a commit, so heartbeats are rare. They reveal a worker that hangs; the lock reveals a dead one.
HEARTBEAT = 15 * SECOND


class RunSite(Struct, frozen=True):
    """Everything that a task's risk depends on, other than the task itself."""

    machine: Machine
    config: Config


class Worker(Record, frozen=True):
    id: str
    # The name of the worker's machine.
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
        """The machine name and the labels whose tasks this worker takes."""
        return self.name, *self.machine.labels


_WORKERS = Table("workers", Worker)


def publish(tx: Tx, worker: Worker) -> None:
    """Record a worker, replacing any earlier worker of the same machine."""
    tx.execute("DELETE FROM workers WHERE name = ?", worker.name)
    _WORKERS.insert(tx, worker)


def record_heartbeat(tx: Tx, worker_id: str, now: Instant) -> None:
    tx.execute("UPDATE workers SET seen_at = ? WHERE id = ?", now, worker_id)


def latest(tx: Tx) -> Worker | None:
    """Return the worker that last started on this machine."""
    return latest_on_machine(tx, tx.machine)


def latest_on_machine(tx: Tx, machine: str) -> Worker | None:
    """Return the worker that last started on the named machine."""
    return _WORKERS.first(tx, "WHERE name = ?", machine)


def live(tx: Tx, now: Instant) -> list[Worker]:
    """Return the workers that hold a lease. On an embedded store, no worker does."""
    return _WORKERS.all(tx, f"WHERE {leases.is_live('workers.id')} ORDER BY name", now)
