"""Pages that fit a client, and the cursors that join them."""

import base64
from collections.abc import Callable, Sequence
from typing import TypeVar

import msgspec

from gateway.calls.arguments import invalid
from shared.base.limits import CHUNK_CHARS, KIB, PAGE_BYTES, PAGES_PER_CALL, RESULT_BYTES

Row = TypeVar("Row")
Item = TypeVar("Item")
Position = TypeVar("Position")

# The most chunks of text that one page can hold.
CHUNKS_PER_PAGE = PAGE_BYTES // CHUNK_CHARS
# The page size for a caller that takes large pages. One call's pages then fill a result, less 8 KiB for other fields.
LARGE_PAGE_BYTES = (RESULT_BYTES - 8 * KIB) // PAGES_PER_CALL


def page(
    rows: Sequence[Row],
    limit: int,
    show: Callable[[Row], Item],
    position: Callable[[Row], object],
    max_bytes: int = PAGE_BYTES,
) -> tuple[list[Item], str | None]:
    """Return up to `limit` items, or fewer if they fill a page, and the cursor of the next page if there is one.

    Callers fetch one row more than `limit`, which is how this function learns that another page follows.
    """
    items: list[Item] = []
    room = max_bytes
    for row in rows[:limit]:
        item = show(row)
        room -= len(msgspec.json.encode(item)) + 1
        if room < 0 and items:
            break
        items.append(item)
    if len(items) == len(rows):
        return items, None
    last_shown = rows[len(items) - 1]
    return items, encode_cursor(position(last_shown))


def text_page(
    numbered_chunks: Sequence[tuple[int, str]], source: object, max_bytes: int = PAGE_BYTES
) -> tuple[str, str | None]:
    """Return a page of text and a cursor, which holds `source` (the text's name) and the number of the next chunk."""
    chunks, cursor = page(
        numbered_chunks,
        CHUNKS_PER_PAGE,
        show=lambda chunk: chunk[1],
        position=lambda chunk: (source, chunk[0] + 1),
        max_bytes=max_bytes,
    )
    return "".join(chunks), cursor


def encode_cursor(position: object) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(position)).decode()


def decode_cursor(cursor: str, kind: type[Position]) -> Position:
    """Decode a cursor that a caller sent, or refuse it."""
    try:
        position = msgspec.json.decode(base64.urlsafe_b64decode(cursor), type=kind)
        parts = position if isinstance(position, tuple) else (position,)
        if all(_is_storable(part) for part in parts):
            return position
    except ValueError:
        pass
    raise invalid("cursor", "expected the next_cursor of the previous page of this same listing.")


def _is_storable(part: object) -> bool:
    """Return whether a part of a cursor can be passed to a query on either database."""
    if isinstance(part, int):
        return 0 <= part < 2**62
    return "\0" not in str(part)
