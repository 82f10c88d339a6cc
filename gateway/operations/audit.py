"""The operation that lists the audit's entries."""

from datetime import datetime
from typing import Annotated, Self

import msgspec
from msgspec import Meta, Struct

from gateway.calls import paging
from gateway.calls.arguments import Arguments
from gateway.calls.call import Call
from gateway.operations import declare
from gateway.operations.fields import Cursor, Id, PageLimit
from gateway.operations.kinds import Authority
from shared.base.clock import to_datetime
from shared.records import audit
from shared.store import Tx
from shared.tasks import rows


class ListAudit(Arguments, frozen=True, kw_only=True):
    trace_id: Id | None = None
    task_id: Id | None = None
    without_reads: Annotated[bool, Meta(description="Leave out the reads that succeeded.")] = False
    limit: PageLimit = 20
    cursor: Cursor | None = None


class AuditItem(Struct):
    at: datetime
    trace_id: str
    workspace: str
    actor: str
    operation: str
    allowed: bool
    decision: str
    outcome: str
    call_digest: str | None
    operation_id: str | None
    approval_id: str | None
    task_id: str | None
    task_digest: str | None

    @classmethod
    def of(cls, entry: audit.AuditEntry) -> Self:
        derived = {"at": to_datetime(entry.at), "allowed": entry.decision != audit.REFUSED}
        return msgspec.convert(msgspec.structs.asdict(entry) | derived, cls)


class AuditPage(Struct):
    decisions: list[AuditItem]
    next_cursor: str | None


@declare.read("audit.list", reads_audit=True, refusals=rows.FIND_REFUSALS)
def list_decisions(tx: Tx, args: ListAudit, call: Call) -> AuditPage:
    """List what was allowed and refused, and how it turned out, newest first."""
    before = paging.decode_cursor(args.cursor, str) if args.cursor else None
    trace_id = args.trace_id and args.trace_id.lower()
    task_id = args.task_id and rows.find(tx, args.task_id, call.visibility).id
    excluded_decision = Authority.READ.audit_decision if args.without_reads else None
    entries = audit.recent(
        tx,
        workspaces=call.visible_workspaces(tx),
        trace_id=trace_id,
        task_id=task_id,
        before=before,
        limit=args.limit + 1,
        without=excluded_decision,
    )
    items, next_cursor = paging.page(entries, args.limit, AuditItem.of, lambda entry: entry.id)
    return AuditPage(items, next_cursor)
