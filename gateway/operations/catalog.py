"""The operations that search and read what Solar offers: its operations, skills and documents."""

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
    shorten,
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
# The warm-up waits this long, so that a client has had its handshake and its tool list first.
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
    query_words = _words_in(args.query)

    def matching_words(operation: AnyOperation) -> int:
        return len(query_words & _words_in(f"{operation.name} {operation.summary}"))

    ranked = sorted(registry.offered_to(call.caller.role), key=_rank_by_use)
    if query_words:
        ranked = sorted(filter(matching_words, ranked), key=matching_words, reverse=True)
    start = paging.decode_cursor(args.cursor, int) if args.cursor else 0
    items, next_cursor = paging.page(
        ranked[start:], args.limit, _operation_item, lambda operation: ranked.index(operation) + 1
    )
    return OperationPage(items, next_cursor)


def _rank_by_use(operation: AnyOperation) -> int:
    """Put the operations on tasks first, since they are what most callers come for."""
    if operation.name.startswith("task."):
        return 0
    return 1 if operation.name in ("inbox", "workspace.trust", "operation.new") else 2


def _words_in(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text.casefold()))


def _operation_item(operation: AnyOperation) -> OperationItem:
    return OperationItem(operation.name, operation.authority.level, operation.summary)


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
    # Whether the caller's limit was more than a page may hold.
    limit_capped: bool
    # Whether more matches follow this page.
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
    kind: Kind, args: SearchSkills | SearchDocs, preferred_namespace: str | None, max_per_page: int, call: Call
) -> SearchResults:
    from gateway.library.search import search_for

    start = paging.decode_cursor(args.cursor, int) if args.cursor else 0
    library = search_for(call.home, call.caller.workspace, kind)
    limit = min(args.limit, max_per_page)
    ranking = await anyio.to_thread.run_sync(
        library.search, args.query, preferred_namespace, call.config.skills, abandon_on_cancel=True
    )
    # Each entry is paired with the position at which a page after it would start.
    numbered = list(enumerate(ranking.entries[start : start + limit + 1], start + 1))
    results, next_cursor = paging.page(
        numbered, limit, show=lambda pair: _with_short_description(pair[1]), position=lambda pair: pair[0]
    )
    return SearchResults(
        results=results,
        ranked_by=ranking.method,
        limit_capped=args.limit > max_per_page,
        truncated=next_cursor is not None,
        next_cursor=next_cursor,
    )


def _with_short_description(entry: LibraryEntry) -> LibraryEntry:
    return msgspec.structs.replace(entry, description=shorten(entry.description, _DESCRIPTION_CHARS))


async def warm_up(home: Home, workspace: str) -> None:
    """Load the sentence encoder early.

    A search never waits for the encoder, and a session's first search is often its only one.
    """
    await anyio.sleep(_WARM_UP_SECONDS)
    with suppress(Refusal):
        settings = ConfigFile(home.config).current().skills
        if settings.semantic:
            from gateway.library.search import search_for

            library = search_for(home, workspace, "skill")
            await anyio.to_thread.run_sync(library.search, "", None, settings, abandon_on_cancel=True)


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
    has_text_options = bool(args.revision or args.reference or args.section or args.full)
    operation = registry.find(args.id.removeprefix(OPERATION_PREFIX), call.caller.role)
    if not args.id.startswith(OPERATION_PREFIX):
        try:
            return await _read_text(args, call)
        except Refusal:
            # An operation may be named without its prefix, as long as no skill has the same id.
            if operation is None or has_text_options:
                raise
    if operation is None:
        raise Refusal(Code.UNKNOWN_OPERATION)
    if has_text_options:
        raise invalid("id", "an operation's contract takes no revision, reference, section or full.")
    return contract_of(operation)


async def _read_text(args: ReadDocument, call: Call) -> DocumentText | Outline:
    from gateway.library import reading

    if args.full and args.section is not None:
        raise invalid("full", "not with section.")
    return await anyio.to_thread.run_sync(
        reading.read, args, call.caller.workspace, call.config.skills, abandon_on_cancel=True
    )


def contract_of(operation: AnyOperation) -> OperationContract:
    codes = list(operation.refusals)
    if operation.authority is Authority.PERSON:
        codes += [code for code in Code if code.name.startswith("APPROVAL_")]
    return OperationContract(
        id=f"operation:{operation.name}",
        name=operation.name,
        summary=operation.summary,
        description=operation.description,
        authority=operation.authority.level,
        approval=operation.authority.rule,
        changes_state=operation.authority is not Authority.READ,
        input_schema=operation.input_schema,
        result_fields=_result_fields(operation),
        errors={str(code): code.message for code in codes},
    )


def _result_fields(operation: AnyOperation) -> list[str]:
    """Return the names of the result's fields. For a union of Structs, each name that any of them has comes once."""
    names = []
    for result_type in get_args(operation.result) or (operation.result,):
        type_info = msgspec.inspect.type_info(result_type)
        if isinstance(type_info, msgspec.inspect.StructType):
            names += [field.name for field in type_info.fields]
    return list(dict.fromkeys(names))
