"""Accepting a run's connections, and sending each request to its model or to another host."""

import base64
import hmac
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn

import anyio
import h11
from anyio.abc import SocketListener, SocketStream

from worker.proxy import wire
from worker.proxy.model_calls import ModelRelay
from worker.proxy.tunnels import HostRefused, Tunnels
from worker.proxy.wire import CONNECTION_ERRORS, BodyTooLarge, HttpConnection

log = logging.getLogger(__name__)

PROXY_USER = "solar"

# Each takes two of the worker's file descriptors. Further ones wait in the listener's backlog.
_MAX_CONNECTIONS = 128
_ACCEPT_RETRY_SECONDS = 0.1
_TEXT = [(b"content-type", b"text/plain"), (b"connection", b"close")]


class Proxy:
    def __init__(self, tunnels: Tunnels, password: str | None) -> None:
        """A password is needed where other programs of the machine can reach the listener too."""
        self.tunnels = tunnels
        # This is None until the agent starts, so a setup command can call no model.
        self.model: ModelRelay | None = None
        self._password = password
        self._free_connections = anyio.Semaphore(_MAX_CONNECTIONS, fast_acquire=True)

    async def serve(self, listener: SocketListener) -> NoReturn:
        await self._accept(listener, self._serve_requests)

    async def serve_local_port(self, listener: SocketListener, port: int) -> NoReturn:
        await self._accept(listener, partial(self.tunnels.forward_local_port, port=port))

    async def _accept(self, listener: SocketListener, handle: Callable[[SocketStream], Awaitable[None]]) -> NoReturn:
        async def serve_one(stream: SocketStream) -> None:
            try:
                async with stream:
                    await handle(stream)
            except* CONNECTION_ERRORS:
                pass
            except* Exception:
                log.exception("The proxy failed on a connection, and closed it.")
            finally:
                self._free_connections.release()

        async with anyio.create_task_group() as connections:
            while True:
                try:
                    stream = await listener.accept()
                except OSError:
                    # The worker is out of file descriptors, or the client has already gone.
                    await anyio.sleep(_ACCEPT_RETRY_SECONDS)
                    continue
                try:
                    await self._free_connections.acquire()
                except BaseException:
                    await anyio.aclose_forcefully(stream)
                    raise
                connections.start_soon(serve_one, stream)
        raise AssertionError("Only cancellation ends the loop.")

    async def _serve_requests(self, stream: SocketStream) -> None:
        client = HttpConnection(stream, h11.SERVER)
        while True:
            request = await client.receive_request()
            if request.method == b"CONNECT" or request.target.startswith(b"http://"):
                await self._reach_host(client, request)
            elif self.model is not None:
                await self.model.call(client, request)
            else:
                await _refuse(client, request, 404, "This command has no model to call")
            if not client.start_next_exchange():
                return

    async def _reach_host(self, client: HttpConnection, request: h11.Request) -> None:
        if not self._has_password(request):
            await client.respond(407, b"", [(b"proxy-authenticate", b'Basic realm="solar"'), (b"connection", b"close")])
            return
        try:
            if request.method == b"CONNECT":
                await self.tunnels.connect(client, request)
            else:
                await self.tunnels.fetch(client, request)
        except HostRefused as refusal:
            await _refuse(client, request, 403, str(refusal))
        except (*CONNECTION_ERRORS, BodyTooLarge):
            if client.can_respond:
                await _refuse(client, request, 502, "Solar allows this host, but could not reach it")

    def _has_password(self, request: h11.Request) -> bool:
        if self._password is None:
            return True
        expected = b"Basic " + base64.b64encode(f"{PROXY_USER}:{self._password}".encode())
        return hmac.compare_digest(wire.header(request, b"proxy-authorization"), expected)


async def _refuse(client: HttpConnection, request: h11.Request, status: int, why: str) -> None:
    """Most tools show only the status line of a refused CONNECT, so the reason is in that as well as in the body."""
    body = b"" if request.method == b"HEAD" else f"{why}.\n".encode()
    with suppress(*CONNECTION_ERRORS):
        await client.respond(status, body, _TEXT, reason=why)
