"""The store's format, the migrations that lead to it, and which versions of Solar may use it.

A format is the number of the last migration that a store has had. A migration is the file `NNNN_name.sql`, which both
databases take, or the pair `NNNN_name.sqlite.sql` and `NNNN_name.postgresql.sql`. In each, `:now` is the time.

A migration that begins with the line `-- additive` lets processes of earlier formats keep running, so everything that
they read and write must keep its meaning. Any other migration shuts them out. The table `formats` records the oldest
format whose processes may use the store, because an old process cannot tell whether a migration that it has never seen
is additive.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal, TypeAlias

from msgspec import Struct

from shared.base import clock
from shared.base.errors import Code, Refusal
from shared.store import sql_text
from shared.store.tx import Tx

Database: TypeAlias = Literal["sqlite", "postgresql"]

_ADDITIVE = "-- additive\n"


class Migration(Struct, frozen=True):
    number: int
    # The migration's files, keyed by the database that each is written for, or by "" if one file serves both.
    files: dict[str, Path]

    @property
    def is_additive(self) -> bool:
        return all(path.read_text("utf-8").startswith(_ADDITIVE) for path in self.files.values())

    @property
    def serves_both(self) -> bool:
        return "" in self.files

    def script(self, database: Database) -> str:
        script = self.files["" if self.serves_both else database].read_text("utf-8")
        now = str(clock.now())
        return sql_text.substitute(r"(?<!:):now\b", lambda _: now, script)

    def failure(self, cause: object) -> Refusal:
        return Refusal(Code.MIGRATION_FAILED, f"Migration {self.number}: {cause}. {Code.MIGRATION_FAILED.hint}")


class MigrationResult(Struct, frozen=True):
    """What `solar migrate` did. The two formats are equal if there was nothing to do."""

    from_format: int
    to_format: int
    backup: str | None = None


def find_migrations(folder: Path) -> list[Migration]:
    files: dict[str, dict[str, Path]] = {}
    for path in sorted(folder.glob("[0-9]*.sql")):
        name, _, database = path.stem.partition(".")
        files.setdefault(name, {})[database] = path
    for number, (name, variants) in enumerate(files.items(), start=1):
        if not name.startswith(f"{number:04}_") or set(variants) not in ({""}, {"sqlite", "postgresql"}):
            raise ValueError(f"{name} should be migration {number}, as one file or as one for each database")
    return [Migration(number, variants) for number, variants in enumerate(files.values(), start=1)]


MIGRATIONS = find_migrations(Path(__file__).with_name("migrations"))
VERSION = len(MIGRATIONS)


class Schema:
    """The formats that one process knows. Every transaction is checked, since a newer Solar may migrate the store."""

    def __init__(self) -> None:
        self._migrations = MIGRATIONS
        self.version = len(MIGRATIONS)
        self._last_admitted: int | None = None

    def admit(self, tx: Tx, stored_format: int) -> int:
        """Return `stored_format`, or refuse if it is a newer format that shuts this process out."""
        if stored_format > self.version and stored_format != self._last_admitted:
            oldest = tx.value("SELECT oldest_usable FROM formats WHERE format = ?", stored_format) or stored_format
            if oldest > self.version:
                raise Refusal(Code.STORE_TOO_NEW if self._last_admitted is None else Code.RESTART_REQUIRED)
        if stored_format >= self.version:
            self._last_admitted = stored_format
        return stored_format

    @property
    def oldest_usable(self) -> int:
        """The oldest format whose processes may use a store of the current format."""
        return next(migration.number for migration in reversed(self._migrations) if not migration.is_additive)

    def steps_from(self, tx: Tx, stored_format: int) -> Iterator[Migration]:
        """Yield the migrations that the caller must run in `tx`, and record the new format after the last one."""
        yield from self._migrations[stored_format:]
        tx.execute("INSERT INTO formats (format, oldest_usable) VALUES (?, ?)", self.version, self.oldest_usable)
        self._last_admitted = self.version
