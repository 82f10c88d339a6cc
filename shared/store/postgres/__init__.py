"""The driver for a PostgreSQL database that several machines share. Nothing imports it until a URL is set."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from shared.base.concurrency import background
from shared.installation.home import Home
from shared.store.driver import READERS, Driver
from shared.store.postgres.doorbell import NotifyDoorbell
from shared.store.postgres.server import PostgresServer
from shared.store.postgres.session import PostgresSession
from shared.store.postgres.thread import SessionThread


@asynccontextmanager
async def open_driver(home: Home) -> AsyncIterator[Driver]:
    """Open the driver. Each connection is made when it is first needed."""
    server = PostgresServer(home)
    doorbell = NotifyDoorbell(server)
    async with AsyncExitStack() as stack:
        threads = [SessionThread(PostgresSession(server)) for _ in range(1 + READERS)]
        writing, *reading = threads
        for thread in threads:
            stack.push_async_callback(thread.close)
        tasks = await stack.enter_async_context(background())
        tasks.start_soon(doorbell.serve)
        yield Driver(writing=writing, reading=[*reading], listen=doorbell.listen, skew=lambda: server.skew)
