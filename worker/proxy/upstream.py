"""The model's endpoint, and the connections to it that are kept open between calls."""

import select
import time
from urllib.parse import quote, urlencode, urlsplit

import anyio
import h11
from anyio.abc import SocketAttribute
from msgspec import Struct

from worker.proxy.apis.base import ModelApi
from worker.proxy.dialer import DEFAULT_PORTS, Dialer
from worker.proxy.wire import Headers, HttpConnection

# Servers and routers drop idle connections, some without a word. An older one is not worth the risk.
_REUSE_SECONDS = 50


class Endpoint(Struct, frozen=True):
    """Where a provider's calls go. It is the vendor's API, or whatever the owner has put in its place."""

    api: ModelApi
    # The paths of the API are added to this.
    url: str
    # The owner's additions to every request. They may be secret, so the sandbox never has them.
    headers: dict[str, str] = {}
    query: dict[str, str] = {}


class Upstream:
    def __init__(self, endpoint: Endpoint, dialer: Dialer) -> None:
        self._endpoint = endpoint
        self._dialer = dialer
        self._url = urlsplit(endpoint.url)
        self.address = (self._url.hostname or "", self._url.port or DEFAULT_PORTS[self._url.scheme])
        # Each is kept with the time since which it has been idle.
        self._idle: list[tuple[HttpConnection, float]] = []

    def request_head(self, method: bytes, path: str, query: dict[str, str], headers: Headers) -> h11.Request:
        target = quote(self._url.path.rstrip("/"), safe="/%:@") + path
        query_text = "&".join(filter(None, (self._url.query, urlencode(query | self._endpoint.query))))
        if query_text:
            target += f"?{query_text}"
        host = self._url.netloc.rpartition("@")[2].encode("idna")
        return h11.Request(method=method, target=target, headers=[(b"host", host), *headers])

    async def take(self) -> HttpConnection:
        """Return an idle connection that is still open, or else a new one. Pass it to `put_back` afterwards."""
        while self._idle:
            connection, idle_since = self._idle.pop()
            if time.monotonic() - idle_since < _REUSE_SECONDS and _is_quiet(connection):
                return connection
            await anyio.aclose_forcefully(connection.stream)
        host, port = self.address
        proxy = self._dialer.company_proxy(self._url.scheme, host, port)
        stream = await (self._dialer.tunnel_through(proxy, host, port) if proxy else self._dialer.connect(host, port))
        if self._url.scheme == "https":
            stream = await self._dialer.add_tls(stream, host)
        return HttpConnection(stream, h11.CLIENT)

    async def put_back(self, connection: HttpConnection) -> None:
        """Keep a connection if its exchange ended cleanly. Closing any other tells the vendor to stop the reply."""
        if connection.start_next_exchange():
            self._idle.append((connection, time.monotonic()))
        else:
            await anyio.aclose_forcefully(connection.stream)

    async def aclose(self) -> None:
        while self._idle:
            connection, _ = self._idle.pop()
            await anyio.aclose_forcefully(connection.stream)


def _is_quiet(connection: HttpConnection) -> bool:
    """A server says nothing on an idle connection, except to close it."""
    descriptor = connection.stream.extra(SocketAttribute.raw_socket).fileno()
    if descriptor < 0:
        return False
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    return not poller.poll(0)
