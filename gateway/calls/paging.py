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
# For a caller that can take more. All the pages of one call then fill a result, but for the fields around the items.
LARGE_PAGE_BYTES = (RESULT_BYTES - 8 * KIB) // PAGES_PER_CALL


def page(
    rows: Sequence[Row],
    limit: int,
    show: Callable[[Row], Item],
    position: Callable[[Row], object],
    most_bytes: int = PAGE_BYTES,
) -> tuple[list[Item], str | None]:
    """Show up to `limit` rows, or fewer if they fill a page. Fetch one more than that, to learn if others follow."""
    items: list[Item] = []
    room = most_bytes
    for row in rows[:limit]:
        item = show(row)
        room -= len(msgspec.json.encode(item)) + 1
        if room < 0 and items:
            break
        items.append(item)
    return items, cursor_at(position(rows[len(items) - 1])) if len(items) < len(rows) else None


def text_page(numbered_chunks: Sequence[tuple[int, str]], source: object) -> tuple[str, str | None]:
    """A page of text. Its cursor holds `source`, which names the text, and the number of the next chunk."""
    chunks, cursor = page(
        numbered_chunks, CHUNKS_PER_PAGE, lambda chunk: chunk[1], lambda chunk: (source, chunk[0] + 1)
    )
    return "".join(chunks), cursor


def cursor_at(position: object) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(position)).decode()


def position_of(cursor: str, kind: type[Position]) -> Position:
    try:
        position = msgspec.json.decode(base64.urlsafe_b64decode(cursor), type=kind)
        parts = position if isinstance(position, tuple) else (position,)
        if all(0 <= part < 2**62 if isinstance(part, int) else "\0" not in str(part) for part in parts):
            return position
    except ValueError:
        pass
    raise invalid("cursor", "expected the next_cursor of the previous page of this same listing.")
