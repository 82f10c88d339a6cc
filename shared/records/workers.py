"""What each worker says about its machine. Whether it is alive is a matter for its lock, or elsewhere its lease."""

import sys
from functools import cache
from pathlib import Path
from typing import Literal, TypeAlias

import msgspec
from msgspec import Struct

from shared.base.clock import SECOND, Instant
from shared.installation.config import Config
from shared.installation.home import Home
from shared.store import Record, Table, Tx, leases

SandboxName: TypeAlias = Literal["bubblewrap", "seatbelt"]
PLATFORM_SANDBOX: SandboxName = "seatbelt" if sys.platform == "darwin" else "bubblewrap"


# Each heartbeat is a commit, so they are rare. Death is noticed at once, by the lock; this notices a worker that hangs.
HEARTBEAT = 15 * SECOND

_GEMINI_POLICIES = (
    "/Library/Application Support/GeminiCli/policies" if sys.platform == "darwin" else "/etc/gemini-cli/policies"
)


class Machine(Struct, frozen=True):
    user_home: str
    solar_home: str
    sandbox: SandboxName = PLATFORM_SANDBOX
    # Why the sandbox failed its probe, and what to do about it.
    sandbox_problem: str | None = None
    # The agent CLIs on the worker's PATH, which may differ from a gateway's. A newer worker may know more.
    agents: tuple[str, ...] = ()
    # An administrator's, which outrank Solar's.
    has_gemini_policies: bool = False
    labels: tuple[str, ...] = ()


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


@cache
def assumed_machine(home: Home) -> Machine:
    """For a forecast before any worker has spoken: this user, and a sandbox that works."""
    return Machine(str(Path.home().resolve()), str(home.root), has_gemini_policies=has_gemini_policies())


def has_gemini_policies() -> bool:
    return any(Path(_GEMINI_POLICIES).glob("*.toml"))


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
