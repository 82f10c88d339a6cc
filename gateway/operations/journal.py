"""The operations that hand out operation ids and look them up."""

from datetime import datetime
from typing import Annotated, Literal, Self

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
    expires_at = to_datetime(ids.minted_at(minted[0]) + limits.OPERATION_ID_LIFE)
    return OperationIds(operation_id=minted[0], operation_ids=minted, expires_at=expires_at)


class ListJournal(Arguments, frozen=True, kw_only=True):
    operation: Slug | None = None
    limit: PageLimit = 20
    cursor: Cursor | None = None


EntryState = Literal["committed", "awaiting_approval", "started", "failed"]


def _state_of(entry: journal.JournalEntry) -> EntryState:
    if entry.data_json:
        return "committed"
    # An entry gets an owner when its effect outside the store begins.
    if not entry.owner:
        return "awaiting_approval"
    return "failed" if entry.refusal_code else "started"


class JournalItem(Struct):
    operation_id: str
    operation: str
    state: EntryState
    recorded_at: datetime
    approval_id: str | None
    data: Raw

    @classmethod
    def of(cls, entry: journal.JournalEntry) -> Self:
        return cls(
            operation_id=entry.operation_id,
            operation=entry.operation,
            state=_state_of(entry),
            recorded_at=to_datetime(entry.recorded_at),
            approval_id=entry.approval_id,
            data=Raw(entry.data_json or "null"),
        )


class JournalPage(Struct):
    operations: list[JournalItem]
    next_cursor: str | None


@declare.read("operation.list")
def list_journal(tx: Tx, args: ListJournal, call: Call) -> JournalPage:
    """List this repository's and project's changes of 24 hours, newest id first, for a caller that lost even the id."""
    before = paging.decode_cursor(args.cursor, str) if args.cursor else None
    project = projects.find(tx, call.project)
    entries = journal.recent(
        tx,
        scopes=(*call.caller.own_visibility.workspaces(tx), project.id if project else ""),
        operation=args.operation,
        before=before,
        limit=args.limit + 1,
        now=call.now,
    )
    items, next_cursor = paging.page(entries, args.limit, JournalItem.of, lambda entry: entry.operation_id)
    return JournalPage(items, next_cursor)
