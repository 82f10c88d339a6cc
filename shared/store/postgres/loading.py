"""Filling an unused PostgreSQL database from an SQLite file of the same format. Every function here blocks."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from graphlib import TopologicalSorter

import psycopg

from shared.base.errors import Code, Refusal
from shared.installation.home import Home
from shared.store.file_copies import TableSummary
from shared.store.postgres.server import PostgresServer
from shared.store.postgres.session import PostgresSession
from shared.store.tx import Tx

# Workers and leases describe processes that have ended by now, and each database has its own history of formats.
_NOT_COPIED = ("workers", "leases", "formats")
# These tables can have rows before anyone has changed anything. They are emptied in this order, which their references
# allow.
_REPLACED = ("telegram_links", "spend_rules", "projects", "retention_clock")
# Merely reading a database adds rows to these tables. Those rows are kept.
_ADDED_TO = ("audit",)
_MACHINE_COLUMNS = ("machine", "runs_on")
_MONEY_COLUMNS = ("nanodollars", "cost", "estimate")


@contextmanager
def copy_from_sqlite(home: Home, source: sqlite3.Connection) -> Iterator[list[TableSummary]]:
    """Copy and check every table. The copy is committed when the block ends without an error."""
    with closing(PostgresSession(PostgresServer(home))) as session:
        try:
            target = session.begin_writing()
            target.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
            tables = _columns_by_table(Tx(source))
            _require_unused_and_clear(target, tables)
            yield [_copy_table(source, session, target, table, columns) for table, columns in tables.items()]
            session.commit(set())
        except psycopg.Error as error:
            raise session.explain(error) from None


def _columns_by_table(source: Tx) -> dict[str, list[str]]:
    """Return the columns of each table to copy. A table comes after the tables that it refers to."""
    references = 'SELECT "table" FROM pragma_foreign_key_list(?) WHERE "table" <> ?'
    parents = {}
    for (table,) in source.rows("SELECT name FROM sqlite_schema WHERE type = 'table'"):
        parents[table] = [parent for (parent,) in source.rows(references, table, table)]
    columns = {}
    for table in TopologicalSorter(parents).static_order():
        if table not in _NOT_COPIED and not table.startswith("sqlite_"):
            columns[table] = [column for (column,) in source.rows("SELECT name FROM pragma_table_info(?)", table)]
    return columns


def _require_unused_and_clear(target: Tx, tables: dict[str, list[str]]) -> None:
    for table in tables:
        if table not in (*_REPLACED, *_ADDED_TO) and target.value(f"SELECT 1 FROM {table} LIMIT 1"):
            raise Refusal(Code.COPY_FAILED, f"That database is in use: `{table}` has rows. Two stores are not merged.")
    for table in _REPLACED:
        target.execute(f"DELETE FROM {table}")


def _copy_table(
    source: sqlite3.Connection, session: PostgresSession, target: Tx, table: str, columns: list[str]
) -> TableSummary:
    """Copy one table, and check that its row count and money totals grew by exactly those of the source."""
    money_columns = [column for column in columns if column.endswith(_MONEY_COLUMNS)]
    aggregates = ["COUNT(*)", *(f"COALESCE(SUM({column}), 0)" for column in money_columns)]
    totals_query = f"SELECT {', '.join(aggregates)} FROM {table}"
    (before,) = target.rows(totals_query)
    # An embedded store's machine has an empty name, so the copied rows are given this machine's name.
    values = (":machine" if column in _MACHINE_COLUMNS else column for column in columns)
    try:
        with session.cursor.copy(f"COPY {table} ({', '.join(columns)}) FROM STDIN".encode()) as stream:
            for row in source.execute(f"SELECT {', '.join(values)} FROM {table}", {"machine": target.machine}):
                stream.write_row(row)
    except (psycopg.DataError, psycopg.IntegrityError, psycopg.errors.ProgramLimitExceeded) as error:
        hint = f"PostgreSQL does not take a row of `{table}`: {type(error).__name__}."
        raise Refusal(Code.COPY_FAILED, hint) from None
    (after,) = target.rows(totals_query)
    (expected,) = Tx(source).rows(totals_query)
    added = tuple(new - old for new, old in zip(after, before, strict=True))
    if added != expected:
        raise Refusal(Code.COPY_FAILED, f"The count or a total of `{table}` came out differently in PostgreSQL.")
    row_count, *totals = expected
    return TableSummary(table, row_count, dict(zip(money_columns, totals, strict=True)))
