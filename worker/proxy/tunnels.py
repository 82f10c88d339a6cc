"""Connections from a run to the other hosts that its task allows."""

import ipaddress
import socket
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import SplitResult, urlsplit

import anyio
import h11
from anyio.abc import ByteStream

from shared.tasks import hosts
from worker.proxy import wire
from worker.proxy.dialer import CONNECT_SECONDS, DEFAULT_PORTS, Dialer, proxy_authorization
from worker.proxy.wire import CONNECTION_ERRORS, HttpConnection

# Cloud machines serve their own credentials at these addresses, as well as at link-local ones.
_METADATA_ADDRESSES = tuple(map(ipaddress.ip_address, ("fd00:ec2::254", "fd20:ce::254", "100.100.100.200")))


class HostRefused(Exception):
    """The message is for the agent, and says why."""


class Tunnels:
    def __init__(self, allowed: tuple[str, ...], dialer: Dialer, on_refusal: Callable[[str], None]) -> None:
        """`on_refusal` is given the entry for `hosts` that would have allowed a refused connection."""
        self.allowed = allowed
        # The model's own host and port. A tunnel to them would go around the checks and the meter.
        self.model_address: tuple[str, int] | None = None
        self._dialer = dialer
        self._on_refusal = on_refusal

    async def connect(self, client: HttpConnection, request: h11.Request) -> None:
        """Answer a CONNECT, and then carry bytes both ways until both sides have finished."""
        host, port = _address_in(f"https://{request.target.decode()}")
        await client.receive_body(0)
        remote, proxy = await self._open("https", host, port)
        if remote is None:
            assert proxy is not None
            remote = await self._dialer.tunnel_through(proxy, host, port)
        async with remote:
            await client.send(h11.Response(status_code=200, headers=[], reason="Connection established"))
            if client.unread_bytes:
                await remote.send(client.unread_bytes)
            await _join(client.stream, remote)

    async def fetch(self, client: HttpConnection, request: h11.Request) -> None:
        """Pass on one plain HTTP request, and its response."""
        host, port = _address_in(request.target.decode())
        url = urlsplit(request.target.decode())
        remote, proxy = await self._open("http", host, port)
        # A server that hosts many names goes by this header, so it must name the host that was allowed.
        authority = host if port == DEFAULT_PORTS["http"] else f"{host}:{port}"
        headers = [(b"host", authority.encode()), *wire.end_to_end(request.headers, without=[b"host"])]
        target = url._replace(scheme="", netloc="", path=url.path or "/").geturl()
        if remote is None:
            assert proxy is not None
            remote = await self._dialer.connect_to_proxy(proxy)
            target = f"http://{authority}{target}"
            headers += proxy_authorization(proxy)
        async with remote:
            server = HttpConnection(remote, h11.CLIENT)
            await server.send(h11.Request(method=request.method, target=target, headers=headers))
            await _copy_body(client, server)
            response = await server.receive_response()
            await client.send(h11.Response(status_code=response.status_code, headers=wire.end_to_end(response.headers)))
            await _copy_body(server, client)

    async def forward_local_port(self, client: ByteStream, port: int) -> None:
        """Join a connection to the same port on the machine's own loopback."""
        async with await self._dialer.connect(hosts.LOCALHOST, port) as remote:
            await _join(client, remote)

    async def _open(self, scheme: str, host: str, port: int) -> tuple[ByteStream | None, SplitResult | None]:
        """Check a host, and return either a connection to it or the owner's proxy that leads to it."""
        if (host, port) == self.model_address:
            raise HostRefused(f"Solar refused {host}: the model is reached only at the address that its CLI was given.")
        if not hosts.allows(self.allowed, host, port):
            # A name that is not allowed is never looked up, because the lookup itself could carry data out.
            entry = hosts.entry_for(host, port)
            if not hosts.is_local(host) and _is_inside_address(host):
                raise HostRefused(f"Solar refused {host}, which is a loopback or link-local address. Use localhost")
            self._on_refusal(entry)
            raise HostRefused(f"Solar's sandbox refused {entry}, because it is not among this task's allowed hosts")
        if hosts.is_local(host):
            return await self._dialer.connect(hosts.LOCALHOST, port), None
        proxy = self._dialer.company_proxy(scheme, host, port)
        if proxy is None:
            return await self._connect_to_any(await _outside_addresses(host, port), port), None
        # Behind a company's proxy, it may be that only the proxy can look the name up.
        with suppress(OSError):
            await _outside_addresses(host, port)
        return None, proxy

    async def _connect_to_any(self, addresses: list[str], port: int) -> ByteStream:
        """Connect to an address that was checked. A second lookup of the name could give another."""
        for address in addresses[:-1]:
            with anyio.move_on_after(CONNECT_SECONDS / 10), suppress(OSError):
                return await self._dialer.connect(address, port)
        return await self._dialer.connect(addresses[-1], port)


def _address_in(url: str) -> tuple[str, int]:
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").removesuffix(".")
        port = parts.port or DEFAULT_PORTS[parts.scheme]
    except ValueError:
        raise HostRefused("Solar's proxy could not read the host and port") from None
    if not hosts.is_name(host):
        raise HostRefused("Solar's proxy takes only a host's name, or an IPv4 address")
    return host, port


async def _outside_addresses(host: str, port: int) -> list[str]:
    """Look a name up, and refuse it if any of its addresses leads back to this machine or its cloud's services."""
    with anyio.fail_after(CONNECT_SECONDS):
        answers = await anyio.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    addresses = list(dict.fromkeys(answer[4][0] for answer in answers))
    if not all(map(is_outside, addresses)):
        raise HostRefused(f"Solar refused {host}, because it resolves to a loopback or link-local address")
    return addresses


def _is_inside_address(host: str) -> bool:
    """Return whether a host is given as an address that no entry of `hosts` could allow."""
    try:
        return not is_outside(host)
    except ValueError:
        return False


def is_outside(address: str) -> bool:
    parsed = ipaddress.ip_address(address)
    if isinstance(parsed, ipaddress.IPv6Address) and parsed.ipv4_mapped is not None:
        parsed = parsed.ipv4_mapped
    is_inside = parsed.is_loopback or parsed.is_link_local or parsed.is_unspecified or parsed.is_multicast
    return not is_inside and parsed not in _METADATA_ADDRESSES


async def _copy_body(source: HttpConnection, destination: HttpConnection) -> None:
    while source.has_more_body:
        await destination.send(h11.Data(await source.receive_body_part()))
    await destination.send(h11.EndOfMessage())


async def _join(first: ByteStream, second: ByteStream) -> None:
    """Carry bytes both ways. A tunnel may be silent for long, so only the end of the run bounds its time."""

    async def carry(source: ByteStream, destination: ByteStream) -> None:
        try:
            async for data in source:
                await destination.send(data)
            await destination.send_eof()
        except (*CONNECTION_ERRORS, NotImplementedError):
            # A TLS stream to the owner's proxy cannot be closed in only one direction.
            tasks.cancel_scope.cancel()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(carry, first, second)
        tasks.start_soon(carry, second, first)
