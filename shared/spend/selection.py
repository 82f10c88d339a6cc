"""Selecting cost events and adding them up. Every report's window, filters and grouping are worked out here.

Whole hours come from the hourly totals, and only the partial hours at a window's two ends from the events themselves.
The totals are kept for one facet at a time, where a facet is the run or one tag key. A question about two facets at
once is therefore answered from the events alone.
"""

from typing import Any, NamedTuple, Self

import msgspec
from msgspec import Struct

from shared.base.clock import DAY, HOUR, Instant
from shared.spend import events, totals
from shared.spend.events import ANY_VALUE_OF, DENIED, EVENTS, CostEvent, Sums
from shared.store import Filter, Tx

# A report can group by these keys as well as by the dimensions.
PROJECT = "project_id"
BY_DAY = "day"
FACET_VALUE = "value"

# `Selection.groups` first tries this many of a facet's values for each group that is wanted.
_CANDIDATES_PER_GROUP = 2
_MOST_CANDIDATES = 1000
_SUMS = ", ".join(f"CAST(COALESCE(SUM({name}), 0) AS BIGINT) AS {name}" for name in Sums._fields)


class _Source(NamedTuple):
    """The FROM and WHERE clauses of a query."""

    sql: str
    parameters: list[object]
    # The alias of the table whose `value` column holds the facet that is grouped by.
    facet_alias: str


class Selection(Struct, frozen=True):
    """The cost events from `start` up to but not including `end` that match some filters."""

    # None selects every project.
    project_id: str | None
    start: Instant
    end: Instant
    # The values that dimensions and facets must have. The first facet should be the most selective.
    equal: dict[str, object] = {}
    facets: dict[str, str] = {}
    # A denied call was never made, so it is left out unless it is asked for.
    with_denied: bool = False
    # If set, only these values of the facet that is grouped by are read.
    among: tuple[str, ...] = ()

    def where(self, **equal: object) -> Self:
        return msgspec.structs.replace(self, equal=self.equal | equal)

    def total(self, tx: Tx, facet: str | None = None) -> Sums:
        """Add up the selected calls. Given the facet of a tag, add up only the calls that have that tag key."""
        rows, parameters = self._rows_query((), facet)
        return Sums(*tx.rows(f"SELECT {_SUMS} FROM ({rows}) AS chosen", *parameters)[0])

    def groups(self, tx: Tx, *keys: str, facet: str | None = None, limit: int = 2**31) -> dict[tuple[Any, ...], Sums]:
        """Add up the selected calls by these keys, and return the most expensive groups first."""
        if facet and not self.facets:
            # Try the values with the highest lifetime cost first. No other value can have cost more in the window than
            # the cheapest candidate has in its lifetime, so if every group beats that amount, the answer is complete.
            candidates = self._candidates(tx, facet, _CANDIDATES_PER_GROUP * limit)
            if candidates:
                narrowed = msgspec.structs.replace(self, among=tuple(candidates))
                groups = narrowed._groups(tx, keys, facet, limit)
                if len(groups) == limit and min(sums.cost for sums in groups.values()) > min(candidates.values()):
                    return groups
        return self._groups(tx, keys, facet, limit)

    def _candidates(self, tx: Tx, facet: str, count: int) -> dict[str, int] | None:
        """Return the `count` values of a facet that have the highest lifetime cost, each with that cost.

        Return None if the facet has fewer values, or if `count` is too large for the shortcut to be worthwhile.
        """
        if count > _MOST_CANDIDATES:
            return None
        where = Filter().add("project_id = ? AND last_seen_at + 0 >= ?", self.project_id or "", self.start)
        if facet == totals.RUN:
            source = f"id, cost FROM agent_runs {where}"
        else:
            where.add("tag_key = ?", facet.removeprefix(totals.TAG))
            source = f"tag_value, cost FROM spend_tags {where}"
        lifetime_costs = dict(tx.rows(f"SELECT {source} ORDER BY cost DESC LIMIT ?", *where.parameters, count))
        return lifetime_costs if len(lifetime_costs) == count else None

    def _groups(self, tx: Tx, keys: tuple[str, ...], facet: str | None, limit: int) -> dict[tuple[Any, ...], Sums]:
        rows, parameters = self._rows_query(keys, facet)
        columns = ", ".join(keys)
        group_rows = tx.rows(
            f"""SELECT {columns}, {_SUMS} FROM ({rows}) AS chosen GROUP BY {columns} HAVING SUM(calls) > 0
                ORDER BY cost DESC, calls DESC, {columns} LIMIT ?""",
            *parameters,
            limit,
        )
        return {row[: len(keys)]: Sums(*row[len(keys) :]) for row in group_rows}

    def newest(self, tx: Tx, before: tuple[Instant, str] | None, limit: int) -> list[CostEvent]:
        """Return the newest events first. `before` is the time and id of the last event of the previous page."""
        end = min(self.end, before[0] + 1) if before else self.end
        source = self._event_source(self.start, end, None)
        at, event_id = ("f0.at", "f0.event_id") if self.facets else ("e.at", "e.id")
        clauses = source.sql
        parameters = source.parameters
        if before:
            clauses += f" AND ({at}, {event_id}) < (?, ?)"
            parameters = [*parameters, *before]
        chosen = f"SELECT e.id {clauses} ORDER BY {at} DESC, {event_id} DESC LIMIT ?"
        return EVENTS.all(tx, f"WHERE id IN ({chosen}) ORDER BY at DESC, id DESC", *parameters, limit)

    def _rows_query(self, keys: tuple[str, ...], facet: str | None) -> tuple[str, list[object]]:
        """Return the SQL and parameters for the rows to add up: hourly totals where possible, and otherwise events."""
        first_hour = self.start + -self.start % HOUR
        last_hour = self.end - self.end % HOUR
        if len(self._facet_names(facet)) <= 1 and first_hour < last_hour:
            sources = [self._hour_source(first_hour, last_hour, keys, facet)]
            if self.start < first_hour:
                sources.append(self._event_source(self.start, first_hour, facet))
            if last_hour < self.end:
                sources.append(self._event_source(last_hour, self.end, facet))
        else:
            sources = [self._event_source(self.start, self.end, facet)]
        selects = [f"SELECT {_columns(keys, source.facet_alias)} {source.sql}" for source in sources]
        parameters = [parameter for source in sources for parameter in source.parameters]
        return " UNION ALL ".join(selects), parameters

    def _hour_source(self, start: Instant, end: Instant, keys: tuple[str, ...], facet: str | None) -> _Source:
        facet_names = self._facet_names(facet)
        name = facet_names[0] if facet_names else ""
        value = self.facets.get(name) if facet_names else ""
        if value is None and FACET_VALUE not in keys:
            # The facet's values are neither filtered nor grouped by, so one total covers them all.
            value = name
            name = ANY_VALUE_OF
        where = self._filter().add("e.facet = ?", name).add("e.value = ?", value)
        self._limit_to_among(where, "e")
        where.add("e.at >= ? AND e.at < ?", start, end)
        return _Source(f"FROM spend_hours AS e {where}", where.parameters, facet_alias="e")

    def _event_source(self, start: Instant, end: Instant, facet: str | None) -> _Source:
        where = self._filter()
        facet_names = self._facet_names(facet)
        joins = ""
        for number, name in enumerate(facet_names):
            joins += f" JOIN spend_facets AS f{number} ON f{number}.event_id = e.id"
            where.add(f"f{number}.facet = ?", name).add(f"f{number}.value = ?", self.facets.get(name))
        # The window's condition goes on the table whose index should drive the query.
        leader = "f0" if self.facets or self.among else "e"
        self._limit_to_among(where, leader)
        where.add(f"{leader}.project_id = e.project_id AND {leader}.at >= ? AND {leader}.at < ?", start, end)
        facet_alias = f"f{facet_names.index(facet)}" if facet else ""
        return _Source(f"FROM spend_events AS e{joins} {where}", where.parameters, facet_alias)

    def _limit_to_among(self, where: Filter, table: str) -> None:
        if self.among:
            where.add_any(f"{table}.value", self.among)

    def _facet_names(self, grouped_by: str | None) -> list[str]:
        """Return the facets that a query involves: those that it filters by, then the one that it groups by."""
        names = list(self.facets)
        if grouped_by and grouped_by not in names:
            names.append(grouped_by)
        return names

    def _filter(self) -> Filter:
        where = Filter().add("e.project_id = ?", self.project_id)
        if self.project_id is None:
            where.add("e.project_id IN (SELECT id FROM projects)")
        for name in events.DIMENSIONS:
            where.add(f"e.{name} = ?", self.equal.get(name))
        if not self.with_denied and "status" not in self.equal:
            where.add("e.status <> ?", DENIED)
        return where


def _columns(keys: tuple[str, ...], facet_alias: str) -> str:
    derived = {BY_DAY: f"e.at / {DAY} * {DAY}", FACET_VALUE: f"{facet_alias}.value"}
    return ", ".join(f"{derived.get(name, f'e.{name}')} AS {name}" for name in (*keys, *Sums._fields))
