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

# A search scans the folders again only if the last scan is older than this, so an idle gateway does nothing.
_FRESH_SECONDS = 1
# An index file that has not been touched for this long is deleted.
_UNUSED_SECONDS = 30 * 24 * 3600
# This is just enough to decide between entries that score nearly the same.
_PREFERRED_NAMESPACE_WEIGHT = 1.1
# The best word match adds this much to its cosine, which is enough to settle close calls.
_WORDS_WEIGHT = 0.15
_WORST_RANK_OF_BEST_WORD_MATCH = 4


class Ranking(Struct, frozen=True):
    entries: list[LibraryEntry]
    method: Method


class LibrarySearch:
    def __init__(self, home: Home, workspace: str, kind: Kind) -> None:
        self._workspace = workspace
        self._kind = kind
        name = f"{kind}s-{ids.digest((workspace, str(Path.home()), index.FORMAT))[:16]}"
        self._file = home.index / f"{name}.sqlite"
        self._lock = threading.Lock()
        self._index: SearchIndex | None = None
        self._semantic: SemanticSearch | None = None
        self._settings: SkillsConfig | None = None
        self._stale_at = 0.0
        self._entries: dict[int, LibraryEntry] = {}
        self._by_name: dict[str, list[int]] = {}

    def search(self, query: str, preferred_namespace: str | None, settings: SkillsConfig) -> Ranking:
        """Return the matches, best first. An empty query returns every entry, in order of id."""
        with self._lock:
            try:
                self._index = self._index or self._open()
                scores = self._scores(self._index, query, settings)
            except (sqlite3.Error, OSError) as error:
                log.warning("%s cannot be used, so this process keeps its index in memory: %s", self._file, error)
                if is_damaged(error):
                    self._file.unlink(missing_ok=True)
                self._index = SearchIndex(None)
                self._settings = None
                scores = self._scores(self._index, query, settings)
            similarities = self._semantic.similarities(self._entries, query) if self._semantic else None
            if not query.strip():
                return Ranking(sorted(self._entries.values(), key=lambda entry: entry.id), "words")
            if similarities is None:
                return Ranking(self._rank(scores, query, preferred_namespace), "words")
            fused = _fuse_scores(scores, similarities)
            return Ranking(self._rank(fused, query, preferred_namespace), "words_and_meaning")

    def _open(self) -> SearchIndex:
        """Open this search's index file, and delete the index files that have gone unused."""
        self._file.parent.mkdir(mode=0o700, exist_ok=True)
        self._file.touch(mode=0o600)
        for other in self._file.parent.iterdir():
            with suppress(OSError):
                if other.with_suffix(".sqlite").stat().st_mtime < time.time() - _UNUSED_SECONDS:
                    other.with_suffix(".npz").unlink(missing_ok=True)
                    other.unlink()
        return SearchIndex(self._file)

    def _scores(self, search_index: SearchIndex, query: str, settings: SkillsConfig) -> dict[int, float]:
        """Bring the index and the cached entries up to date, and return the query's word scores."""
        if settings != self._settings:
            self._stale_at = 0
            if settings.semantic and self._kind == "skill":
                self._semantic = SemanticSearch(settings.semantic_model, self._file.with_suffix(".npz"))
            else:
                self._semantic = None
        # The wall clock keeps running while a laptop sleeps. It may also be set back, hence the upper bound.
        now = time.time()
        is_fresh = 0 < self._stale_at - now <= _FRESH_SECONDS
        if not is_fresh:
            search_index.update(SourceListing(self._kind, self._workspace, settings).sources)
            self._settings = settings
            self._stale_at = now + _FRESH_SECONDS
        with search_index.snapshot() as entries:
            if entries is not self._entries:
                self._entries = entries
                self._by_name = defaultdict(list)
                for number, entry in entries.items():
                    for name in {entry.id, entry.id.rpartition(":")[2]}:
                        self._by_name[name.casefold()].append(number)
            return search_index.scores(query)

    def _rank(self, scores: dict[int, float], query: str, preferred_namespace: str | None) -> list[LibraryEntry]:
        """Put the entry whose id equals the query first, then the entries of that name, then the rest by score."""
        query = query.strip()
        named = self._by_name.get(query.casefold(), ())

        def sort_key(number: int) -> tuple[bool, bool, float, str]:
            entry = self._entries[number]
            weight = _PREFERRED_NAMESPACE_WEIGHT if entry.namespace == preferred_namespace else 1
            return entry.id != query, number not in named, -weight * scores.get(number, 1e-9), entry.id

        return [self._entries[number] for number in sorted({*scores, *named}, key=sort_key)]


def _fuse_scores(word_scores: dict[int, float], cosines: dict[int, float]) -> dict[int, float]:
    """Add a share of each entry's word score to its cosine."""
    if not word_scores:
        return cosines
    best = max(word_scores, key=word_scores.__getitem__)
    fused = dict(cosines)
    for number, score in word_scores.items():
        fused[number] = cosines.get(number, 0) + _WORDS_WEIGHT * score / word_scores[best]
    # The model knows nothing of a rare name, another language or a skill's body, so the best word match stays high.
    score_to_beat = heapq.nlargest(_WORST_RANK_OF_BEST_WORD_MATCH, fused.values())[-1]
    fused[best] = max(fused[best], math.nextafter(score_to_beat, math.inf))
    return fused


@lru_cache(maxsize=16)
def search_for(home: Home, workspace: str, kind: Kind) -> LibrarySearch:
    return LibrarySearch(home, workspace, kind)
