"""Who is changing the store, and when."""

from msgspec import Struct

from shared.base import ids
from shared.base.clock import Instant


class RuleContext(Struct, kw_only=True):
    now: Instant
    actor: str
    trace_id: str
    # Rules do no I/O, so these are looked up for them.
    worker_running: bool = True
    machine: str = ""
    # The labels, and the other machines, that have a live worker.
    served: frozenset[str] = frozenset()

    @staticmethod
    def by_worker(now: Instant, run_id: str | None = None) -> "RuleContext":
        """A run's id is the trace of all that is done about it."""
        return RuleContext(now=now, actor="worker", trace_id=run_id or ids.ordered_id())

    def has_worker(self, runs_on: str) -> bool:
        return self.worker_running if runs_on == self.machine else runs_on in self.served
