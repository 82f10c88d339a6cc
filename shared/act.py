"""Who is changing the store, and when."""

from msgspec import Struct

from shared.clock import Instant


class Act(Struct, kw_only=True):
    now: Instant
    actor: str
    trace_id: str
    # Rules do no I/O, so this is looked up for them.
    worker_running: bool = True
