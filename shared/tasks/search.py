"""Searching for tasks. The tasks that match the most words come first, and then the newest."""

from typing import NamedTuple

from msgspec import Struct

from shared.base.clock import Instant
from shared.records.workspaces import Workspaces
from shared.store import Filter, Tx, containing
from shared.tasks import rows
from shared.tasks.model import Task
from shared.tasks.states import Status


class Position(NamedTuple):
    """A task's place in the order of a search, from which the next page goes on."""

    words_matched: int
    created_at: Instant
    task_id: str


class TaskSearch(Struct, frozen=True):
    workspaces: Workspaces
    status: Status | None
    # If set, only the tasks that changed at or after this time match.
    since: Instant | None
    words: tuple[str, ...]

    def page(self, tx: Tx, after: Position | None, limit: int) -> list[Task]:
        if len(self.words) <= 1:
            # Every match has the same score, so an index can give the order.
            return self._page_by_age(tx, after, limit)
        return self._page_by_score(tx, after, limit)

    def _page_by_age(self, tx: Tx, after: Position | None, limit: int) -> list[Task]:
        where = self._filter()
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

    def _page_by_score(self, tx: Tx, after: Position | None, limit: int) -> list[Task]:
        where = self._filter()
        score, patterns = self._score()
        if after:
            where.add(f"({score}, created_at, id) < (?, ?, ?)", *patterns, *after)
        order = f"ORDER BY {score} DESC, created_at DESC, id DESC"
        return rows.TASKS.all(tx, f"{where} {order} LIMIT ?", *where.parameters, *patterns, limit)

    def count(self, tx: Tx) -> int:
        if not self.words and self.since is None:
            totals = rows.counts(tx, self.workspaces)
            return totals[self.status] if self.status else sum(totals.values())
        where = self._filter()
        return int(tx.value(f"SELECT COUNT(*) FROM tasks {where}", *where.parameters))

    def position(self, task: Task) -> Position:
        return Position(sum(word in task.search_text for word in self.words), task.created_at, task.id)

    def _filter(self) -> Filter:
        where = Filter().add_any("workspace", self.workspaces).add("status = ?", self.status)
        where.add("updated_at >= ?", self.since)
        if self.words:
            score, patterns = self._score()
            where.add(f"{score} > 0", *patterns)
        return where

    def _score(self) -> tuple[str, list[str]]:
        """Return the SQL expression that counts the words that a task matches, and its parameters."""
        score = " + ".join(["CAST(search_text LIKE ? ESCAPE '!' AS INTEGER)"] * len(self.words))
        return score, [containing(word) for word in self.words]


def words_of(query: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(query.casefold().split()))
