"""`solar migrate`, which is the only way in which a shared database changes its format. Every function blocks."""

import os
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import psycopg
from psycopg.conninfo import make_conninfo

from shared.base import clock
from shared.base.errors import Code, Refusal
from shared.installation.home import Home
from shared.store import file_copies, leases
from shared.store.postgres.server import PostgresServer
from shared.store.postgres.session import PostgresSession
from shared.store.schema import MigrationResult
from shared.store.tx import Tx

_END_IDLE_LEASES = "DELETE FROM leases WHERE name NOT IN (SELECT owner FROM runs WHERE ended_at IS NULL)"
_DUMP_TIMEOUT_SECONDS = 3600
_DUMP_BY_HAND = "Install a pg_dump as new as the server, or make a backup yourself and add --no-backup."


def migrate(home: Home, *, with_backup: bool, force: bool) -> MigrationResult:
    server = PostgresServer(home)
    latest = server.schema.version
    backup = None

    def lock(session: PostgresSession) -> int:
        """Take the write lock and return the store's format. Refuse if migrating would stop runs under way."""
        stored_format = session.begin_migrating()
        if 0 < stored_format < server.schema.oldest_usable and not force:
            _require_idle(Tx(session), clock.now() + session.skew)
        return stored_format

    with closing(PostgresSession(server)) as session:
        try:
            stored_format = lock(session)
            if 0 < stored_format < latest and with_backup:
                # Release the lock during the dump. Otherwise a long dump would keep other machines from renewing their
                # leases.
                session.end()
                backup = _dump(server, home)
                stored_format = lock(session)
            if stored_format >= latest:
                return MigrationResult(stored_format, stored_format, backup)
            session.migrate(stored_format)
            if stored_format < server.schema.oldest_usable:
                # The old workers are now shut out and cannot give up their leases. A new worker would have to wait for
                # its machine's old lease to expire.
                Tx(session).execute(_END_IDLE_LEASES)
            session.commit(set())
        except psycopg.Error as error:
            raise session.explain(error) from None
    return MigrationResult(stored_format, latest, backup)


def _require_idle(tx: Tx, now: clock.Instant) -> None:
    running = f"SELECT DISTINCT machine FROM runs WHERE ended_at IS NULL AND {leases.is_live('runs.owner')}"
    machines = sorted(machine for (machine,) in tx.rows(running, now))
    if machines:
        raise Refusal(Code.RUNS_UNDER_WAY, f"They are on {', '.join(machines)}. {Code.RUNS_UNDER_WAY.hint}")


def _dump(server: PostgresServer, home: Home) -> str:
    """Back the database up with pg_dump, and return the backup's path."""
    target = file_copies.dated_path(home.backups, "upgrade", clock.now()).with_suffix(".dump")
    parameters = {name: value for name, value in server.parameters.items() if name != "autocommit"}
    # Any user of this machine can read a command line, so the password goes in the environment.
    secret = {"PGPASSWORD": parameters.pop("password")} if "password" in parameters else {}
    command = [
        "pg_dump",
        "--format=custom",
        "--schema=solar",
        "--no-password",
        f"--dbname={make_conninfo(**parameters)}",
    ]
    with file_copies.failure_as_refusal(target):
        home.backups.mkdir(mode=0o700, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=home.backups) as scratch:
            draft = Path(scratch, target.name)
            draft.touch(mode=0o600)
            _run_pg_dump([*command, f"--file={draft}"], os.environ | secret)
            file_copies.publish(draft, target)
    return str(target)


def _run_pg_dump(command: list[str], environment: dict[str, str]) -> None:
    """Run pg_dump. Its output is not passed on, since it may hold parts of the URL."""
    try:
        subprocess.run(command, env=environment, capture_output=True, check=True, timeout=_DUMP_TIMEOUT_SECONDS)
    except FileNotFoundError:
        raise Refusal(Code.BACKUP_FAILED, f"pg_dump is not on PATH. {_DUMP_BY_HAND}") from None
    except subprocess.SubprocessError:
        raise Refusal(Code.BACKUP_FAILED, f"pg_dump failed. {_DUMP_BY_HAND}") from None
