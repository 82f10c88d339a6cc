"""The operations that describe the registry itself."""

import re
from typing import Annotated, Any

import msgspec
from msgspec import Struct

from gateway import paging
from gateway.arguments import Arguments, schema_of
from gateway.call import Call
from gateway.operations import registry
from gateway.operations.fields import Cursor, PageLimit, Query, line
from gateway.operations.registry import Authority, Operation, operation
from shared.errors import Code, Refusal
from shared.store import Store


class Search(Arguments, frozen=True, kw_only=True):
    query: Query = ""
    limit: PageLimit = 50
    cursor: Cursor | None = None


class OperationItem(Struct):
    name: str
    authority: str
    summary: str


class Operations(Struct):
    operations: list[OperationItem]
    next_cursor: str | None


@operation("operation.search", Authority.READ)
async def search(store: Store, args: Search, call: Call) -> Operations:
    """List the operations, or those whose name or summary has words of the query."""
    wanted = _words(args.query)
    scored = [
        (len(wanted & _words(f"{found.name} {found.summary}")), found) for found in registry.offered_to(call.caller)
    ]
    ranked = [found for score, found in sorted(scored, key=lambda pair: -pair[0]) if score or not wanted]
    start = paging.position_of(args.cursor, int) if args.cursor else 0
    return Operations(*paging.page(ranked[start:], args.limit, _item, lambda found: ranked.index(found) + 1))


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text.casefold()))


def _item(found: Operation) -> OperationItem:
    return OperationItem(found.name, found.authority.level, found.summary)


class Read(Arguments, frozen=True, kw_only=True):
    id: Annotated[str, line(200, "operation:NAME, such as operation:task.create")]
    cursor: Cursor | None = None


class Contract(Struct):
    id: str
    name: str
    summary: str
    description: str
    authority: str
    approval: str
    changes_state: bool
    input_schema: dict[str, Any]
    result_fields: list[str]
    errors: dict[str, str]
    next_cursor: str | None = None


@operation("docs.read", Authority.READ, refusals=(Code.UNKNOWN_OPERATION,))
async def read(store: Store, args: Read, call: Call) -> Contract:
    """Read an operation's contract: its arguments, authority, result and refusals."""
    found = registry.find(args.id.removeprefix("operation:"), call.caller)
    if found is None:
        raise Refusal(Code.UNKNOWN_OPERATION)
    return contract_of(found)


def contract_of(found: Operation) -> Contract:
    result = msgspec.inspect.type_info(found.result)
    shapes = result.types if isinstance(result, msgspec.inspect.UnionType) else (result,)
    fields = [field.name for shape in shapes if isinstance(shape, msgspec.inspect.StructType) for field in shape.fields]
    consent = [code for code in Code if code.name.startswith("APPROVAL_")] if found.question else []
    return Contract(
        id=f"operation:{found.name}",
        name=found.name,
        summary=found.summary,
        description=found.description,
        authority=found.authority.level,
        approval=found.authority.rule,
        changes_state=found.authority is not Authority.READ,
        input_schema=schema_of(found.arguments),
        result_fields=list(dict.fromkeys(fields)),
        errors={str(code): code.message for code in (*found.refusals, *consent)},
    )
