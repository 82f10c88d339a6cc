"""The record of every decision and its outcome. It holds ids and digests, never instructions or message text."""

from shared.base.clock import Instant
from shared.records.workspaces import Workspaces
from shared.store import Filter, Record, Table, Tx

OK = "ok"
REFUSED = "refused"


class AuditEntry(Record, frozen=True):
    id: str
    at: Instant
    trace_id: str
    workspace: str
    actor: str
    operation: str
    # The authority that let the call through, or "refused".
    decision: str
    # The error code that the call ended with, or else a word for its result, which is most often "ok".
    outcome: str
    call_digest: str | None = None
    operation_id: str | None = None
    approval_id: str | None = None
    task_id: str | None = None
    task_digest: str | None = None


ENTRIES = Table("audit", AuditEntry)


def recent(
    tx: Tx,
    *,
    workspaces: Workspaces,
    trace_id: str | None,
    task_id: str | None,
    before: str | None,
    limit: int,
    without: str | None = None,
) -> list[AuditEntry]:
    """Return entries, newest first. Calls whose decision equals `without` are left out, unless they failed."""
    where = Filter().add_any("workspace", workspaces).add("id < ?", before).add_prefix("trace_id", trace_id)
    where.add("task_id = ?", task_id).add("(decision <> ? OR outcome <> ?)", without, OK)
    return ENTRIES.all(tx, f"{where} ORDER BY id DESC LIMIT ?", *where.parameters, limit)
