"""The context of a change to the store: who makes it, and when."""

from msgspec import Struct

from shared.base import ids
from shared.base.clock import Instant


class RuleContext(Struct, kw_only=True):
    now: Instant
    actor: str
    trace_id: str
    # Rules do no I/O, so the caller looks up the remaining facts for them.
    worker_running: bool = True
    machine: str = ""
    # The labels and the other machines that a live worker serves.
    served: frozenset[str] = frozenset()

    @staticmethod
    def by_worker(now: Instant, run_id: str | None = None) -> "RuleContext":
        """Return the context of a change by the worker. Every change about a run has the run's id as its trace id."""
        return RuleContext(now=now, actor="worker", trace_id=run_id or ids.ordered_id())

    def has_worker(self, runs_on: str) -> bool:
        """Return whether a live worker serves this machine name or label."""
        return self.worker_running if runs_on == self.machine else runs_on in self.served
