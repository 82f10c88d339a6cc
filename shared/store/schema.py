"""The store's format, the migrations that lead to it, and which versions of Solar may use it.

A format is the number of the last migration that a store has had. A migration is the file `NNNN_name.sql`, which both
databases take, or the pair `NNNN_name.sqlite.sql` and `NNNN_name.postgresql.sql`. In each, `:now` is the time.

A migration that begins with the line `-- additive` leaves the processes of earlier formats running, so all that they
read and write must go on meaning the same. Any other migration shuts them out. The table `formats` records the oldest
format whose processes may use the store, since an old process cannot know that of a migration it has never seen.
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
    # Under the name of the database that each is written for, or under "" if one serves both.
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
    """What `solar migrate` did. Both formats are the same if there was nothing to do."""

    from_format: int
    to_format: int
    backup: str | None = None


def find_migrations(folder: Path) -> list[Migration]:
    files: dict[str, dict[str, Path]] = {}
    for path in sorted(folder.glob("[0-9]*.sql")):
        name, _, database = path.stem.partition(".")
        files.setdefault(name, {})[database] = path
    for number, (name, forms) in enumerate(files.items(), start=1):
        if not name.startswith(f"{number:04}_") or set(forms) not in ({""}, {"sqlite", "postgresql"}):
            raise ValueError(f"{name} should be migration {number}, as one file or as one for each database")
    return [Migration(number, forms) for number, forms in enumerate(files.values(), start=1)]


MIGRATIONS = find_migrations(Path(__file__).with_name("migrations"))
VERSION = len(MIGRATIONS)


class Schema:
    """What one process knows. It checks every transaction, since a newer Solar may migrate the store under it."""

    def __init__(self) -> None:
        self._migrations = MIGRATIONS
        self.version = len(MIGRATIONS)
        self._last_admitted: int | None = None

    def admit(self, tx: Tx, found: int) -> int:
        """Return the store's format, or refuse a newer one that shuts this process out."""
        if found > self.version and found != self._last_admitted:
            oldest = tx.value("SELECT oldest_usable FROM formats WHERE format = ?", found) or found
            if oldest > self.version:
                raise Refusal(Code.STORE_TOO_NEW if self._last_admitted is None else Code.RESTART_REQUIRED)
        if found >= self.version:
            self._last_admitted = found
        return found

    @property
    def oldest_usable(self) -> int:
        """The oldest format whose processes may use a store of this one."""
        return next(migration.number for migration in reversed(self._migrations) if not migration.is_additive)

    def steps_from(self, tx: Tx, found: int) -> Iterator[Migration]:
        """The migrations that the caller must run in `tx`. After the last, the new format is recorded."""
        yield from self._migrations[found:]
        tx.execute("INSERT INTO formats (format, oldest_usable) VALUES (?, ?)", self.version, self.oldest_usable)
        self._last_admitted = self.version
