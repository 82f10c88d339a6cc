"""Splitting a stream of bytes into lines, in bounded memory."""

from collections.abc import Iterator


class Lines:
    """Blank lines are dropped. One past the limit is reported once, as None, and skipped without being kept."""

    def __init__(self, limit_bytes: int) -> None:
        self._limit_bytes = limit_bytes
        self._partial = bytearray()
        self._skipping = False

    def feed(self, data: bytes) -> Iterator[bytes | None]:
        *endings, rest = data.split(b"\n")
        for ending in endings:
            yield from self._extend(ending)
            if self._partial and not self._partial.isspace():
                yield bytes(self._partial)
            self._partial.clear()
            self._skipping = False
        if rest:
            yield from self._extend(rest)

    def _extend(self, piece: bytes) -> Iterator[None]:
        if not self._skipping:
            self._partial += piece
            if len(self._partial) > self._limit_bytes:
                self._partial.clear()
                self._skipping = True
                yield None
