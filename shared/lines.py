"""Splitting a stream of bytes into lines, in bounded memory."""

from collections.abc import Iterator
from typing import NamedTuple

_HEAD_BYTES = 256


class TooLong(NamedTuple):
    head: bytes


class Lines:
    """Blank lines are dropped. One past the limit is reported once, and skipped without being kept."""

    def __init__(self, limit_bytes: int) -> None:
        self._limit_bytes = limit_bytes
        self._partial = bytearray()
        self._skipping = False

    def feed(self, data: bytes) -> Iterator[bytes | TooLong]:
        *endings, rest = data.split(b"\n")
        for ending in endings:
            yield from self._extend(ending)
            if self._partial and not self._partial.isspace():
                yield bytes(self._partial)
            self._partial.clear()
            self._skipping = False
        if rest:
            yield from self._extend(rest)

    def _extend(self, piece: bytes) -> Iterator[TooLong]:
        if not self._skipping:
            self._partial += piece
            if len(self._partial) > self._limit_bytes:
                yield TooLong(bytes(self._partial[:_HEAD_BYTES]))
                self._partial.clear()
                self._skipping = True
