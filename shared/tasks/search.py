"""Searching for tasks.

A term of a query matches a task if a word of its title, or its id, begins with that term. The tasks that match the most
terms come first. Among those, a whole word ranks above the beginning of a word, and that above an id. The newest task
comes first among equals.

Scoring every task would take longer as the store grows, so there are two shortcuts. Neither changes the result.

- If the terms are rare, `search_index` names the few tasks that can match, and only those are scored.
- If they are common, the newest tasks with the best possible score soon fill a page, and no task can rank above those.
"""

from typing import NamedTuple, Self

from msgspec import Struct

from shared.base.clock import Instant
from shared.records.workspaces import Workspaces
from shared.store import Filter, Tx, escape_like
from shared.tasks import rows, search_index
from shared.tasks.model import Task
from shared.tasks.states import Status

# The matches of a query are counted only this far, because counting them all would read every task.
MAX_COUNTED = 1000
_MAX_CANDIDATES = 1000

# The points for a term, by how it matches. They are so close together that one more match always outweighs the rest.
_WHOLE_WORD = 1002
_WORD_START = 1001
_ID_START = 1000
_LIKE = "search_text LIKE ? ESCAPE '!'"
# The indexes by age hold `search_text` and not `id`. Taking the id from there saves reading the row of every match.
_INDEXED_ID = "SUBSTR(search_text, 1, 36)"


class Position(NamedTuple):
    """A task's place in the order of a search, from which the next page goes on."""

    score: int
    created_at: Instant
    task_id: str


class _Term(Struct, frozen=True):
    """One word of a query, in the two forms in which it can occur in a task's `search_text`."""

    id_start: str
    word_start: str

    @classmethod
    def of(cls, typed: str) -> Self:
        return cls(id_start=typed, word_start=f" {search_index.tokenize(typed)}")

    def points(self, task: Task) -> int:
        if f"{self.word_start} " in task.search_text:
            return _WHOLE_WORD
        if self.word_start in task.search_text:
            return _WORD_START
        return _ID_START if task.id.startswith(self.id_start) else 0

    def points_sql(self) -> tuple[str, list[str]]:
        """Return `points` as an SQL expression, with its parameters."""
        word = escape_like(self.word_start)
        first_token = word.split()[0]
        # The first case rules out most tasks far more quickly than the others would.
        expression = f"""CASE WHEN NOT {_LIKE} THEN 0 WHEN {_LIKE} THEN {_WHOLE_WORD} WHEN {_LIKE} THEN {_WORD_START}
            WHEN {_LIKE} THEN {_ID_START} ELSE 0 END"""
        return expression, [f"%{first_token}%", f"%{word} %", f"%{word}%", f"{escape_like(self.id_start)}%"]


class TaskSearch(Struct, frozen=True):
    workspaces: Workspaces
    status: Status | None
    # If set, only the tasks that changed at or after this time match.
    since: Instant | None
    words: tuple[str, ...]

    def page(self, tx: Tx, after: Position | None, limit: int) -> list[Task]:
        if not self.words:
            return self._page_by_age(tx, self._filter(), after, limit)
        candidates = search_index.candidates(tx, self.words, _MAX_CANDIDATES)
        if candidates is None:
            best_matches = self._best_matches(tx, after, limit)
            if len(best_matches) == limit:
                return best_matches
        return self._page_by_score(tx, self._matching(candidates), after, limit)

    def count(self, tx: Tx) -> int:
        """Count the matches. With words to look for, the count stops at one more than `MAX_COUNTED`."""
        if self.words:
            where = self._matching(search_index.candidates(tx, self.words, _MAX_CANDIDATES))
            matches = f"SELECT 1 FROM tasks {where} LIMIT {MAX_COUNTED + 1}"
            return int(tx.value(f"SELECT COUNT(*) FROM ({matches}) AS matches", *where.parameters))
        if self.since is None:
            totals = rows.counts(tx, self.workspaces)
            return totals[self.status] if self.status else sum(totals.values())
        where = self._filter()
        return int(tx.value(f"SELECT COUNT(*) FROM tasks {where}", *where.parameters))

    def position(self, task: Task) -> Position:
        return Position(sum(_Term.of(word).points(task) for word in self.words), task.created_at, task.id)

    def _best_matches(self, tx: Tx, after: Position | None, limit: int) -> list[Task]:
        """Return the next of the tasks that have the best score that any task could have."""
        best_score = sum(_WHOLE_WORD if search_index.may_be_whole(tx, word) else _WORD_START for word in self.words)
        if after and after.score != best_score:
            return []
        score, patterns = self._score()
        return self._page_by_age(tx, self._filter().add(f"{score} = ?", *patterns, best_score), after, limit)

    def _page_by_age(self, tx: Tx, where: Filter, after: Position | None, limit: int) -> list[Task]:
        if after:
            where.add("(created_at, id) < (?, ?)", after.created_at, after.task_id)
        if self.workspaces and len(self.workspaces) > 1:
            # When the order is `created_at` alone, SQLite reads only the newest tasks of each workspace. The tie-break
            # on `id` would make it sort them all, so first find how far back the page goes.
            newest = f"SELECT created_at FROM tasks {where} ORDER BY created_at DESC LIMIT ?"
            times = tx.rows(newest, *where.parameters, limit)
            if not times:
                return []
            where.add("created_at >= ?", *times[-1])
        return rows.TASKS.all(tx, f"{where} ORDER BY created_at DESC, id DESC LIMIT ?", *where.parameters, limit)

    def _page_by_score(self, tx: Tx, where: Filter, after: Position | None, limit: int) -> list[Task]:
        score, patterns = self._score()
        if after:
            where.add(f"({score}, created_at, {_INDEXED_ID}) < (?, ?, ?)", *patterns, *after)
        order = f"ORDER BY {score} DESC, created_at DESC, search_text DESC"
        query = f"SELECT {_INDEXED_ID} FROM tasks {where} {order} LIMIT ?"
        return [rows.get(tx, task_id) for (task_id,) in tx.rows(query, *where.parameters, *patterns, limit)]

    def _filter(self) -> Filter:
        where = Filter().add_any("workspace", self.workspaces).add("status = ?", self.status)
        return where.add("updated_at >= ?", self.since)

    def _matching(self, candidates: tuple[str, ...] | None) -> Filter:
        """Return the filter for the tasks that match a word. If there are candidates, it reads only those."""
        if candidates is None:
            where = self._filter()
        elif candidates:
            where = Filter().add_any("id", candidates).add_unindexed("workspace", self.workspaces)
            where.add("status || '' = ?", self.status).add("updated_at >= ?", self.since)
        else:
            return Filter().add("FALSE")
        score, patterns = self._score()
        return where.add(f"{score} > 0", *patterns)

    def _score(self) -> tuple[str, list[str]]:
        """Return the SQL expression for a task's score, and its parameters."""
        expressions = []
        patterns = []
        for word in self.words:
            expression, word_patterns = _Term.of(word).points_sql()
            expressions.append(expression)
            patterns += word_patterns
        return " + ".join(expressions), patterns


def words_of(query: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(query.casefold().split()))
