"""The operations that hand out operation ids and look them up."""

from datetime import datetime
from typing import Annotated, Literal, Self

import msgspec
from msgspec import Raw, Struct

from gateway.calls import paging
from gateway.calls.arguments import Arguments
from gateway.calls.call import Call
from gateway.operations import declare
from gateway.operations.fields import Cursor, PageLimit, Slug, between
from shared.base import ids, limits
from shared.base.clock import to_datetime
from shared.records import journal
from shared.spend import projects
from shared.store import Store, Tx


class NewOperationIds(Arguments, frozen=True, kw_only=True):
    count: Annotated[int, between(1, 100, "How many.")] = 1


class OperationIds(Struct):
    operation_id: str
    operation_ids: list[str]
    expires_at: datetime


@declare.async_read("operation.new")
async def new_operation_ids(store: Store, args: NewOperationIds, call: Call) -> OperationIds:
    """Get fresh operation ids. Send one with a change, and repeating that call can have no second effect."""
    minted = [ids.ordered_id() for _ in range(args.count)]
    return OperationIds(minted[0], minted, to_datetime(ids.minted_at(minted[0]) + limits.OPERATION_ID_LIFE))


class ListJournal(Arguments, frozen=True, kw_only=True):
    operation: Slug | None = None
    limit: PageLimit = 20
    cursor: Cursor | None = None


EntryState = Literal["committed", "awaiting_approval", "started", "failed"]


class JournalItem(Struct):
    operation_id: str
    operation: str
    state: EntryState
    recorded_at: datetime
    approval_id: str | None
    data: Raw

    @classmethod
    def of(cls, entry: journal.JournalEntry) -> Self:
        state: EntryState = "awaiting_approval"
        if entry.data_json or entry.owner:
            state = "committed" if entry.data_json else "failed" if entry.refusal_code else "started"
        data = msgspec.Raw(entry.data_json or "null")
        return cls(entry.operation_id, entry.operation, state, to_datetime(entry.recorded_at), entry.approval_id, data)


class JournalPage(Struct):
    operations: list[JournalItem]
    next_cursor: str | None


@declare.read("operation.list")
def list_journal(tx: Tx, args: ListJournal, call: Call) -> JournalPage:
    """List this repository's and project's changes of 24 hours, newest id first, for a caller that lost even the id."""
    before = paging.position_of(args.cursor, str) if args.cursor else None
    project = projects.find(tx, call.project)
    entries = journal.recent(
        tx,
        scopes=(*call.caller.own_visibility.workspaces(tx), project.id if project else ""),
        operation=args.operation,
        before=before,
        limit=args.limit + 1,
        now=call.now,
    )
    return JournalPage(*paging.page(entries, args.limit, JournalItem.of, lambda entry: entry.operation_id))
