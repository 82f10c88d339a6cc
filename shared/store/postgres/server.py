"""Connecting to the PostgreSQL server, and explaining its errors to a caller.

No text from psycopg is ever passed on, because a mistyped URL can put parts of its password in the name of the host or
the database.
"""

import re
import time
from contextlib import suppress
from typing import Any

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict

from shared.base.errors import Code, Refusal
from shared.installation.home import Home
from shared.installation.variables import DATABASE_URL
from shared.store.postgres import dialect
from shared.store.schema import Schema

# How long to wait for a server that has answered before. This outlasts a restart, and fits within a call's deadline.
PATIENCE_SECONDS = 20
_RECONNECT_SECONDS = 0.1

# With these settings, a peer that has vanished is noticed in seconds instead of hours. The URL may override them.
_DEFAULTS = {
    "application_name": "solar",
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 10_000,
}

_SETTINGS = """
    SET search_path = solar;
    -- A machine that sleeps or is cut off with the write lock would otherwise hold up all the others.
    SET idle_in_transaction_session_timeout = '10s';
    -- Each statement is written for an index. A plan that was cached while its table was small must use it too.
    SET enable_seqscan = off;
    SET jit = off;
    SELECT set_config('synchronous_commit', 'on', FALSE) WHERE current_setting('synchronous_commit') = 'off'
"""

# A bare @ or / in a password ends it early, and libpq would take the rest for the host.
_STRAY_AT = re.compile(r"\w+://[^?]*[@/][^?]*@")
# Each key is a phrase to look for in a connection error, and its value is what to report. The first match counts.
_CAUSES = {
    "password": "PostgreSQL did not accept the user and password.",
    "pg_hba.conf": "PostgreSQL's pg_hba.conf does not let this machine in.",
    "root certificate file": "There is no root certificate to check PostgreSQL's by. Name one with sslrootcert=.",
    "certificate": "PostgreSQL's certificate was not accepted.",
    "does not exist": "PostgreSQL has no such database or user.",
    "too many": "PostgreSQL has no connection to spare.",
    "connection slots": "PostgreSQL has no connection to spare.",
}
POOLER_HINT = (
    f"The connection lost its session, as behind PgBouncer in transaction mode. {DATABASE_URL} must name PostgreSQL "
    "itself, or a pooler in session mode."
)


class Unreachable(Refusal):
    """The server could not be reached. If `is_transient` is set, connecting is worth trying again."""

    def __init__(self, cause: str, *, is_transient: bool = False) -> None:
        super().__init__(Code.STATE_UNAVAILABLE, f"{cause} Check the server, and {DATABASE_URL}.")
        self.is_transient = is_transient


class PostgresServer:
    """The connection settings and the state that all the sessions of one process share."""

    def __init__(self, home: Home) -> None:
        assert home.database_url is not None
        from_url = _parse_url(home.database_url)
        self.parameters: dict[str, Any] = _DEFAULTS | from_url | {"client_encoding": "UTF8", "autocommit": True}
        self.machine = home.machine
        self.schema = Schema()
        self.skew = 0
        self._has_answered = False
        # The times of the first and the latest failure to connect in the current outage.
        self._outage: tuple[float, float] | None = None

    def connect(self) -> psycopg.Connection[Any]:
        try:
            connection = psycopg.connect(**self.parameters)
        except (psycopg.Error, UnicodeError) as error:
            raise Unreachable(_cause_of(error), is_transient=self._pause_before_retry()) from None
        try:
            if connection.info.parameter_status("server_encoding") != "UTF8":
                raise Refusal(Code.CONFIG_INVALID, "The database must be created with ENCODING 'UTF8'.")
            connection.execute(_SETTINGS)
        except BaseException:
            connection.close()
            raise
        connection.adapters.register_loader("numeric", dialect.NumericLoader)
        connection.prepare_threshold = 1
        connection.prepared_max = 512
        self._has_answered = True
        self._outage = None
        return connection

    def _pause_before_retry(self) -> bool:
        """Record a failure to connect. If another attempt is worthwhile, sleep briefly and return True."""
        now = time.monotonic()
        first_failure, last_failure = self._outage or (now, now)
        if now - last_failure >= PATIENCE_SECONDS:
            # Nobody has tried for a long time, so this counts as a new outage.
            first_failure = now
        self._outage = (first_failure, now)
        should_retry = self._has_answered and now - first_failure < PATIENCE_SECONDS
        if should_retry:
            time.sleep(_RECONNECT_SECONDS)
        return should_retry


def _cause_of(error: Exception) -> str:
    for phrase, cause in _CAUSES.items():
        if phrase in str(error):
            return cause
    return "PostgreSQL cannot be reached."


def _parse_url(url: str) -> dict[str, Any]:
    if not _STRAY_AT.match(url):
        with suppress(psycopg.Error, UnicodeError):
            return conninfo_to_dict(url)
    hint = f"{DATABASE_URL}: expected postgresql://USER:PASSWORD@HOST/DATABASE, with each part percent-encoded."
    raise Refusal(Code.CONFIG_INVALID, hint)


def explain(error: Exception) -> Exception:
    """Turn a database failure into a refusal. Any other error is returned unchanged."""
    match error:
        case errors.DiskFull():
            return Refusal(Code.STORAGE_FULL, "Free some space on the PostgreSQL server, then repeat the call.")
        case errors.InsufficientPrivilege():
            return Refusal(Code.STATE_UNAVAILABLE, "The PostgreSQL user must own the database, or its schema `solar`.")
        case errors.ReadOnlySqlTransaction():
            return Refusal(Code.STATE_UNAVAILABLE, f"PostgreSQL is read-only. {DATABASE_URL} must name the primary.")
        case errors.DuplicatePreparedStatement() | errors.InvalidSqlStatementName():
            return Refusal(Code.CONFIG_INVALID, POOLER_HINT)
        case errors.ProgramLimitExceeded():
            return Refusal(Code.INVALID_ARGUMENTS, "A name or path is too long for PostgreSQL to index.")
        case psycopg.DataError():
            return Refusal(Code.INVALID_ARGUMENTS, "PostgreSQL takes no NUL in text, and no number beyond 64 bits.")
        case psycopg.OperationalError():
            return Unreachable(f"PostgreSQL broke off the transaction ({error.sqlstate or 'connection lost'}).")
    return error
