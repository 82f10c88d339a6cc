"""One connection, made again whenever it is lost. An advisory lock stands for SQLite's BEGIN IMMEDIATE."""

import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import psycopg
from psycopg import RawCursor, errors
from psycopg.pq import TransactionStatus
from psycopg.sql import quote

from shared.base import clock, ids
from shared.base.errors import Code, Refusal
from shared.installation.invocation import solar
from shared.store.driver import ConstraintFailed, NotMigrated
from shared.store.postgres import dialect
from shared.store.postgres.doorbell import CHANNEL
from shared.store.postgres.server import PostgresServer, Unreachable, explain
from shared.store.schema import Migration
from shared.store.tx import Tx

WRITE_LOCK = int.from_bytes(b"solar")

# Each statement after the lock takes a fresh snapshot, and so sees all that the last holder committed.
_BEGIN_WRITING = f"BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock({WRITE_LOCK})"
_BEGIN_APPENDING = "BEGIN ISOLATION LEVEL READ COMMITTED"
_BEGIN_READING = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
_CLOCK = "CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000000 AS BIGINT)"

_OWN_TABLES = """
    CREATE TABLE schema_version (version INTEGER NOT NULL);
    INSERT INTO schema_version VALUES (0);
    -- The last commit of each writer, which tells that writer the fate of one whose answer was lost.
    CREATE TABLE commits (writer TEXT PRIMARY KEY, number BIGINT NOT NULL, at TIMESTAMPTZ NOT NULL)
"""
# A row of `commits` is kept far longer than it is trusted, even by a machine that slept while in doubt.
_RECEIPT_LIFE = "7 days"
_RECEIPT_TRUSTED_SECONDS = 86_400
# If connections break this often in a row, the transaction itself may be what breaks them.
_MOST_BREAKS = 5
_LEFT_OVER = "If an older dump was loaded over newer tables, drop the schema `solar` and load it again"


class PostgresSession:
    def __init__(self, server: PostgresServer) -> None:
        self.skew = 0
        self._server = server
        self._cursor: RawCursor[Any] | None = None
        self._has_tables = False
        self._is_reading = False
        self._breaks = 0
        self._name = ids.random_id()
        self._commits = 0

    @property
    def cursor(self) -> RawCursor[Any]:
        """That of the open transaction."""
        assert self._cursor is not None
        return self._cursor

    @property
    def in_transaction(self) -> bool:
        status = self._cursor and self._cursor.connection.info.transaction_status
        return status in (TransactionStatus.INTRANS, TransactionStatus.INERROR)

    def execute(self, sql: str, parameters: tuple[Any, ...]) -> RawCursor[Any]:
        return self.cursor.execute(dialect.numbered(sql), parameters)

    def executemany(self, sql: str, rows: Iterable[tuple[Any, ...]]) -> None:
        if rows := list(rows):
            self.cursor.executemany(dialect.numbered(sql), rows)

    def begin_reading(self) -> Tx:
        self._is_reading = True
        if self._is_empty(self._begin(_BEGIN_READING)):
            raise NotMigrated
        return Tx(self, self._server.machine)

    def begin_writing(self) -> Tx:
        if self._is_empty(self.begin_migrating()):
            self.migrate(0)
        return Tx(self, self._server.machine)

    def begin_appending(self) -> Tx:
        self._is_reading = False
        if self._is_empty(self._begin(_BEGIN_APPENDING)):
            raise NotMigrated
        return Tx(self, self._server.machine)

    def begin_migrating(self) -> int:
        """Take the write lock, and return the store's format, however old that is."""
        self._is_reading = False
        return self._begin(_BEGIN_WRITING)

    def migrate(self, found: int) -> None:
        if not self._has_tables:
            # Even with IF NOT EXISTS, creating it takes a privilege that the schema's owner may lack.
            if not self._script("SELECT 1 FROM pg_namespace WHERE nspname = 'solar'").fetchall():
                self._script("CREATE SCHEMA solar")
            self._script(_OWN_TABLES)
        for migration in self._server.schema.steps_from(Tx(self), found):
            self._apply(migration)
        self._script(f"UPDATE schema_version SET version = {self._server.schema.version}")

    def commit(self, topics: set[str]) -> None:
        self._commits += 1
        receipt = f"""INSERT INTO commits VALUES ('{self._name}', {self._commits}, now())
                      ON CONFLICT (writer) DO UPDATE SET number = excluded.number, at = excluded.at"""
        rings = (f"NOTIFY {CHANNEL}, {quote(topic, self.cursor)}" for topic in topics)
        sent_at = time.time()
        try:
            self._script(receipt, *rings, "COMMIT")
        except psycopg.IntegrityError as error:
            raise ConstraintFailed(error.diag.message_primary) from None
        except psycopg.Error:
            if not (self._is_lost and self._has_committed(sent_at)):
                raise
        self._breaks = 0

    def end(self) -> None:
        if self.in_transaction:
            with suppress(psycopg.Error):
                # At a ROLLBACK, psycopg drops its prepared statements.
                self._script("COMMIT" if self._is_reading else "ROLLBACK")
                self._breaks = 0

    def tidy(self) -> None:
        try:
            self.begin_writing().execute(f"DELETE FROM commits WHERE at < now() - INTERVAL '{_RECEIPT_LIFE}'")
            self.commit(set())
        finally:
            self.end()

    def is_transient(self, error: Exception) -> bool:
        if isinstance(error, Unreachable):
            return error.may_pass
        if not (isinstance(error, psycopg.Error) and self._is_lost):
            return False
        self._breaks = (self._breaks + 1) % _MOST_BREAKS
        return self._breaks > 0

    def explain(self, error: Exception) -> Exception:
        return explain(error)

    def close(self) -> None:
        if self._cursor is not None:
            self._cursor.connection.close()

    @property
    def _is_lost(self) -> bool:
        return self._cursor is None or self._cursor.connection.closed

    def _begin(self, begin: str) -> int:
        """Returns the store's format."""
        if self._is_lost:
            self.close()
            self._cursor, self._has_tables = RawCursor(self._server.connect()), False
        before = [begin]
        if not self._has_tables:
            # Not `to_regclass`, whose cache may be older than the lock.
            exists = "SELECT COUNT(*) FROM pg_tables WHERE schemaname = 'solar' AND tablename = 'schema_version'"
            (self._has_tables,), before = self._script(begin, exists).fetchall()[0], []
        version = "(SELECT version FROM schema_version)" if self._has_tables else "0"
        ((found, now),) = self._script(*before, f"SELECT {version}, {_CLOCK}").fetchall()
        self._server.skew = self.skew = now - clock.now()
        return self._server.schema.admit(Tx(self), found)

    def _is_empty(self, found: int) -> bool:
        """An older format is refused. Other machines may be using it, so only `solar migrate` changes it."""
        if 0 < found < self._server.schema.version:
            raise Refusal(Code.MIGRATION_REQUIRED, f"Run `{solar()} migrate` once, from any machine with this version.")
        return found == 0

    def _apply(self, migration: Migration) -> None:
        script = migration.script("postgresql")
        try:
            self._script(dialect.definition(script) if migration.serves_both else script)
            self._script("SET CONSTRAINTS ALL IMMEDIATE")
        except errors.InsufficientPrivilege:
            raise
        except errors.DuplicateTable as error:
            raise migration.failure(f"{error.diag.message_primary}. {_LEFT_OVER}") from None
        except (psycopg.ProgrammingError, psycopg.IntegrityError, psycopg.DataError, psycopg.InternalError) as error:
            raise migration.failure(error.diag.message_primary) from None

    def _has_committed(self, sent_at: float) -> bool:
        """Once the lock is ours again the doubtful transaction is over, and its receipt is there or never will be.

        The server's own record would not do: after a crash, the id of a transaction that was lost is used again.
        """
        while time.time() - sent_at < _RECEIPT_TRUSTED_SECONDS:
            try:
                return self._read_receipt() == self._commits
            except Exception as error:
                if not self.is_transient(error):
                    break
        hint = "PostgreSQL went away during the commit. Once it is back, resubmit the call with the same operation_id."
        raise Refusal(Code.OUTCOME_UNKNOWN, hint) from None

    def _read_receipt(self) -> object:
        self._begin(_BEGIN_WRITING)
        number = self._has_tables and Tx(self).value("SELECT number FROM commits WHERE writer = ?", self._name)
        if number != self._commits:
            self.close()  # So that the batch is run again, like any other that lost its connection.
        self.end()
        return number

    def _script(self, *statements: str) -> RawCursor[Any]:
        """Run them in one round trip. The cursor has the last one's rows."""
        cursor = self.cursor.execute(";".join(statements).encode(), prepare=False)
        while cursor.nextset():
            pass
        return cursor
