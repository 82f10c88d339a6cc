"""One PostgreSQL connection, which is made again whenever it is lost.

An advisory lock takes the place of SQLite's BEGIN IMMEDIATE. If the connection breaks during a commit, the session
cannot tell whether the commit happened. So every commit also writes a numbered receipt to the table `commits`, which
the session reads after it has reconnected.
"""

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
from shared.store.postgres.server import POOLER_HINT, PostgresServer, Unreachable, explain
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
# A receipt is kept far longer than it is trusted, even by a machine that slept while its commit was in doubt.
_RECEIPT_LIFE = "7 days"
_RECEIPT_TRUSTED_SECONDS = 86_400
# If connections break this often in a row, the transaction itself may be what breaks them.
_MAX_DISCONNECTS = 5
_DUPLICATE_TABLE_HINT = "If an older dump was loaded over newer tables, drop the schema `solar` and load it again"


class PostgresSession:
    def __init__(self, server: PostgresServer) -> None:
        self.skew = 0
        self._server = server
        self._cursor: RawCursor[Any] | None = None
        self._has_tables = False
        self._is_reading = False
        self._disconnects = 0
        self._writer_id = ids.random_id()
        self._commit_number = 0

    @property
    def cursor(self) -> RawCursor[Any]:
        """The cursor of the open transaction."""
        assert self._cursor is not None
        return self._cursor

    @property
    def in_transaction(self) -> bool:
        if self._cursor is None:
            return False
        status = self._cursor.connection.info.transaction_status
        return status in (TransactionStatus.INTRANS, TransactionStatus.INERROR)

    def execute(self, sql: str, parameters: tuple[Any, ...]) -> RawCursor[Any]:
        return self.cursor.execute(dialect.number_parameters(sql), parameters)

    def executemany(self, sql: str, rows: Iterable[tuple[Any, ...]]) -> None:
        rows = list(rows)
        if rows:
            self.cursor.executemany(dialect.number_parameters(sql), rows)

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

    def migrate(self, stored_format: int) -> None:
        if not self._has_tables:
            # Even with IF NOT EXISTS, creating the schema needs a privilege that the schema's owner may lack.
            if not self._run_script("SELECT 1 FROM pg_namespace WHERE nspname = 'solar'").fetchall():
                self._run_script("CREATE SCHEMA solar")
            self._run_script(_OWN_TABLES)
        for migration in self._server.schema.steps_from(Tx(self), stored_format):
            self._apply(migration)
        self._run_script(f"UPDATE schema_version SET version = {self._server.schema.version}")

    def commit(self, topics: set[str]) -> None:
        self._commit_number += 1
        receipt = f"""INSERT INTO commits VALUES ('{self._writer_id}', {self._commit_number}, now())
                      ON CONFLICT (writer) DO UPDATE SET number = excluded.number, at = excluded.at"""
        rings = (f"NOTIFY {CHANNEL}, {quote(topic, self.cursor)}" for topic in topics)
        sent_at = time.time()
        try:
            self._run_script(receipt, *rings, "COMMIT")
        except psycopg.IntegrityError as error:
            raise ConstraintFailed(error.diag.message_primary) from None
        except psycopg.Error:
            if not (self._is_lost and self._has_committed(sent_at)):
                raise
        self._disconnects = 0

    def end(self) -> None:
        if self.in_transaction:
            with suppress(psycopg.Error):
                # A read ends with COMMIT, because psycopg drops its prepared statements at a ROLLBACK.
                self._run_script("COMMIT" if self._is_reading else "ROLLBACK")
                self._disconnects = 0

    def tidy(self) -> None:
        try:
            self.begin_writing().execute(f"DELETE FROM commits WHERE at < now() - INTERVAL '{_RECEIPT_LIFE}'")
            self.commit(set())
        finally:
            self.end()

    def is_transient(self, error: Exception) -> bool:
        if isinstance(error, Unreachable):
            return error.is_transient
        if not (isinstance(error, psycopg.Error) and self._is_lost):
            return False
        self._disconnects = (self._disconnects + 1) % _MAX_DISCONNECTS
        return self._disconnects > 0

    def explain(self, error: Exception) -> Exception:
        return explain(error)

    def close(self) -> None:
        if self._cursor is not None:
            self._cursor.connection.close()

    @property
    def _is_lost(self) -> bool:
        return self._cursor is None or self._cursor.connection.closed

    def _begin(self, begin: str) -> int:
        """Reconnect if necessary, begin a transaction with the SQL in `begin`, and return the store's format."""
        if self._is_lost:
            self.close()
            self._cursor = RawCursor(self._server.connect())
            self._has_tables = False
        # `begin` is sent together with the first query, which saves a round trip.
        unsent = [begin]
        if not self._has_tables:
            # `to_regclass` would not do here, because its cache may be older than the lock.
            exists = "SELECT COUNT(*) FROM pg_tables WHERE schemaname = 'solar' AND tablename = 'schema_version'"
            (self._has_tables,) = self._run_script(begin, exists).fetchall()[0]
            unsent = []
        version = "(SELECT version FROM solar.schema_version)" if self._has_tables else "0"
        query = f"SELECT {version}, {_CLOCK}, current_setting('search_path')"
        ((stored_format, now, search_path),) = self._run_script(*unsent, query).fetchall()
        # A pooler may run this transaction on a connection that never had Solar's settings.
        if search_path != "solar":
            raise Refusal(Code.CONFIG_INVALID, POOLER_HINT)
        self._server.skew = self.skew = now - clock.now()
        return self._server.schema.admit(Tx(self), stored_format)

    def _is_empty(self, stored_format: int) -> bool:
        """Return whether the store has no tables yet, and refuse if it has an older format.

        Other machines may be using an older format, so only `solar migrate` changes it.
        """
        if 0 < stored_format < self._server.schema.version:
            raise Refusal(Code.MIGRATION_REQUIRED, f"Run `{solar()} migrate` once, from any machine with this version.")
        return stored_format == 0

    def _apply(self, migration: Migration) -> None:
        script = migration.script("postgresql")
        try:
            self._run_script(dialect.translate_types(script) if migration.serves_both else script)
            self._run_script("SET CONSTRAINTS ALL IMMEDIATE")
        except errors.InsufficientPrivilege:
            raise
        except errors.DuplicateTable as error:
            raise migration.failure(f"{error.diag.message_primary}. {_DUPLICATE_TABLE_HINT}") from None
        except (psycopg.ProgrammingError, psycopg.IntegrityError, psycopg.DataError, psycopg.InternalError) as error:
            raise migration.failure(error.diag.message_primary) from None

    def _has_committed(self, sent_at: float) -> bool:
        """Find out whether a commit whose reply was lost took effect. Refuse with `OUTCOME_UNKNOWN` if that fails.

        Once this session holds the write lock again, the doubtful transaction is over, so its receipt is there or never
        will be. Asking the server for the transaction's status would not do: after a crash, the id of a lost
        transaction is used again.
        """
        while time.time() - sent_at < _RECEIPT_TRUSTED_SECONDS:
            try:
                return self._read_receipt() == self._commit_number
            except Exception as error:
                if not self.is_transient(error):
                    break
        hint = "PostgreSQL went away during the commit. Once it is back, resubmit the call with the same operation_id."
        raise Refusal(Code.OUTCOME_UNKNOWN, hint) from None

    def _read_receipt(self) -> int | None:
        """Return the number of this session's last successful commit, or None if it has made none."""
        self._begin(_BEGIN_WRITING)
        number: int | None = None
        if self._has_tables:
            number = Tx(self).value("SELECT number FROM commits WHERE writer = ?", self._writer_id)
        if number != self._commit_number:
            # Closing makes the batch run again, like any other batch that lost its connection.
            self.close()
        self.end()
        return number

    def _run_script(self, *statements: str) -> RawCursor[Any]:
        """Run the statements in one round trip, and return the cursor with the rows of the last one."""
        cursor = self.cursor.execute(";".join(statements).encode(), prepare=False)
        while cursor.nextset():
            pass
        return cursor
