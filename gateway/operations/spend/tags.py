"""The tags that calls have carried."""

import re
from datetime import datetime

from msgspec import Struct

from gateway.calls import paging
from gateway.calls.call import Call
from gateway.operations.fields import Cursor
from gateway.operations.spend.queries import Limit, Page, Pager, ProjectArguments
from gateway.operations.spend.tools import read_tool
from shared.base.clock import Instant, to_datetime
from shared.spend.usage import TagKey, TagValue
from shared.store import Filter, Tx

_KEYS_PER_PAGE = 100


class ListTagKeys(ProjectArguments, frozen=True, kw_only=True):
    cursor: Cursor | None = None


class TagKeyItem(Struct):
    key: str
    values_count: int
    first_seen_at: datetime
    last_seen_at: datetime
    # The other keys that differ from this one only in case or punctuation.
    similar: list[str]


class TagUsage(Struct):
    keys_used: int
    # Tags have no caps, because a call that went past one would lose its record.
    keys_cap: int | None = None
    values_cap_per_key: int | None = None


class TagKeyPage(Page, kw_only=True):
    keys: list[TagKeyItem]
    usage: TagUsage
    scope: str = "project"


@read_tool("list_tags", "mcp.tags")
def list_tag_keys(tx: Tx, args: ListTagKeys, call: Call) -> TagKeyPage:
    """List a project's tag keys, with how many values each has."""
    rows = tx.rows(
        """SELECT tag_key, COUNT(*), MIN(first_seen_at), MAX(last_seen_at) FROM spend_tags WHERE project_id = ?
           GROUP BY tag_key""",
        args.project(tx, call).id,
    )
    similar_keys: dict[str, list[str]] = {}
    for key, *_ in sorted(rows):
        similar_keys.setdefault(_similarity_key(key), []).append(key)

    def show(row: tuple[str, int, Instant, Instant]) -> TagKeyItem:
        key, values_count, first_seen_at, last_seen_at = row
        similar = [other for other in similar_keys[_similarity_key(key)] if other != key]
        return TagKeyItem(
            key=key,
            values_count=values_count,
            first_seen_at=to_datetime(first_seen_at),
            last_seen_at=to_datetime(last_seen_at),
            similar=similar,
        )

    after = paging.decode_cursor(args.cursor, str) if args.cursor else ""
    return Pager(call, args.cursor, _KEYS_PER_PAGE).read(
        fetch=lambda _, limit: sorted(row for row in rows if row[0] > after)[:limit],
        show=show,
        position=lambda row: row[0],
        result=lambda keys, **page: TagKeyPage(keys=keys, usage=TagUsage(len(rows)), **page),
    )


def _similarity_key(key: str) -> str:
    """Return the key without case or punctuation, so that similar keys come out the same."""
    return re.sub(r"[\W_]", "", key.casefold()) or key


class ListTagValues(ProjectArguments, frozen=True, kw_only=True):
    key: TagKey
    prefix: TagValue | None = None
    limit: Limit = 25
    cursor: Cursor | None = None


class TagValueItem(Struct):
    value: str
    first_seen_at: datetime
    last_seen_at: datetime


class TagValuePage(Page, kw_only=True):
    key: str
    values: list[TagValueItem]


@read_tool("list_tag_values", "mcp.tags.values")
def list_tag_values(tx: Tx, args: ListTagValues, call: Call) -> TagValuePage:
    """List the values of one tag key, in order."""
    where = Filter().add("project_id = ? AND tag_key = ?", args.project(tx, call).id, args.key)
    where.add("tag_value >= ? AND SUBSTR(tag_value, 1, ?) = ?", args.prefix, len(args.prefix or ""), args.prefix)
    where.add("tag_value > ?", paging.decode_cursor(args.cursor, str) if args.cursor else None)
    sql = f"SELECT tag_value, first_seen_at, last_seen_at FROM spend_tags {where} ORDER BY tag_value LIMIT ?"
    return Pager(call, args.cursor, args.limit).read(
        fetch=lambda _, limit: tx.rows(sql, *where.parameters, limit),
        show=lambda row: TagValueItem(row[0], first_seen_at=to_datetime(row[1]), last_seen_at=to_datetime(row[2])),
        position=lambda row: row[0],
        result=lambda values, **page: TagValuePage(key=args.key, values=values, **page),
    )
