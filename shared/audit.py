"""The record of every decision and its outcome. It holds ids and digests, never instructions or message text."""

from shared import ids
from shared.act import Act
from shared.clock import Instant
from shared.store import Filter, Record, Table, Tx
from shared.tasks.model import Task
from shared.workspaces import Workspaces

OK = "ok"
REFUSED = "refused"


class Entry(Record, frozen=True):
    id: str
    at: Instant
    trace_id: str
    workspace: str
    actor: str
    operation: str
    # What let the call through, or "refused".
    decision: str
    # "ok", or the code that it ended with.
    outcome: str
    call_digest: str | None = None
    operation_id: str | None = None
    approval_id: str | None = None
    task_id: str | None = None
    task_digest: str | None = None


ENTRIES = Table("audit", Entry)


def record_about(tx: Tx, task: Task, operation: str, decision: str, outcome: str, act: Act) -> None:
    """Record something that happened to a task with no call behind it."""
    entry = Entry(
        ids.ordered_id(),
        act.now,
        act.trace_id,
        task.workspace,
        act.actor,
        operation,
        decision,
        outcome,
        task_id=task.id,
        task_digest=task.digest,
    )
    ENTRIES.insert(tx, entry)


def recent(
    tx: Tx, *, workspaces: Workspaces, trace_id: str | None, before: str | None, limit: int, without: str | None = None
) -> list[Entry]:
    """`without` is a decision. The calls that it let through are left out, unless they failed."""
    where = Filter().add_any("workspace", workspaces).add("id < ?", before).add_prefix("trace_id", trace_id)
    where.add("(decision <> ? OR outcome <> ?)", without, OK)
    return ENTRIES.all(tx, f"{where} ORDER BY id DESC LIMIT ?", *where.parameters, limit)
