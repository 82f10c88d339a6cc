"""What the store needs of a database. Batches, savepoints, rules and migrations are the same for every driver."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol, TypeVar

from msgspec import Struct

from shared.store.tx import Tx

T = TypeVar("T")

# Enough that one slow report delays no other read.
READERS = 3
# Some conflicts skip the database's own wait (SQLite's switch to WAL is one), so a retry always pauses.
RETRY_SECONDS = 0.002


class NotMigrated(Exception):
    pass


class ConstraintFailed(Exception):
    """The database turned a commit down for what it held. This is a fault in a rule, and nothing was written."""


class Session(Protocol):
    """One connection. Everything here blocks."""

    # How far the database's clock was ahead of this machine's when the transaction began, in microseconds.
    skew: int

    @property
    def in_transaction(self) -> bool: ...

    def begin_reading(self) -> Tx:
        """Take a snapshot. A store that `begin_writing` would migrate raises `NotMigrated`."""

    def begin_writing(self) -> Tx:
        """Take the one write lock. A new store gets its tables, and an embedded one is brought up to date."""

    def begin_appending(self) -> Tx:
        """Begin to write without the write lock, where the database allows that."""

    def commit(self, topics: set[str]) -> None:
        """Make the transaction durable, and ring the doorbell. A deferred constraint raises `ConstraintFailed`."""

    def end(self) -> None:
        """Let go of whatever is open and uncommitted."""

    def tidy(self) -> None:
        """Remove what the driver keeps for itself, and needs no longer."""

    def is_transient(self, error: Exception) -> bool:
        """Whether nothing was committed, and the same transaction is worth trying again."""

    def explain(self, error: Exception) -> Exception:
        """Turn trouble with the database into a refusal. A rule's own exception stays as it is."""


class Connection(Protocol):
    """A session on its own thread."""

    load: int

    async def run(self, function: Callable[..., T], *arguments: object) -> T:
        """Call `function(session, *arguments)` there: one hop, however many statements it holds."""


class Bell(Protocol):
    async def wait(self, seconds: float) -> None:
        """Return when rung since the last wait, or after `seconds`."""


class Driver(Struct, frozen=True, kw_only=True):
    writing: Connection
    reading: list[Connection]
    # Enter it before the first read, so that no commit falls between the read and the wait.
    listen: Callable[[str], AbstractContextManager[Bell]]
    # A session that never waits, and so may be used on the event loop.
    glancing: Session | None = None
    # The latest that any session has seen. Only a database that machines share has a clock of its own.
    skew: Callable[[], int] | None = None
