"""Splitting a stream of bytes into lines, in bounded memory."""

from collections.abc import Iterator
from typing import NamedTuple

_END_BYTES = 256


class TooLong(NamedTuple):
    """The two ends of a line."""

    head: bytes
    tail: bytes


class Lines:
    """Blank lines are dropped. Of one past the limit, only the ends are kept."""

    def __init__(self, limit_bytes: int) -> None:
        self._limit_bytes = limit_bytes
        self._partial = bytearray()
        # Set once the line is too long. `_partial` is then its tail.
        self._head: bytes | None = None

    def feed(self, data: bytes) -> Iterator[bytes | TooLong]:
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
