"""Opening connections out of the machine, by the owner's own proxy and certificate settings."""

import base64
import ssl
from functools import cache
from pathlib import Path
from urllib.parse import SplitResult, unquote, urlsplit

import anyio
import h11
from anyio.abc import ByteStream
from anyio.streams.tls import TLSStream

from shared.installation.variables import CERTIFICATES
from worker.proxy.wire import Headers, HttpConnection

CONNECT_SECONDS = 30
DEFAULT_PORTS = {"http": 80, "https": 443}

_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


class Dialer:
    def __init__(self, variables: dict[str, str]) -> None:
        """`variables` are those that the agent's CLI would have outside the sandbox."""
        self._proxies = {
            scheme: url
            for scheme in ("http", "https", "all", "no")
            if (url := variables.get(f"{scheme}_proxy") or variables.get(f"{scheme.upper()}_PROXY"))
        }
        self._certificate_paths = tuple(variables[name] for name in CERTIFICATES if variables.get(name))

    def company_proxy(self, scheme: str, host: str, port: int) -> SplitResult | None:
        """Return the proxy through which the owner reaches this host, if there is one."""
        url = self._proxies.get(scheme) or self._proxies.get("all")
        if url is None or host in _LOOPBACK_NAMES:
            return None
        # Few owners have a proxy, and this module is slow to load.
        from urllib import request

        if request.proxy_bypass_environment(f"{host}:{port}", self._proxies):  # type: ignore[attr-defined]
            return None
        proxy = urlsplit(url if "://" in url else f"http://{url}")
        if proxy.scheme not in DEFAULT_PORTS or not proxy.hostname:
            raise OSError(f"Solar can use only an http or https proxy, and {scheme.upper()}_PROXY names neither")
        return proxy

    async def connect(self, host: str, port: int, *, with_tls: bool = False) -> ByteStream:
        """Connect straight to a host."""
        with anyio.fail_after(CONNECT_SECONDS):
            stream = await anyio.connect_tcp(host, port)
        return await self.add_tls(stream, host) if with_tls else stream

    async def connect_to_proxy(self, proxy: SplitResult) -> ByteStream:
        port = proxy.port or DEFAULT_PORTS[proxy.scheme]
        return await self.connect(proxy.hostname or "", port, with_tls=proxy.scheme == "https")

    async def tunnel_through(self, proxy: SplitResult, host: str, port: int) -> ByteStream:
        """Ask the owner's proxy for a tunnel to a host."""
        connection = HttpConnection(await self.connect_to_proxy(proxy), h11.CLIENT)
        target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        headers = [(b"host", target.encode()), *proxy_authorization(proxy)]
        try:
            with anyio.fail_after(CONNECT_SECONDS):
                await connection.send(h11.Request(method="CONNECT", target=target, headers=headers), h11.EndOfMessage())
                response = await connection.receive_response()
            if not 200 <= response.status_code < 300:
                raise OSError(f"the proxy {proxy.hostname} answered {response.status_code}")
        except BaseException:
            await anyio.aclose_forcefully(connection.stream)
            raise
        return connection.stream

    async def add_tls(self, stream: ByteStream, host: str) -> ByteStream:
        """Start TLS on a stream, which is closed if that fails."""
        try:
            context = await anyio.to_thread.run_sync(_tls_context, self._certificate_paths)
            with anyio.fail_after(CONNECT_SECONDS):
                # HTTP marks the end of each message itself, and many servers close without TLS's own closing message.
                return await TLSStream.wrap(stream, hostname=host, ssl_context=context, standard_compatible=False)
        except BaseException:
            await anyio.aclose_forcefully(stream)
            raise


def proxy_authorization(proxy: SplitResult) -> Headers:
    """Return the header for the user and password in a proxy's URL, if it has them."""
    if proxy.username is None:
        return []
    user_and_password = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
    return [(b"proxy-authorization", b"Basic " + base64.b64encode(user_and_password.encode()))]


@cache
def _tls_context(certificate_paths: tuple[str, ...]) -> ssl.SSLContext:
    """Trust what any of the agent CLIs would: the system's authorities, Mozilla's, and those that the owner names."""
    import certifi

    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    # From Python 3.13 this is on by default, and it rejects many a company's authority that the CLIs accept.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    for path in certificate_paths:
        if Path(path).is_dir():
            context.load_verify_locations(capath=path)
        elif Path(path).is_file():
            context.load_verify_locations(cafile=path)
    return context
