"""Running rules against the database: `write` for those that change it, `read` for those that do not."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from operator import attrgetter
from typing import TypeVar, TypeVarTuple

import anyio

from shared.base import clock
from shared.base.clock import Instant
from shared.base.concurrency import background
from shared.base.errors import Code, Refusal
from shared.installation.home import Home
from shared.store import embedded
from shared.store.driver import RETRY_SECONDS, Driver, NotMigrated, Session
from shared.store.tx import Tx
from shared.store.writer import Writer

T = TypeVar("T")
Ts = TypeVarTuple("Ts")


class _TryAgain(Exception):
    """A transaction failed for a transient reason, and committed nothing."""


class Store:
    def __init__(self, driver: Driver, writer: Writer, now: Callable[[], Instant]) -> None:
        self._driver = driver
        self._writer = writer
        self.listen = driver.listen
        self.is_shared = driver.skew is not None
        # How far the database's clock is ahead of this machine's. `self.now` follows the database's clock.
        self.skew: Callable[[], int] = driver.skew or (lambda: 0)
        self.now: Callable[[], Instant] = now
        if self.is_shared:
            self.now = lambda: now() + self.skew()

    @property
    def is_writing(self) -> bool:
        return self._driver.writing.load > 0

    async def write(self, rule: Callable[[Tx, *Ts, Instant], T], *arguments: *Ts) -> T:
        """Run `rule(tx, *arguments, now)` under the write lock, and return its result once that is durable.

        If the rule raises, its changes are undone. If the caller is cancelled, a rule that has not begun
        never runs, and one that has begun finishes.
        """
        return await self._writer.submit(lambda tx, now: rule(tx, *arguments, now))

    async def read(self, query: Callable[[Tx, *Ts], T], *arguments: *Ts) -> T:
        """Run `query(tx, *arguments)` on one snapshot. It waits for no writer."""
        return await self._run_on_reader(_in_snapshot, query, arguments)

    async def append(self, rule: Callable[[Tx, *Ts], None], *arguments: *Ts) -> None:
        """Run `rule(tx, *arguments)` durably. On PostgreSQL this uses neither the write lock nor the writer.

        Use it for bulky rows that nobody else writes and that no rule bases a decision on. The rule must be safe to run
        twice.
        """
        await self._run_on_reader(_append, rule, arguments)

    async def read_inline(self, query: Callable[[Tx, *Ts], T], *arguments: *Ts) -> T:
        """Do what `read` does, for a query that fetches a few rows by key and does no other I/O.

        On SQLite the query runs on the event loop, because it takes a fraction of the time that waking a thread does.
        Its connection never waits for a lock. If it would have to, `read` takes over.
        """
        session = self._driver.inline_session
        if session is not None:
            try:
                return _in_snapshot(session, query, arguments)
            except (NotMigrated, _TryAgain):
                pass
        return await self.read(query, *arguments)

    async def tidy(self) -> None:
        """Have the driver remove its own leftovers. Nothing is done if the database is busy."""
        with suppress(_TryAgain):
            await self._driver.writing.run(_tidy)

    async def _run_on_reader(self, function: Callable[..., T], *arguments: object) -> T:
        """Run a function on the least busy reading connection, and retry it after a transient failure."""
        while True:
            connection = min(self._driver.reading, key=attrgetter("load"))
            try:
                return await connection.run(function, *arguments)
            except NotMigrated:
                # Any write, even an empty one, migrates the store first.
                await self.write(lambda tx, now: None)
            except _TryAgain:
                await anyio.sleep(RETRY_SECONDS)


def _in_snapshot(session: Session, query: Callable[..., T], arguments: tuple[object, ...]) -> T:
    try:
        return query(session.begin_reading(), *arguments)
    except Exception as error:
        raise _translate_error(session, error) from None
    finally:
        session.end()


def _append(session: Session, rule: Callable[..., None], arguments: tuple[object, ...]) -> None:
    try:
        tx = session.begin_appending()
        rule(tx, *arguments)
        session.commit(tx.topics)
    except Exception as error:
        raise _translate_error(session, error) from None
    finally:
        session.end()


def _tidy(session: Session) -> None:
    try:
        session.tidy()
    except Exception as error:
        raise _translate_error(session, error) from None


def _translate_error(session: Session, error: Exception) -> Exception:
    return _TryAgain() if session.is_transient(error) else session.explain(error)


@asynccontextmanager
async def open_store(home: Home, now: Callable[[], Instant] = clock.now) -> AsyncIterator[Store]:
    """Open the database. This waits for no lock or server: the first read or write checks the version and migrates."""
    home.make()
    async with _open_driver(home) as driver, background() as tasks:
        writer = Writer(driver.writing, now)
        tasks.start_soon(writer.serve)
        yield Store(driver, writer, now)


def _open_driver(home: Home) -> AbstractAsyncContextManager[Driver]:
    if not home.is_shared:
        return embedded.open_driver(home)
    require_psycopg()
    from shared.store import postgres

    return postgres.open_driver(home)


def require_psycopg() -> None:
    try:
        import psycopg  # noqa: F401
    except ImportError:
        hint = "SOLAR_DATABASE_URL needs the `postgres` extra. Install Solar again, as `.[postgres]`."
        raise Refusal(Code.CONFIG_INVALID, hint) from None
