"""An FTS5 index of a listing's files, which gateways share. Everything in it can be rebuilt from those files."""

import sqlite3
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gateway.library import document, words
from gateway.library.model import LibraryEntry
from gateway.library.sources import LibrarySource

# This number goes into the index file's name. Raise it when the schema, or the way that a file is indexed, changes.
FORMAT = 1

# BM25 discounts a match by the length of its whole row, so a long body is kept apart from its own description.
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS files (
    number INTEGER PRIMARY KEY, stamp TEXT,
    id TEXT NOT NULL UNIQUE, type TEXT NOT NULL, namespace TEXT NOT NULL, description TEXT, revision TEXT
);
CREATE VIRTUAL TABLE IF NOT EXISTS summaries USING fts5(name, description, tokenize = '{words.TOKENIZER}');
CREATE VIRTUAL TABLE IF NOT EXISTS texts USING fts5(text, tokenize = '{words.TOKENIZER}')
"""
# Texts are long, and fill larger pages with less splitting.
_PAGE_BYTES = 16_384
_NAME_WEIGHT = 2.0
_TEXT_WEIGHT = 0.25
# A word that is in more texts than this says little about any of them, and scoring them all is most of a search's time.
_COMMON_WORD_TEXTS = 100
_CANDIDATES = 200
# This is long enough for another gateway to index some thousands of skills.
_LOCK_SECONDS = 5
# Two edits within one tick of the file system's clock look like one, so a file this young is read again.
_SETTLING_NANOSECONDS = 2_000_000_000


class SearchIndex:
    def __init__(self, path: Path | None) -> None:
        """Open the index at `path`, or in memory if that is None. Only one thread may use it at a time."""
        self._connection = sqlite3.connect(
            path or ":memory:", timeout=_LOCK_SECONDS, isolation_level=None, check_same_thread=False
        )
        self._version: tuple[int, int] | None = None
        self._entries: dict[int, LibraryEntry] = {}
        # The connection is not closed at exit, when an abandoned search may still be using it.
        weakref.finalize(self, self._connection.close).atexit = False

    def update(self, sources: dict[str, LibrarySource]) -> None:
        """Read what is new or has changed, and forget what is gone."""
        if self._version is None:
            self._connection.executescript(f"PRAGMA page_size = {_PAGE_BYTES}; BEGIN IMMEDIATE; {_SCHEMA}; COMMIT")
        settled_before = time.time_ns() - _SETTLING_NANOSECONDS
        stamps = {source.id: _stamp(source) for source in sources.values()}
        if stamps == dict(self._connection.execute("SELECT id, stamp FROM files")):
            return
        with self._transaction("IMMEDIATE"):
            rows = self._connection.execute("SELECT id, number, stamp, revision FROM files")
            known = {source_id: (number, stamp, revision) for source_id, number, stamp, revision in rows}
            for removed_id in known.keys() - sources.keys():
                number, _, _ = known[removed_id]
                self._remove(number)
            for source in sources.values():
                number, stamp, revision = known.get(source.id, (None, None, None))
                if stamp != stamps[source.id]:
                    is_settled = source.status.st_ctime_ns < settled_before
                    self._index_file(source, stamps[source.id] if is_settled else None, number, revision)

    @contextmanager
    def snapshot(self) -> Iterator[dict[int, LibraryEntry]]:
        """Yield the entries by number, as `scores` sees them in this block. The dict is reused until they change."""
        with self._transaction("DEFERRED"):
            # `data_version` tracks the writes of other connections, and `total_changes` tracks this one's.
            (data_version,) = self._connection.execute("PRAGMA data_version").fetchone()
            version = (data_version, self._connection.total_changes)
            if version != self._version:
                rows = self._connection.execute(
                    "SELECT number, id, type, namespace, description, revision FROM files WHERE revision IS NOT NULL"
                )
                self._entries = {row[0]: LibraryEntry(*row[1:]) for row in rows}
                self._version = version
            yield self._entries

    def scores(self, query: str) -> dict[int, float]:
        """Return the scores of the best matches, by entry number. Higher is better.

        Common words are searched for in the texts only if nothing else matches, and prefixes are the last resort.
        """
        terms = words.terms(query)
        rare_terms = [term for term in terms if self._is_rare(term)]
        scores = self._scores(terms, rare_terms)
        if not scores:
            prefixes = [f"{term}*" if len(term) > len('"abc"') else term for term in terms]
            scores = self._scores(terms, terms) or self._scores(prefixes, prefixes)
        return scores

    def _scores(self, summary_terms: list[str], text_terms: list[str]) -> dict[int, float]:
        scores = self._best_matches("summaries", f"{_NAME_WEIGHT}, 1", summary_terms)
        for number, score in self._best_matches("texts", "1", text_terms).items():
            scores[number] = scores.get(number, 0) + _TEXT_WEIGHT * score
        return scores

    def _best_matches(self, table: str, weights: str, terms: list[str]) -> dict[int, float]:
        if not terms:
            return {}
        sql = f"SELECT rowid, -bm25({table}, {weights}) FROM {table} WHERE {table} MATCH ? ORDER BY 2 DESC LIMIT ?"
        return dict(self._connection.execute(sql, (" OR ".join(terms), _CANDIDATES)))

    def _is_rare(self, term: str) -> bool:
        sql = "SELECT 1 FROM texts WHERE texts MATCH ? LIMIT 1 OFFSET ?"
        return not self._connection.execute(sql, (term, _COMMON_WORD_TEXTS)).fetchall()

    def _index_file(
        self, source: LibrarySource, stamp: str | None, number: int | None, known_revision: str | None
    ) -> None:
        """Read a file and index it. With no `stamp`, the next update reads the file again."""
        try:
            loaded = document.load(source.path)
        except document.Unreadable:
            loaded = None
        if loaded and loaded.revision == known_revision:
            self._connection.execute(
                "UPDATE files SET stamp = ?, namespace = ? WHERE number = ?", (stamp, source.namespace, number)
            )
            return
        if number is not None:
            self._remove(number)
        # A hidden or unreadable file gets a row with no revision, so that it is not read again at every update.
        description = ""
        revision = None
        if loaded and not loaded.is_hidden:
            description = loaded.description
            revision = loaded.revision
        row = (stamp, source.id, source.kind, source.namespace, description, revision)
        number = self._connection.execute("INSERT INTO files VALUES (NULL, ?, ?, ?, ?, ?, ?)", row).lastrowid
        if loaded and revision:
            name = words.indexable(" ".join(words.words_and_parts(source.name)))
            summary = (number, name, words.indexable(description))
            self._connection.execute("INSERT INTO summaries (rowid, name, description) VALUES (?, ?, ?)", summary)
            # The text includes the summary, so a word is never rarer in `texts` and never counts for more there.
            text = words.indexable("\n".join([source.id, name, *loaded.fields.values(), loaded.body]))
            self._connection.execute("INSERT INTO texts (rowid, text) VALUES (?, ?)", (number, text))

    def _remove(self, number: int) -> None:
        for table in ("files", "summaries", "texts"):
            self._connection.execute(f"DELETE FROM {table} WHERE rowid = ?", (number,))

    @contextmanager
    def _transaction(self, mode: str) -> Iterator[None]:
        with self._connection:
            self._connection.execute(f"BEGIN {mode}")
            yield


def _stamp(source: LibrarySource) -> str:
    """Return a value that changes when the file does, without reading the file."""
    status = source.status
    return f"{source.namespace} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
