"""Likeness in meaning between a query and the skills. Whatever takes long is done in the background."""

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

# So few new skills are encoded within the search that finds them, at a few milliseconds each.
_AT_ONCE = 16
_RETRY_SECONDS = 300
# Unrelated sentences score about 0.1.
_LEAST_COSINE = 0.15
_CANDIDATES = 200


class SemanticSearch:
    """One search may use it at a time."""

    def __init__(self, model: str, cache: Path) -> None:
        self._model = model
        self._cache = cache
        self._encoder: Encoder | None = None
        self._vectors: dict[str, Vectors] = {}
        # The entries that were last caught up with, and a row for each.
        self._ready: tuple[dict[int, LibraryEntry], Vectors] | None = None
        self._thread: threading.Thread | None = None
        self._retry_at = 0.0

    def similarities(self, entries: dict[int, LibraryEntry], query: str) -> dict[int, float] | None:
        """The cosines of the nearest entries, by number. None until the model has loaded and has read them all."""
        if not entries or (self._thread and self._thread.is_alive()) or time.monotonic() < self._retry_at:
            return None
        if self._ready is None or self._ready[0] is not entries:
            if self._ready is None or len({*map(self._key, entries.values())} - self._vectors.keys()) > _AT_ONCE:
                self._thread = threading.Thread(target=self._catch_up, args=(entries,), daemon=True)
                self._thread.start()
                return None
            self._catch_up(entries)
        if self._encoder is None or self._ready[0] is not entries:
            return None
        cosines, numbers = self._encoder.cosines(query, self._ready[1]), list(entries)
        nearest = (-cosines).argsort()[:_CANDIDATES]
        return {numbers[row]: float(cosines[row]) for row in nearest if cosines[row] >= _LEAST_COSINE}

    def _key(self, entry: LibraryEntry) -> str:
        return f"{self._model} {entry.id} {entry.revision}"

    def _catch_up(self, entries: dict[int, LibraryEntry]) -> None:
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
        if self._ready is None:
            with suppress(OSError, ValueError, EOFError, KeyError, BadZipFile), numpy.load(self._cache) as saved:
                known = dict(zip(saved["keys"].tolist(), saved["vectors"], strict=True))
        self._vectors = {
            key: known[key] if key in known else self._encoder.encode(_sentence(entry))
            for key, entry in zip(map(self._key, entries.values()), entries.values(), strict=True)
        }
        matrix = numpy.stack(list(self._vectors.values()))
        if self._vectors.keys() != known.keys():
            numpy.savez(content := io.BytesIO(), keys=list(self._vectors), vectors=matrix)
            with suppress(OSError):
                files.replace(self._cache, content.getvalue())
        self._ready = entries, matrix


def _sentence(entry: LibraryEntry) -> str:
    return f"{' '.join(words.of_name(entry.id.rpartition(':')[2]))}: {entry.description}"
