"""Choosing cost events and adding them up. Every report's window, filters and grouping are worked out here.

Whole hours come from running totals, and only a window's two ends from the events themselves. The totals are kept for
one run or one tag at a time, so a question about two of those at once is answered from the events alone.
"""

from typing import Any, Self

import msgspec
from msgspec import Struct

from shared.base.clock import DAY, HOUR, Instant
from shared.spend import events, totals
from shared.spend.events import ANY_VALUE_OF, DENIED, EVENTS, CostEvent, Sums
from shared.store import Filter, Tx

# Beside the dimensions, what can be grouped by. A facet is a run, or one key of a tag.
PROJECT, BY_DAY, FACET_VALUE = "project_id", "day", "value"

# How many values are tried for each group that is wanted.
_CANDIDATES = 2
_MOST_CANDIDATES = 1000
_SUMS = ", ".join(f"CAST(COALESCE(SUM({name}), 0) AS BIGINT) AS {name}" for name in Sums._fields)


class Selection(Struct, frozen=True):
    # None for all of them.
    project_id: str | None
    start: Instant
    end: Instant
    # By dimension, and by facet. The first facet should be the narrowest.
    equal: dict[str, object] = {}
    facets: dict[str, str] = {}
    # A denied call was never made, so it counts only where it is asked for.
    with_denied: bool = False
    # The only values to look at, of the facet that is grouped by.
    among: tuple[str, ...] = ()

    def where(self, **equal: object) -> Self:
        return msgspec.structs.replace(self, equal=self.equal | equal)

    def total(self, tx: Tx, facet: str | None = None) -> Sums:
        """With the facet of a tag, of the calls that have that key."""
        rows, parameters = self._rows((), facet)
        return Sums(*tx.rows(f"SELECT {_SUMS} FROM ({rows}) AS chosen", *parameters)[0])

    def groups(self, tx: Tx, *keys: str, facet: str | None = None, limit: int = 2**31) -> dict[tuple[Any, ...], Sums]:
        """The dearest first."""
        if facet and not self.facets and (likely := self._likely(tx, facet, _CANDIDATES * limit)):
            found = msgspec.structs.replace(self, among=tuple(likely))._groups(tx, keys, facet, limit)
            if len(found) == limit and min(sums.cost for sums in found.values()) > min(likely.values()):
                return found
        return self._groups(tx, keys, facet, limit)

    def _likely(self, tx: Tx, facet: str, count: int) -> dict[str, int] | None:
        """Of a facet with more values than `count`, those that have cost most in their lives, and that cost.

        No other can have cost more in the window than the last of these, so they often settle which are the dearest.
        """
        if count > _MOST_CANDIDATES:
            return None
        where = Filter().add("project_id = ? AND last_seen_at + 0 >= ?", self.project_id or "", self.start)
        source = f"id, cost FROM agent_runs {where}"
        if facet != totals.RUN:
            source = f"tag_value, cost FROM spend_tags {where.add('tag_key = ?', facet.removeprefix(totals.TAG))}"
        found = dict(tx.rows(f"SELECT {source} ORDER BY cost DESC LIMIT ?", *where.parameters, count))
        return found if len(found) == count else None

    def _groups(self, tx: Tx, keys: tuple[str, ...], facet: str | None, limit: int) -> dict[tuple[Any, ...], Sums]:
        rows, parameters = self._rows(keys, facet)
        columns = ", ".join(keys)
        found = tx.rows(
            f"""SELECT {columns}, {_SUMS} FROM ({rows}) AS chosen GROUP BY {columns} HAVING SUM(calls) > 0
                ORDER BY cost DESC, calls DESC, {columns} LIMIT ?""",
            *parameters,
            limit,
        )
        return {row[: len(keys)]: Sums(*row[len(keys) :]) for row in found}

    def newest(self, tx: Tx, before: tuple[Instant, str] | None, limit: int) -> list[CostEvent]:
        source, parameters = self._events(self.start, min(self.end, before[0] + 1) if before else self.end, None)
        at, event_id = ("f0.at", "f0.event_id") if self.facets else ("e.at", "e.id")
        if before:
            source += f" AND ({at}, {event_id}) < (?, ?)"
        chosen = f"SELECT e.id {source} ORDER BY {at} DESC, {event_id} DESC LIMIT ?"
        return EVENTS.all(tx, f"WHERE id IN ({chosen}) ORDER BY at DESC, id DESC", *parameters, *(before or ()), limit)

    def _rows(self, keys: tuple[str, ...], facet: str | None) -> tuple[str, list[object]]:
        facets = self._facets(facet)
        first_hour, last_hour = self.start + -self.start % HOUR, self.end - self.end % HOUR
        parts: list[tuple[str, tuple[str, list[object]]]] = []
        spans = [(self.start, self.end)]
        if len(facets) <= 1 and first_hour < last_hour:
            name, value = (facets[0], self.facets.get(facets[0])) if facets else ("", "")
            if value is None and FACET_VALUE not in keys:
                name, value = ANY_VALUE_OF, name
            where = self._among(self._filter().add("e.facet = ?", name).add("e.value = ?", value), "e")
            where.add("e.at >= ? AND e.at < ?", first_hour, last_hour)
            parts.append(("e", (f"FROM spend_hours AS e {where}", where.parameters)))
            spans = [span for span in ((self.start, first_hour), (last_hour, self.end)) if span[0] < span[1]]
        parts += [(f"f{facets.index(facet)}" if facet else "", self._events(*span, facet)) for span in spans]
        selects = (f"SELECT {_columns(keys, holder)} {source}" for holder, (source, _) in parts)
        return " UNION ALL ".join(selects), [parameter for _, (_, parameters) in parts for parameter in parameters]

    def _events(self, start: Instant, end: Instant, facet: str | None) -> tuple[str, list[object]]:
        where, joins = self._filter(), ""
        for number, name in enumerate(self._facets(facet)):
            joins += f" JOIN spend_facets AS f{number} ON f{number}.event_id = e.id"
            where.add(f"f{number}.facet = ?", name).add(f"f{number}.value = ?", self.facets.get(name))
        # The window goes on whichever table's index is to lead.
        leader = "f0" if self.facets or self.among else "e"
        self._among(where, leader)
        where.add(f"{leader}.project_id = e.project_id AND {leader}.at >= ? AND {leader}.at < ?", start, end)
        return f"FROM spend_events AS e{joins} {where}", where.parameters

    def _among(self, where: Filter, table: str) -> Filter:
        return where.add_any(f"{table}.value", self.among) if self.among else where

    def _facets(self, grouped_by: str | None) -> list[str]:
        return list(dict.fromkeys([*self.facets, *([grouped_by] if grouped_by else [])]))

    def _filter(self) -> Filter:
        where = Filter().add("e.project_id = ?", self.project_id)
        if self.project_id is None:
            where.add("e.project_id IN (SELECT id FROM projects)")
        for name in events.DIMENSIONS:
            where.add(f"e.{name} = ?", self.equal.get(name))
        return where if self.with_denied or "status" in self.equal else where.add("e.status <> ?", DENIED)


def _columns(keys: tuple[str, ...], facet_holder: str) -> str:
    derived = {BY_DAY: f"e.at / {DAY} * {DAY}", FACET_VALUE: f"{facet_holder}.value"}
    return ", ".join(f"{derived.get(name, f'e.{name}')} AS {name}" for name in (*keys, *Sums._fields))
