"""What the worker says about itself. Whether it is alive is a matter for its lock."""

import msgspec

from shared.clock import Instant
from shared.config import AgentName
from shared.store import Record, Table, Tx


class Worker(Record, frozen=True):
    id: str
    pid: int
    version: str
    started_at: Instant
    agents_json: str

    @property
    def agents(self) -> list[AgentName]:
        """The agent CLIs on the worker's PATH, which may differ from a gateway's."""
        return msgspec.json.decode(self.agents_json, type=list[AgentName])


_WORKERS = Table("workers", Worker)


def publish(tx: Tx, worker: Worker, now: Instant) -> None:
    tx.execute("DELETE FROM workers")
    _WORKERS.insert(tx, worker)


def latest(tx: Tx) -> Worker | None:
    return _WORKERS.first(tx, "")
