"""What a rule sees of the store: one open transaction, and tables of records."""

import re
from collections.abc import Callable, Iterable
from typing import Any, Generic, Protocol, Self, TypeVar

import msgspec
from msgspec.structs import astuple


class SqlCursor(Protocol):
    @property
    def rowcount(self) -> int: ...

    def fetchall(self) -> list[Any]: ...


class Statements(Protocol):
    """The part of an SQLite connection that rules use. The PostgreSQL driver provides the same methods."""

    def execute(self, sql: str, parameters: tuple[Any, ...], /) -> SqlCursor: ...

    def executemany(self, sql: str, rows: Iterable[tuple[Any, ...]], /) -> object: ...


class Tx:
    """An open transaction. Rules write SQL that PostgreSQL also takes, with `?` for parameters."""

    def __init__(self, connection: Statements, machine: str = "") -> None:
        self._connection = connection
        # The name of this process's machine. An embedded store has only one machine, whose name is empty.
        self.machine = machine
        self.topics: set[str] = set()

    def execute(self, sql: str, *parameters: object) -> int:
        """Run a statement, and return how many rows it changed."""
        return self._connection.execute(sql, parameters).rowcount

    def execute_many(self, sql: str, rows: Iterable[tuple[object, ...]]) -> None:
        self._connection.executemany(sql, rows)

    def rows(self, sql: str, *parameters: object) -> list[tuple[Any, ...]]:
        return self._connection.execute(sql, parameters).fetchall()

    def value(self, sql: str, *parameters: object) -> Any:
        """Return the first column of the first row, or None if there is no row."""
        rows = self.rows(sql, *parameters)
        return rows[0][0] if rows else None

    def wake(self, topic: str) -> None:
        """Ring the doorbell for whoever listens to `topic`, once this transaction has committed."""
        self.topics.add(topic)


class Record(msgspec.Struct, frozen=True, array_like=True):
    """A row, with one field for each column."""


R = TypeVar("R", bound=Record)


class Table(Generic[R]):
    """Reads and writes the rows of one table as records of one type.

    Reading a row that does not fit the record's type raises an error, unless a `salvage` function is given to make a
    record of it.
    """

    def __init__(
        self,
        name: str,
        record: type[R],
        key: tuple[str, ...] = ("id",),
        salvage: Callable[[tuple[Any, ...]], R] | None = None,
    ) -> None:
        columns = ", ".join(record.__struct_fields__)
        placeholders = ", ".join("?" for _ in record.__struct_fields__)
        self._name = name
        self._record = record
        self._salvage = salvage
        self._key = key
        self._select = f"SELECT {columns} FROM {name} "
        self._insert = f"INSERT INTO {name} ({columns}) VALUES ({placeholders})"

    def all(self, tx: Tx, clauses: str, *parameters: object) -> list[R]:
        return [self._convert(row) for row in tx.rows(self._select + clauses, *parameters)]

    def first(self, tx: Tx, clauses: str, *parameters: object) -> R | None:
        rows = tx.rows(f"{self._select}{clauses} LIMIT 1", *parameters)
        return self._convert(rows[0]) if rows else None

    def insert(self, tx: Tx, record: R) -> None:
        tx.execute(self._insert, *astuple(record))

    def insert_many(self, tx: Tx, records: Iterable[R]) -> None:
        """Insert the records that are not there yet, so that a batch whose commit was in doubt can be sent again."""
        tx.execute_many(f"{self._insert} ON CONFLICT DO NOTHING", map(astuple, records))

    def update(self, tx: Tx, record: R, **changes: object) -> R:
        """Change some columns of the row that has this record's key, and return the new record."""
        assignments = ", ".join(f"{column} = ?" for column in changes)
        match = " AND ".join(f"{column} = ?" for column in self._key)
        key = (getattr(record, column) for column in self._key)
        if tx.execute(f"UPDATE {self._name} SET {assignments} WHERE {match}", *changes.values(), *key) != 1:
            raise LookupError(f"a rule tried to update a stale row of {self._name}")
        return msgspec.structs.replace(record, **changes)

    def _convert(self, row: tuple[Any, ...]) -> R:
        try:
            # The conversion is not strict, because SQLite returns a boolean as a number.
            return msgspec.convert(row, self._record, strict=False)
        except msgspec.ValidationError:
            if self._salvage is None:
                raise
            return self._salvage(row)


class Filter:
    """A WHERE clause, built from the conditions that have a value."""

    def __init__(self) -> None:
        self._conditions = ["TRUE"]
        self.parameters: list[object] = []

    def add(self, condition: str, *values: object) -> Self:
        """Add a condition with its parameters, unless one of them is None."""
        if None not in values:
            self._conditions.append(condition)
            self.parameters += values
        return self

    def add_any(self, column: str, values: tuple[object, ...] | None) -> Self:
        """Require the column to have one of these values, unless `values` is None."""
        if values is None:
            return self
        return self.add(f"{column} IN ({', '.join('?' * len(values))})", *values)

    def add_unindexed(self, column: str, values: tuple[str, ...] | None) -> Self:
        """Do what `add_any` does for a text column, but bypass its index so the planner uses a more selective one."""
        return self.add_any(f"{column} || ''", values)

    def add_prefix(self, column: str, prefix: str | None) -> Self:
        """Match ids by their beginning, as a range that an index can serve."""
        # Every character of an id sorts before "z".
        upper_bound = f"{prefix}z" if prefix else prefix
        return self.add(f"{column} >= ? AND {column} < ?", prefix, upper_bound)

    def __str__(self) -> str:
        return "WHERE " + " AND ".join(self._conditions)


def escape_like(text: str) -> str:
    """Return the part of a pattern for `LIKE ? ESCAPE '!'` that matches `text` literally."""
    return re.sub("[!%_]", r"!\g<0>", text)
