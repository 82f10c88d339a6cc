"""Reading a run's log, a page at a time."""

import codecs
from pathlib import Path

import msgspec

from shared.base import limits


def read_page(path: Path, offset: int) -> tuple[str, int, bool]:
    """Return a page of the log from `offset`, the offset after the page, and whether that is the end for now."""
    try:
        with path.open("rb") as file:
            file.seek(offset)
            data = file.read(limits.PAGE_BYTES)
    except OSError:
        return "", offset, True
    # JSON escapes make text longer, so the page is shrunk until its encoded form fits.
    size = len(data)
    while True:
        page, used = codecs.utf_8_decode(data[:size], "replace", False)
        excess = len(msgspec.json.encode(page)) - limits.PAGE_BYTES
        if excess <= 0:
            at_end = size == len(data) and len(data) < limits.PAGE_BYTES
            return page, offset + used, at_end
        size = size * limits.PAGE_BYTES // (limits.PAGE_BYTES + excess) - 1
