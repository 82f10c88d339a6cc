"""What the store needs of a database. Batches, savepoints, rules and migrations are the same for every driver."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol, TypeVar

from msgspec import Struct

from shared.store.tx import Tx

T = TypeVar("T")

# There are enough reading connections that one slow report delays no other read.
READERS = 3
# Some conflicts skip the database's own wait (SQLite's switch to WAL is one), so a retry always pauses.
RETRY_SECONDS = 0.002


class NotMigrated(Exception):
    """The store must be created or migrated, by a write, before it can be read."""


class ConstraintFailed(Exception):
    """A deferred constraint failed at commit. This is a fault in a rule, and nothing was written."""


class Session(Protocol):
    """One database connection. Every method blocks."""

    # How far the database's clock was ahead of this machine's when the transaction began, in microseconds.
    skew: int

    @property
    def in_transaction(self) -> bool: ...

    def begin_reading(self) -> Tx:
        """Begin a read-only snapshot. Raise `NotMigrated` if `begin_writing` would have to migrate the store."""

    def begin_writing(self) -> Tx:
        """Take the one write lock. A new store gets its tables, and an embedded one is brought up to date."""

    def begin_appending(self) -> Tx:
        """Begin to write without the write lock, where the database allows that."""

    def commit(self, topics: set[str]) -> None:
        """Make the transaction durable, and ring the doorbell. A deferred constraint raises `ConstraintFailed`."""

    def end(self) -> None:
        """End the open transaction, if there is one, discarding its changes."""

    def tidy(self) -> None:
        """Remove the driver's own bookkeeping data that is no longer needed."""

    def is_transient(self, error: Exception) -> bool:
        """Return whether nothing was committed and the same transaction is worth trying again."""

    def explain(self, error: Exception) -> Exception:
        """Turn a database failure into a refusal. A rule's own exception is returned unchanged."""


class Connection(Protocol):
    """A session on its own thread."""

    # The number of calls that are running or waiting on this connection.
    load: int

    async def run(self, function: Callable[..., T], *arguments: object) -> T:
        """Call `function(session, *arguments)` on the thread. It costs one thread switch for all its statements."""


class Bell(Protocol):
    async def wait(self, seconds: float) -> None:
        """Return once the bell has been rung since the last wait, or after `seconds`."""


class Driver(Struct, frozen=True, kw_only=True):
    """The open connections to one database, and its doorbell."""

    writing: Connection
    reading: list[Connection]
    # Listens for a topic. Enter it before the first read, so that no commit is missed between a read and a wait.
    listen: Callable[[str], AbstractContextManager[Bell]]
    # The session for `Store.read_inline`. It never waits for a lock, so it may be used on the event loop.
    inline_session: Session | None = None
    # Returns the latest clock skew that any session has seen. Only a shared database has a clock of its own.
    skew: Callable[[], int] | None = None
