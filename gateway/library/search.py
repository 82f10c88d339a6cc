"""Searching one workspace's skills, or its documents."""

import heapq
import logging
import math
import sqlite3
import threading
import time
from collections import defaultdict
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from msgspec import Struct

from gateway.library import index
from gateway.library.index import SearchIndex
from gateway.library.model import Kind, LibraryEntry, Method
from gateway.library.semantic import SemanticSearch
from gateway.library.sources import SourceListing
from shared.base import ids
from shared.installation.config import SkillsConfig
from shared.installation.home import Home
from shared.store.file_copies import is_damaged

log = logging.getLogger(__name__)

# The folders are looked at only when a search finds the last look older than this, so an idle gateway does nothing.
_FRESH_SECONDS = 1
_UNUSED_SECONDS = 30 * 24 * 3600
# Enough to decide between near equals, and no more.
_PREFERENCE = 1.1
# What the best match of words adds to a cosine. It is enough to settle close calls.
_WORDS_WEIGHT = 0.15
_LOWEST_PLACE = 4


class Ranking(Struct, frozen=True):
    entries: list[LibraryEntry]
    method: Method


class LibrarySearch:
    def __init__(self, home: Home, workspace: str, kind: Kind) -> None:
        self._workspace = workspace
        self._kind = kind
        name = f"{kind}s-{ids.digest((workspace, str(Path.home()), index.FORMAT))[:16]}"
        self._file = home.root / "index" / f"{name}.sqlite"
        self._lock = threading.Lock()
        self._index: SearchIndex | None = None
        self._meaning: SemanticSearch | None = None
        self._settings: SkillsConfig | None = None
        self._stale_at = 0.0
        self._entries: dict[int, LibraryEntry] = {}
        self._by_name: dict[str, list[int]] = {}

    def search(self, query: str, preferred_namespace: str | None, settings: SkillsConfig) -> Ranking:
        """The matches, best first. With no query, everything, by id."""
        with self._lock:
            try:
                self._index = self._index or self._open()
                scores = self._scores(self._index, query, settings)
            except (sqlite3.Error, OSError) as error:
                log.warning("%s cannot be used, so this process keeps its index in memory: %s", self._file, error)
                if is_damaged(error):
                    self._file.unlink(missing_ok=True)
                self._index, self._settings = SearchIndex(None), None
                scores = self._scores(self._index, query, settings)
            similarities = self._meaning.similarities(self._entries, query) if self._meaning else None
            if not query.strip():
                return Ranking(sorted(self._entries.values(), key=lambda entry: entry.id), "words")
            if similarities is None:
                return Ranking(self._in_order(scores, query, preferred_namespace), "words")
            return Ranking(
                self._in_order(_fused(scores, similarities), query, preferred_namespace), "words_and_meaning"
            )

    def _open(self) -> SearchIndex:
        self._file.parent.mkdir(mode=0o700, exist_ok=True)
        self._file.touch(mode=0o600)
        for other in self._file.parent.iterdir():
            with suppress(OSError):
                if other.with_suffix(".sqlite").stat().st_mtime < time.time() - _UNUSED_SECONDS:
                    other.with_suffix(".npz").unlink(missing_ok=True)
                    other.unlink()
        return SearchIndex(self._file)

    def _scores(self, opened: SearchIndex, query: str, settings: SkillsConfig) -> dict[int, float]:
        if settings != self._settings:
            self._stale_at = 0
            wants_meaning = settings.semantic and self._kind == "skill"
            self._meaning = (
                SemanticSearch(settings.semantic_model, self._file.with_suffix(".npz")) if wants_meaning else None
            )
        # By the wall clock, which goes on while a laptop sleeps. It may also be set back.
        if not 0 < self._stale_at - (now := time.time()) <= _FRESH_SECONDS:
            opened.update(SourceListing(self._kind, self._workspace, settings).sources)
            self._settings, self._stale_at = settings, now + _FRESH_SECONDS
        with opened.snapshot() as entries:
            if entries is not self._entries:
                self._entries, self._by_name = entries, defaultdict(list)
                for number, entry in entries.items():
                    for name in {entry.id, entry.id.rpartition(":")[2]}:
                        self._by_name[name.casefold()].append(number)
            return opened.scores(query)

    def _in_order(self, scores: dict[int, float], query: str, preferred_namespace: str | None) -> list[LibraryEntry]:
        """The id that the query is, then the names that it is, then the rest by score."""
        query = query.strip()
        named = self._by_name.get(query.casefold(), ())

        def place(number: int) -> tuple[bool, bool, float, str]:
            entry = self._entries[number]
            weight = _PREFERENCE if entry.namespace == preferred_namespace else 1
            return entry.id != query, number not in named, -weight * scores.get(number, 1e-9), entry.id

        return [self._entries[number] for number in sorted({*scores, *named}, key=place)]


def _fused(by_words: dict[int, float], cosines: dict[int, float]) -> dict[int, float]:
    if not by_words:
        return cosines
    best = max(by_words, key=by_words.__getitem__)
    fused = cosines | {
        number: cosines.get(number, 0) + _WORDS_WEIGHT * score / by_words[best] for number, score in by_words.items()
    }
    # The model knows nothing of a rare name, another language or a skill's body, so it may not bury what words found.
    fused[best] = max(fused[best], math.nextafter(heapq.nlargest(_LOWEST_PLACE, fused.values())[-1], math.inf))
    return fused


@lru_cache(maxsize=16)
def search_for(home: Home, workspace: str, kind: Kind) -> LibrarySearch:
    return LibrarySearch(home, workspace, kind)
