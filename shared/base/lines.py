"""Splitting a stream of bytes into lines, in bounded memory."""

from collections.abc import Iterator
from typing import NamedTuple

_END_BYTES = 256


class TooLong(NamedTuple):
    """The first and last bytes of a line that exceeded the limit."""

    head: bytes
    tail: bytes


class Lines:
    """Splits bytes into lines and drops the blank ones. A line over the limit is returned as `TooLong`."""

    def __init__(self, limit_bytes: int) -> None:
        self._limit_bytes = limit_bytes
        self._partial = bytearray()
        # The start of the current line, once that line is too long. `_partial` then holds only its tail.
        self._head: bytes | None = None

    def feed(self, data: bytes) -> Iterator[bytes | TooLong]:
        """Take the next bytes of the stream, and yield the lines that they complete."""
        *endings, rest = data.split(b"\n")
        for ending in endings:
            self._extend(ending)
            if self._head is not None:
                yield TooLong(self._head, bytes(self._partial))
            elif self._partial and not self._partial.isspace():
                yield bytes(self._partial)
            self._partial.clear()
            self._head = None
        self._extend(rest)

    def _extend(self, piece: bytes) -> None:
        self._partial += piece
        if self._head is None and len(self._partial) > self._limit_bytes:
            self._head = bytes(self._partial[:_END_BYTES])
        if self._head is not None:
            del self._partial[:-_END_BYTES]
