"""The operations that say what there is: the registry itself, skills and documents."""

import re
from contextlib import suppress
from typing import Annotated, Any, get_args

import anyio
import msgspec
from msgspec import Struct

from gateway.calls import paging
from gateway.calls.arguments import Arguments, invalid
from gateway.calls.call import Call
from gateway.library.model import (
    OPERATION_PREFIX,
    DocumentText,
    Kind,
    LibraryEntry,
    Method,
    Outline,
    ReadDocument,
    shortened,
)
from gateway.operations import declare, registry
from gateway.operations.fields import Cursor, PageLimit, Query, line
from gateway.operations.kinds import AnyOperation, Authority
from shared.base.errors import Code, Refusal
from shared.installation.config import ConfigFile
from shared.installation.home import Home
from shared.store import Store

_DESCRIPTION_CHARS = 120
_MAX_SKILLS_PER_PAGE = 10
_MAX_DOCS_PER_PAGE = 20
# By then a client has had its handshake and its tool list.
_WARM_UP_SECONDS = 1


class SearchOperations(Arguments, frozen=True, kw_only=True):
    query: Query = ""
    limit: PageLimit = 50
    cursor: Cursor | None = None


class OperationItem(Struct):
    name: str
    authority: str
    summary: str


class OperationPage(Struct):
    operations: list[OperationItem]
    next_cursor: str | None


@declare.async_read("operation.search")
async def search_operations(store: Store, args: SearchOperations, call: Call) -> OperationPage:
    """List the operations, or those whose name or summary has words of the query."""
    wanted = _words_in(args.query)
    scored = [
        (len(wanted & _words_in(f"{found.name} {found.summary}")), found)
        for found in registry.offered_to(call.caller.role)
    ]
    ranked = [found for score, found in sorted(scored, key=lambda pair: -pair[0]) if score or not wanted]
    start = paging.position_of(args.cursor, int) if args.cursor else 0
    return OperationPage(
        *paging.page(ranked[start:], args.limit, _operation_item, lambda found: ranked.index(found) + 1)
    )


def _words_in(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text.casefold()))


def _operation_item(found: AnyOperation) -> OperationItem:
    return OperationItem(found.name, found.authority.level, found.summary)


class SearchDocs(Arguments, frozen=True, kw_only=True):
    query: Query = ""
    limit: PageLimit = 10
    cursor: Cursor | None = None


class SearchSkills(Arguments, frozen=True, kw_only=True):
    query: Query
    preferred_namespace: Annotated[str, line(80, "Wins among near equals. It filters nothing.")] | None = None
    limit: PageLimit = 5
    cursor: Cursor | None = None


class SearchResults(Struct):
    results: list[LibraryEntry]
    ranked_by: Method
    # Whether more was asked for than a page holds, and whether more matched.
    limit_capped: bool
    truncated: bool
    next_cursor: str | None


@declare.async_read("capability.search")
async def search_skills(store: Store, args: SearchSkills, call: Call) -> SearchResults:
    """Find skills by what you want done, or by id. solar_docs reads one."""
    return await _search_library("skill", args, args.preferred_namespace, _MAX_SKILLS_PER_PAGE, call)


@declare.async_read("docs.search")
async def search_docs(store: Store, args: SearchDocs, call: Call) -> SearchResults:
    """Find pages of Solar's manual and of the workspace's core/docs."""
    return await _search_library("doc", args, None, _MAX_DOCS_PER_PAGE, call)


async def _search_library(
    kind: Kind, args: SearchSkills | SearchDocs, preferred: str | None, most: int, call: Call
) -> SearchResults:
    from gateway.library.search import search_for

    start = paging.position_of(args.cursor, int) if args.cursor else 0
    shelf, limit = search_for(call.home, call.caller.workspace, kind), min(args.limit, most)
    found = await anyio.to_thread.run_sync(
        shelf.search, args.query, preferred, call.config.skills, abandon_on_cancel=True
    )
    numbered = list(enumerate(found.entries[start : start + limit + 1], start + 1))
    results, next_cursor = paging.page(
        numbered, limit, lambda pair: _with_short_description(pair[1]), lambda pair: pair[0]
    )
    return SearchResults(results, found.method, args.limit > most, next_cursor is not None, next_cursor)


def _with_short_description(entry: LibraryEntry) -> LibraryEntry:
    return msgspec.structs.replace(entry, description=shortened(entry.description, _DESCRIPTION_CHARS))


async def warm_up(home: Home, workspace: str) -> None:
    """A search never waits for the sentence encoder, and a session's first is often its last. So load it early."""
    await anyio.sleep(_WARM_UP_SECONDS)
    with suppress(Refusal):
        if (settings := ConfigFile(home.config).current().skills).semantic:
            from gateway.library.search import search_for

            shelf = search_for(home, workspace, "skill")
            await anyio.to_thread.run_sync(shelf.search, "", None, settings, abandon_on_cancel=True)


class OperationContract(Struct):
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


@declare.async_read("docs.read", refusals=(Code.UNKNOWN_OPERATION, Code.DOCS_REFUSED))
async def read_document(store: Store, args: ReadDocument, call: Call) -> OperationContract | DocumentText | Outline:
    """Read a skill, one of its references, a document, or an operation's contract. It runs nothing.

    A long text comes as an outline: then ask for one `section` by its title, or for the `full` text. With `revision`,
    a file that has changed since the search is refused.
    """
    is_plain = not (args.revision or args.reference or args.section or args.full)
    found = registry.find(args.id.removeprefix(OPERATION_PREFIX), call.caller.role)
    if not args.id.startswith(OPERATION_PREFIX):
        try:
            return await _read_text(args, call)
        except Refusal:
            # An operation's bare name will do, unless a skill has it.
            if found is None or not is_plain:
                raise
    if found is None:
        raise Refusal(Code.UNKNOWN_OPERATION)
    if not is_plain:
        raise invalid("id", "an operation's contract takes no revision, reference, section or full.")
    return contract_of(found)


async def _read_text(args: ReadDocument, call: Call) -> DocumentText | Outline:
    from gateway.library import reading

    if args.full and args.section is not None:
        raise invalid("full", "not with section.")
    return await anyio.to_thread.run_sync(
        reading.read, args, call.caller.workspace, call.config.skills, abandon_on_cancel=True
    )


def contract_of(found: AnyOperation) -> OperationContract:
    shapes = map(msgspec.inspect.type_info, get_args(found.result) or (found.result,))
    fields = [field.name for shape in shapes if isinstance(shape, msgspec.inspect.StructType) for field in shape.fields]
    consent = (
        [code for code in Code if code.name.startswith("APPROVAL_")] if found.authority is Authority.PERSON else []
    )
    return OperationContract(
        id=f"operation:{found.name}",
        name=found.name,
        summary=found.summary,
        description=found.description,
        authority=found.authority.level,
        approval=found.authority.rule,
        changes_state=found.authority is not Authority.READ,
        input_schema=found.input_schema,
        result_fields=list(dict.fromkeys(fields)),
        errors={str(code): code.message for code in (*found.refusals, *consent)},
    )
