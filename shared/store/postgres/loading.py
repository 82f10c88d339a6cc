"""Filling an unused database from an SQLite file of the same version. Everything here blocks."""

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

# Workers and leases tell of processes that have ended by now, and each database has its own history of formats.
_NOT_COPIED = ("workers", "leases", "formats")
# What a database holds before anyone has changed anything in it, in an order in which it can be deleted.
_REPLACED = ("telegram_links", "spend_rules", "projects", "retention_clock")
# Merely looking at a database leaves entries here. They stay.
_ADDED_TO = ("audit",)
_MACHINE_COLUMNS = ("machine", "runs_on")
_MONEY_COLUMNS = ("nanodollars", "cost", "estimate")


@contextmanager
def loaded(home: Home, source: sqlite3.Connection) -> Iterator[list[TableSummary]]:
    """Copy and check every table. The copy is committed when the block ends without an error."""
    with closing(PostgresSession(PostgresServer(home))) as session:
        try:
            target = session.begin_writing()
            target.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
            tables = _tables(Tx(source))
            _make_room(target, tables)
            yield [_copy(source, session, target, table, columns) for table, columns in tables.items()]
            session.commit(set())
        except psycopg.Error as error:
            raise session.explain(error) from None


def _tables(source: Tx) -> dict[str, list[str]]:
    """Each table's columns. A table comes after those that it refers to."""
    references = 'SELECT "table" FROM pragma_foreign_key_list(?) WHERE "table" <> ?'
    parents = {
        table: [parent for (parent,) in source.rows(references, table, table)]
        for (table,) in source.rows("SELECT name FROM sqlite_schema WHERE type = 'table'")
    }
    return {
        table: [column for (column,) in source.rows("SELECT name FROM pragma_table_info(?)", table)]
        for table in TopologicalSorter(parents).static_order()
        if table not in _NOT_COPIED and not table.startswith("sqlite_")
    }


def _make_room(target: Tx, tables: dict[str, list[str]]) -> None:
    for table in tables:
        if table not in (*_REPLACED, *_ADDED_TO) and target.value(f"SELECT 1 FROM {table} LIMIT 1"):
            raise Refusal(Code.COPY_FAILED, f"That database is in use: `{table}` has rows. Two stores are not merged.")
    for table in _REPLACED:
        target.execute(f"DELETE FROM {table}")


def _copy(
    source: sqlite3.Connection, session: PostgresSession, target: Tx, table: str, columns: list[str]
) -> TableSummary:
    money = [column for column in columns if column.endswith(_MONEY_COLUMNS)]
    tally = f"SELECT {', '.join(['COUNT(*)', *(f'COALESCE(SUM({column}), 0)' for column in money)])} FROM {table}"
    (before,) = target.rows(tally)
    values = (":machine" if column in _MACHINE_COLUMNS else column for column in columns)
    try:
        with session.cursor.copy(f"COPY {table} ({', '.join(columns)}) FROM STDIN".encode()) as stream:
            for row in source.execute(f"SELECT {', '.join(values)} FROM {table}", {"machine": target.machine}):
                stream.write_row(row)
    except (psycopg.DataError, psycopg.IntegrityError, psycopg.errors.ProgramLimitExceeded) as error:
        hint = f"PostgreSQL does not take a row of `{table}`: {type(error).__name__}."
        raise Refusal(Code.COPY_FAILED, hint) from None
    (after,), (expected,) = target.rows(tally), Tx(source).rows(tally)
    if tuple(now - then for now, then in zip(after, before, strict=True)) != expected:
        raise Refusal(Code.COPY_FAILED, f"The count or a total of `{table}` came out differently in PostgreSQL.")
    return TableSummary(table, expected[0], dict(zip(money, expected[1:], strict=True)))
