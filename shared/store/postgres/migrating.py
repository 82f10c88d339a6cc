"""`solar migrate`: the one way in which a shared database changes its format. Everything here blocks."""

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
    latest, backup = server.schema.version, None

    def lock(session: PostgresSession) -> int:
        found = session.begin_migrating()
        if 0 < found < server.schema.oldest_usable and not force:
            _require_idle(Tx(session), clock.now() + session.skew)
        return found

    with closing(PostgresSession(server)) as session:
        try:
            found = lock(session)
            if 0 < found < latest and with_backup:
                # The lock is given up meanwhile, or a long dump would cost the other machines their leases.
                session.end()
                backup = _dump(server, home)
                found = lock(session)
            if found >= latest:
                return MigrationResult(found, found, backup)
            session.migrate(found)
            if found < server.schema.oldest_usable:
                # Their holders can no longer give them up, and a new worker would have to wait for its machine's.
                Tx(session).execute(_END_IDLE_LEASES)
            session.commit(set())
        except psycopg.Error as error:
            raise session.explain(error) from None
    return MigrationResult(found, latest, backup)


def _require_idle(tx: Tx, now: clock.Instant) -> None:
    running = f"SELECT DISTINCT machine FROM runs WHERE ended_at IS NULL AND {leases.is_live('runs.owner')}"
    if machines := sorted(machine for (machine,) in tx.rows(running, now)):
        raise Refusal(Code.RUNS_UNDER_WAY, f"They are on {', '.join(machines)}. {Code.RUNS_UNDER_WAY.hint}")


def _dump(server: PostgresServer, home: Home) -> str:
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
    with file_copies.refusing_failure(target):
        home.backups.mkdir(mode=0o700, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=home.backups) as scratch:
            draft = Path(scratch, target.name)
            draft.touch(mode=0o600)
            _run([*command, f"--file={draft}"], os.environ | secret)
            file_copies.publish(draft, target)
    return str(target)


def _run(command: list[str], environment: dict[str, str]) -> None:
    """What pg_dump says is not passed on, since it may hold parts of the URL."""
    try:
        subprocess.run(command, env=environment, capture_output=True, check=True, timeout=_DUMP_TIMEOUT_SECONDS)
    except FileNotFoundError:
        raise Refusal(Code.BACKUP_FAILED, f"pg_dump is not on PATH. {_DUMP_BY_HAND}") from None
    except subprocess.SubprocessError:
        raise Refusal(Code.BACKUP_FAILED, f"pg_dump failed. {_DUMP_BY_HAND}") from None
