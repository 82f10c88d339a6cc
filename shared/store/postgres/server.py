"""Reaching the server, and what its errors mean to a caller.

No text from psycopg is ever passed on: a mistyped URL has parts of its password in the host's or the database's name.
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

# How long a server that has answered before is waited for. It outlasts a restart, and ends within a call's deadline.
PATIENCE_SECONDS = 20
_RECONNECT_SECONDS = 0.1

# The URL may override these. With them, a peer that vanished is noticed in seconds, and not in hours.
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
_CAUSES = {
    "password": "PostgreSQL did not accept the user and password.",
    "pg_hba.conf": "PostgreSQL's pg_hba.conf does not let this machine in.",
    "root certificate file": "There is no root certificate to check PostgreSQL's by. Name one with sslrootcert=.",
    "certificate": "PostgreSQL's certificate was not accepted.",
    "does not exist": "PostgreSQL has no such database or user.",
    "too many": "PostgreSQL has no connection to spare.",
    "connection slots": "PostgreSQL has no connection to spare.",
}


class Unreachable(Refusal):
    def __init__(self, cause: str = "PostgreSQL cannot be reached.", *, may_pass: bool = False) -> None:
        super().__init__(Code.STATE_UNAVAILABLE, f"{cause} Check the server, and {DATABASE_URL}.")
        self.may_pass = may_pass


class PostgresServer:
    """What the sessions of one process know together."""

    def __init__(self, home: Home) -> None:
        assert home.database_url is not None
        given = _parsed(home.database_url)
        self.parameters: dict[str, Any] = _DEFAULTS | given | {"client_encoding": "UTF8", "autocommit": True}
        self.machine = home.machine
        self.schema = Schema()
        self.skew = 0
        self._has_answered = False
        # When the present outage was first and last met.
        self._outage: tuple[float, float] | None = None

    def connect(self) -> psycopg.Connection[Any]:
        try:
            connection = psycopg.connect(**self.parameters)
        except (psycopg.Error, UnicodeError) as error:
            cause = [words for sign, words in _CAUSES.items() if sign in str(error)][:1]
            raise Unreachable(*cause, may_pass=self._pause_if_patient()) from None
        try:
            if connection.info.parameter_status("server_encoding") != "UTF8":
                raise Refusal(Code.CONFIG_INVALID, "The database must be created with ENCODING 'UTF8'.")
            connection.execute(_SETTINGS)
        except BaseException:
            connection.close()
            raise
        connection.adapters.register_loader("numeric", dialect.NumericLoader)
        connection.prepare_threshold, connection.prepared_max = 1, 512
        self._has_answered, self._outage = True, None
        return connection

    def _pause_if_patient(self) -> bool:
        now = time.monotonic()
        first, last = self._outage or (now, now)
        self._outage = (first := first if now - last < PATIENCE_SECONDS else now), now
        if is_patient := self._has_answered and now - first < PATIENCE_SECONDS:
            time.sleep(_RECONNECT_SECONDS)
        return is_patient


def _parsed(url: str) -> dict[str, Any]:
    if not _STRAY_AT.match(url):
        with suppress(psycopg.Error, UnicodeError):
            return conninfo_to_dict(url)
    hint = f"{DATABASE_URL}: expected postgresql://USER:PASSWORD@HOST/DATABASE, with each part percent-encoded."
    raise Refusal(Code.CONFIG_INVALID, hint)


def explain(error: Exception) -> Exception:
    match error:
        case errors.DiskFull():
            return Refusal(Code.STORAGE_FULL, "Free some space on the PostgreSQL server, then repeat the call.")
        case errors.InsufficientPrivilege():
            return Refusal(Code.STATE_UNAVAILABLE, "The PostgreSQL user must own the database, or its schema `solar`.")
        case errors.ReadOnlySqlTransaction():
            return Refusal(Code.STATE_UNAVAILABLE, f"PostgreSQL is read-only. {DATABASE_URL} must name the primary.")
        case errors.ProgramLimitExceeded():
            return Refusal(Code.INVALID_ARGUMENTS, "A name or path is too long for PostgreSQL to index.")
        case psycopg.DataError():
            return Refusal(Code.INVALID_ARGUMENTS, "PostgreSQL takes no NUL in text, and no number beyond 64 bits.")
        case psycopg.OperationalError():
            return Unreachable(f"PostgreSQL broke off the transaction ({error.sqlstate or 'connection lost'}).")
    return error
