"""One FTS5 file, kept in step with a listing. It holds nothing that cannot be read again, and gateways share it."""

import sqlite3
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gateway.library import document, words
from gateway.library.model import LibraryEntry
from gateway.library.sources import LibrarySource

# Part of the file's name. Raise it when the schema, or what is made of a file, changes.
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
_COMMON = 100
_CANDIDATES = 200
# Long enough for another gateway to index some thousands of skills.
_LOCK_SECONDS = 5
# Two edits within one tick of the file system's clock look like one, so a file this young is read again.
_SETTLING_NANOSECONDS = 2_000_000_000


class SearchIndex:
    def __init__(self, path: Path | None) -> None:
        """With no path, it is in memory. One thread may use it at a time."""
        self._connection = sqlite3.connect(
            path or ":memory:", timeout=_LOCK_SECONDS, isolation_level=None, check_same_thread=False
        )
        self._version: tuple[int, int] | None = None
        self._entries: dict[int, LibraryEntry] = {}
        # Not at exit, when an abandoned search may still be using it.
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
            known = {
                row[0]: row[1:] for row in self._connection.execute("SELECT id, number, stamp, revision FROM files")
            }
            for gone in known.keys() - sources.keys():
                self._remove(known[gone][0])
            for source in sources.values():
                number, stamp, revision = known.get(source.id, (None, None, None))
                if stamp != stamps[source.id]:
                    is_settled = source.status.st_ctime_ns < settled_before
                    self._put(source, stamps[source.id] if is_settled else None, number, revision)

    @contextmanager
    def snapshot(self) -> Iterator[dict[int, LibraryEntry]]:
        """The entries by number, as `scores` sees them in this block. It is the same object until they change."""
        with self._transaction("DEFERRED"):
            version = self._connection.execute("PRAGMA data_version").fetchone()[0], self._connection.total_changes
            if version != self._version:
                rows = self._connection.execute(
                    "SELECT number, id, type, namespace, description, revision FROM files WHERE revision IS NOT NULL"
                )
                self._entries, self._version = {row[0]: LibraryEntry(*row[1:]) for row in rows}, version
            yield self._entries

    def scores(self, query: str) -> dict[int, float]:
        """The best matches by number. Higher is better."""
        terms = words.terms(query)
        scores = self._scores(terms, list(filter(self._is_rare, terms)))
        if not scores:
            beginnings = [f"{term}*" if len(term) > len('"abc"') else term for term in terms]
            scores = self._scores(terms, terms) or self._scores(beginnings, beginnings)
        return scores

    def _scores(self, in_summaries: list[str], in_texts: list[str]) -> dict[int, float]:
        scores = self._best("summaries", f"{_NAME_WEIGHT}, 1", in_summaries)
        for number, score in self._best("texts", "1", in_texts).items():
            scores[number] = scores.get(number, 0) + _TEXT_WEIGHT * score
        return scores

    def _best(self, table: str, weights: str, terms: list[str]) -> dict[int, float]:
        best = f"SELECT rowid, -bm25({table}, {weights}) FROM {table} WHERE {table} MATCH ? ORDER BY 2 DESC LIMIT ?"
        return dict(self._connection.execute(best, (" OR ".join(terms), _CANDIDATES))) if terms else {}

    def _is_rare(self, term: str) -> bool:
        beyond = "SELECT 1 FROM texts WHERE texts MATCH ? LIMIT 1 OFFSET ?"
        return not self._connection.execute(beyond, (term, _COMMON)).fetchall()

    def _put(self, source: LibrarySource, stamp: str | None, number: int | None, known_revision: str | None) -> None:
        try:
            found = document.load(source.path)
        except document.Unreadable:
            found = None
        if found and found.revision == known_revision:
            self._connection.execute(
                "UPDATE files SET stamp = ?, namespace = ? WHERE number = ?", (stamp, source.namespace, number)
            )
            return
        if number is not None:
            self._remove(number)
        # What is hidden or unreadable has a row too, so that it is not read at every look.
        description, revision = (found.description, found.revision) if found and not found.is_hidden else ("", None)
        row = (stamp, source.id, source.kind, source.namespace, description, revision)
        number = self._connection.execute("INSERT INTO files VALUES (NULL, ?, ?, ?, ?, ?, ?)", row).lastrowid
        if found and revision:
            name = words.indexable(" ".join(words.with_parts(source.name)))
            summary = (number, name, words.indexable(description))
            self._connection.execute("INSERT INTO summaries (rowid, name, description) VALUES (?, ?, ?)", summary)
            # With the summary in it, a word is never rarer here than there, and so never counts for more.
            text = words.indexable("\n".join([source.id, name, *found.fields.values(), found.body]))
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
    status = source.status
    return f"{source.namespace} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
