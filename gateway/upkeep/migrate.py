"""Bringing the store to this version's format when a person asks for it."""

import sqlite3

from shared.installation.home import Home
from shared.store import file_copies, file_format
from shared.store.embedded import explain
from shared.store.schema import MigrationResult, Schema
from shared.store.store import require_psycopg


def migrate(home: Home, *, with_backup: bool, force: bool) -> MigrationResult:
    """Migrate the store, whether it is embedded or shared. This blocks."""
    home.make()
    if home.is_shared:
        require_psycopg()
        from shared.store.postgres import migrating

        return migrating.migrate(home, with_backup=with_backup, force=force)
    try:
        with file_copies.connect(home.database) as file:
            file.execute("PRAGMA fullfsync = ON")
            return file_format.migrate(file, Schema(), home if with_backup else None)
    except sqlite3.Error as error:
        raise explain(error) from None
