"""Moving an embedded store to PostgreSQL. Either all of it is copied and checked, or nothing is."""

import sqlite3
from contextlib import ExitStack

from msgspec import Struct

from shared.base import clock
from shared.base.errors import Code, Refusal
from shared.installation.home import Home
from shared.installation.variables import DATABASE_URL
from shared.processes import locks
from shared.store import backups, file_copies, file_format
from shared.store.file_copies import TableSummary
from shared.store.file_format import MOVED
from shared.store.schema import Schema
from shared.store.store import require_psycopg


class Moved(Struct):
    machine: str
    tables: list[TableSummary]
    backup: str


def move(home: Home) -> Moved:
    """Copy the embedded store into the configured database, back it up, and mark it as moved. This blocks."""
    if not home.is_shared:
        raise Refusal(Code.COPY_FAILED, f"Set {DATABASE_URL} to the database to copy into.")
    if not home.has_embedded_data:
        raise Refusal(Code.COPY_FAILED, f"There is nothing in {home.root} to copy.")
    require_psycopg()
    from shared.store.postgres import loading

    home.make()
    backup = file_copies.dated_path(home.backups, "moved", clock.now())
    with ExitStack() as stack:
        if not locks.shut_out_work(home, stack):
            raise Refusal(Code.COPY_FAILED, Code.STORE_IN_USE.hint)
        try:
            source = stack.enter_context(file_copies.connect(home.database))
            if file_format.read_format(source) == MOVED:
                raise Refusal(Code.COPY_FAILED, f"{home.database} has been copied already.")
            file_format.migrate(source, Schema(), home)
            # The write lock is held to the end, so that no gateway adds a row that the copy would miss.
            source.execute("BEGIN IMMEDIATE")
            file_format.require_known(source)
            with loading.copy_from_sqlite(home, source) as tables:
                backups.take(home, backup)
                source.execute(f"PRAGMA user_version = {MOVED}")
        except sqlite3.Error as error:
            raise Refusal(Code.COPY_FAILED, f"{home.database}: {error}.") from error
        source.execute("COMMIT")
    return Moved(home.machine, tables, str(backup))
