"""Semantic similarity between a query and the skills. Slow work is done in a background thread."""

import io
import logging
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING
from zipfile import BadZipFile

from gateway.library import words
from gateway.library.model import LibraryEntry
from shared.base import files

if TYPE_CHECKING:
    from gateway.library.encoder import Encoder, Vectors

log = logging.getLogger(__name__)

# Up to this many new skills are encoded within the search that finds them, at a few milliseconds each.
_MAX_ENCODED_INLINE = 16
_RETRY_SECONDS = 300
# Unrelated sentences score about 0.1.
_MIN_COSINE = 0.15
_CANDIDATES = 200


class SemanticSearch:
    """Keeps a vector for each entry, and compares queries with them. Only one search may use it at a time."""

    def __init__(self, model: str, cache: Path) -> None:
        self._model = model
        self._cache = cache
        self._encoder: Encoder | None = None
        self._vectors: dict[str, Vectors] = {}
        # The entries that were encoded last, and a matrix with one row for each of them.
        self._encoded: tuple[dict[int, LibraryEntry], Vectors] | None = None
        self._thread: threading.Thread | None = None
        self._retry_at = 0.0

    def similarities(self, entries: dict[int, LibraryEntry], query: str) -> dict[int, float] | None:
        """Return the cosines of the nearest entries by number, or None until the model has encoded every entry."""
        is_encoding = self._thread is not None and self._thread.is_alive()
        if not entries or is_encoding or time.monotonic() < self._retry_at:
            return None
        if self._encoded is None or self._encoded[0] is not entries:
            if self._encoded is None or self._count_unencoded(entries) > _MAX_ENCODED_INLINE:
                self._thread = threading.Thread(target=self._try_to_encode, args=(entries,), daemon=True)
                self._thread.start()
                return None
            self._try_to_encode(entries)
        encoded_entries, matrix = self._encoded
        if self._encoder is None or encoded_entries is not entries:
            return None
        cosines = self._encoder.cosines(query, matrix)
        numbers = list(entries)
        nearest = (-cosines).argsort()[:_CANDIDATES]
        return {numbers[row]: float(cosines[row]) for row in nearest if cosines[row] >= _MIN_COSINE}

    def _count_unencoded(self, entries: dict[int, LibraryEntry]) -> int:
        keys = {self._key(entry) for entry in entries.values()}
        return len(keys - self._vectors.keys())

    def _key(self, entry: LibraryEntry) -> str:
        return f"{self._model} {entry.id} {entry.revision}"

    def _try_to_encode(self, entries: dict[int, LibraryEntry]) -> None:
        try:
            self._encode(entries)
        except Exception as error:
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            log.warning("Skills are searched by their words alone; `doctor` says more. %s", error)

    def _encode(self, entries: dict[int, LibraryEntry]) -> None:
        import numpy

        from gateway.library import encoder

        self._encoder = self._encoder or encoder.load(self._model)
        known = self._vectors
        if self._encoded is None:
            with suppress(OSError, ValueError, EOFError, KeyError, BadZipFile), numpy.load(self._cache) as saved:
                known = dict(zip(saved["keys"].tolist(), saved["vectors"], strict=True))
        vectors = {}
        for entry in entries.values():
            key = self._key(entry)
            vectors[key] = known[key] if key in known else self._encoder.encode(_sentence(entry))
        self._vectors = vectors
        matrix = numpy.stack(list(self._vectors.values()))
        if self._vectors.keys() != known.keys():
            content = io.BytesIO()
            numpy.savez(content, keys=list(self._vectors), vectors=matrix)
            with suppress(OSError):
                files.replace(self._cache, content.getvalue())
        self._encoded = entries, matrix


def _sentence(entry: LibraryEntry) -> str:
    """Return the text that is encoded for an entry."""
    name = " ".join(words.split_name(entry.id.rpartition(":")[2]))
    return f"{name}: {entry.description}"
