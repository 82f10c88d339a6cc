"""Uvicorn, as both the console and `solar serve` run it: inside our own event loop, with our own signals.

Uvicorn accepts connections until the process has no descriptor left, and it times a connection out only while that
connection is silent after a reply. So we accept connections ourselves. Each is a task under a deadline, which also
covers the TLS handshake and the request's headers. When the server is full, it closes the connection that has been idle
longest.
"""

import asyncio
import logging
import resource
import socket
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, NoReturn

import anyio
import uvicorn
from anyio.abc import TaskGroup
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from shared.base.concurrency import background
from shared.base.limits import KIB

log = logging.getLogger(__name__)

FIRST_REQUEST_SECONDS = 10
# This is longer than a client keeps an idle connection, so the server never closes one that is about to be used.
KEEP_ALIVE_SECONDS = 75
# Every call has a shorter deadline of its own. This one is for a client that does not read its reply.
_REPLY_SECONDS = 300
# Even a full server gives a connection this long to send its request.
_GRACE_SECONDS = 1
_WARNING_INTERVAL_SECONDS = 60
_MOST_CONNECTIONS = 10_000
_HEADER_BYTES = 64 * KIB


@asynccontextmanager
async def serving(
    app: ASGIApp, listener: socket.socket, tls: ssl.SSLContext | None = None, **settings: Any
) -> AsyncIterator[None]:
    """Answer requests until the block ends, and then finish those under way. `settings` go to `uvicorn.Config`."""
    server = _Server(app, tls, settings)
    listener.setblocking(False)
    listener.listen(server.config.backlog)
    async with background() as connections, anyio.create_task_group() as running:
        running.start_soon(server.serve, [])
        async with background() as accepting:
            accepting.start_soon(server.accept_from, listener, connections)
            yield
        listener.close()
        server.should_exit = True


class _Connection(H11Protocol):
    """One connection, with a deadline. It uses h11, because Uvicorn's other parser puts no limit on headers."""

    def __init__(self, server: uvicorn.Server) -> None:
        # Uvicorn gives each request this state, and so the request knows its connection.
        super().__init__(server.config, server.server_state, app_state={"connection": self})
        self.lifetime = anyio.CancelScope()
        self.closed = anyio.Event()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.closed.set()


class _Server(uvicorn.Server):
    def __init__(self, app: ASGIApp, tls: ssl.SSLContext | None, settings: dict[str, Any]) -> None:
        config = uvicorn.Config(
            self._handle_request,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            h11_max_incomplete_event_size=_HEADER_BYTES,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            **settings,
        )
        super().__init__(config)
        self._app = app
        self._tls = tls
        self._capacity = _connection_capacity()
        self._slots = anyio.Semaphore(self._capacity, fast_acquire=True)
        # The time at which each idle connection became idle, in order, with the earliest first.
        self._idle_since: dict[_Connection, float] = {}
        self._next_warning_at = 0.0

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signals alone. Uvicorn would raise them again, and end the process before the audit is flushed."""
        yield

    async def accept_from(self, listener: socket.socket, connections: TaskGroup) -> NoReturn:
        while True:
            await anyio.wait_readable(listener)
            await self._acquire_slot()
            try:
                accepted, _ = listener.accept()
            except (BlockingIOError, ConnectionError):  # The client disconnected before it was accepted.
                self._slots.release()
            except OSError as error:
                self._slots.release()
                self._warn(f"A connection could not be accepted: {error.strerror}.")
                await anyio.sleep(_GRACE_SECONDS)
            else:
                connections.start_soon(self._serve_connection, accepted)

    async def _acquire_slot(self) -> None:
        while True:
            if self._slots.value == 0:
                self._warn(f"All {self._capacity:,} connections are taken, so idle ones are closed early.")
                self._close_longest_idle()
            with anyio.move_on_after(_GRACE_SECONDS):
                return await self._slots.acquire()

    def _close_longest_idle(self) -> None:
        if self._idle_since:
            connection, since = next(iter(self._idle_since.items()))
            connection.lifetime.deadline = since + _GRACE_SECONDS

    async def _serve_connection(self, accepted: socket.socket) -> None:
        """Serve one connection until either side closes it, or its deadline passes."""
        loop = asyncio.get_running_loop()
        connection = _Connection(self)
        self._mark_idle(connection, FIRST_REQUEST_SECONDS)
        try:
            # A failed TLS handshake is an OSError.
            with connection.lifetime, suppress(OSError):
                transport, _ = await loop.connect_accepted_socket(lambda: connection, accepted, ssl=self._tls)
                try:
                    await connection.closed.wait()
                finally:
                    # A plain close would wait for the client to read what is still unsent.
                    transport.abort()
        finally:
            connection.closed.set()
            self._idle_since.pop(connection, None)
            self._slots.release()

    async def _handle_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection: _Connection = scope["state"]["connection"]
        self._idle_since.pop(connection, None)
        connection.lifetime.deadline = anyio.current_time() + _REPLY_SECONDS
        try:
            await self._app(scope, receive, send)
        finally:
            if not connection.closed.is_set():
                self._mark_idle(connection, KEEP_ALIVE_SECONDS)

    def _mark_idle(self, connection: _Connection, seconds: float) -> None:
        now = anyio.current_time()
        self._idle_since[connection] = now
        connection.lifetime.deadline = now + seconds

    def _warn(self, message: str) -> None:
        now = anyio.current_time()
        if now >= self._next_warning_at:
            self._next_warning_at = now + _WARNING_INTERVAL_SECONDS
            log.warning("%s `ulimit -n` sets how many there can be.", message)


def _connection_capacity() -> int:
    """Return how many connections may be open, leaving a quarter of the descriptors for the store and other files."""
    descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if descriptors == resource.RLIM_INFINITY:
        return _MOST_CONNECTIONS
    return min(descriptors * 3 // 4, _MOST_CONNECTIONS)
