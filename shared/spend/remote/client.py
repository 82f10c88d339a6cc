"""Requests to a remote ledger. Each is bounded in size here, and in time by its caller's deadline."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import anyio
import httpx
import msgspec
from msgspec import Struct

from shared import __version__
from shared.base import limits
from shared.base.errors import Code, Refusal
from shared.installation.home import Home
from shared.spend.remote import credentials, is_loopback, refusals
from shared.spend.remote.credentials import Credential
from shared.spend.remote.route import ADDITIONS, Needs, Route
from shared.spend.remote.routes import REFRESH, ROUTES
from shared.spend.team.keys import KeyOwner

# For all of one call's requests together.
REPLY_BYTES = limits.MIB

_LONGEST_RETRY_WAIT_SECONDS = 10
_TIMEOUTS = {"timeout": httpx.Timeout(None, connect=10).as_dict()}
_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=limits.CALLS_AT_ONCE, keepalive_expiry=30)
_HEADERS = {
    "accept": "application/json",
    # A few compressed bytes can stand for any number.
    "accept-encoding": "identity",
    "content-type": "application/json",
    "user-agent": f"solar/{__version__}",
}
_WRONG_KIND = {
    "key": (Code.PROJECT_KEY_REQUIRED, None),
    "login": (
        Code.AUTHENTICATION_REQUIRED,
        "This needs a login, and a key is selected. Unset SOLAR_API_KEY; for a stored key, `logout` and then `login`.",
    ),
}


class LedgerReply(Struct, frozen=True):
    # From `solar serve`, the operation's whole result. From any other server, the fields of the route's shape.
    data: Any
    is_solar: bool


class LedgerClient:
    """One ledger's URL, with the connections that are kept alive to it."""

    def __init__(self, home: Home, url: str) -> None:
        self.home = home
        self.url = url
        # Whose a key is never changes.
        self.keys: dict[str, KeyOwner | None] = {}
        parts = urlsplit(url)
        # Loopback goes through no proxy, which would be shown the key of a plain request.
        is_direct = is_loopback(parts.hostname or "") or proxy_bypass(parts.netloc)
        proxy = None if is_direct else getproxies().get("https") or getproxies().get("all")
        try:
            # A client on top of this would add only cookies and redirects. Certificates are slow to load.
            self.transport = httpx.AsyncHTTPTransport(
                verify=parts.scheme == "https",
                limits=_LIMITS,
                proxy=proxy and (proxy if "://" in proxy else f"http://{proxy}"),
            )
        except (OSError, ValueError, ImportError, httpx.InvalidURL):
            raise Refusal(Code.CONFIG_INVALID, "Check the proxy variables, SSL_CERT_FILE and SSL_CERT_DIR.") from None

    async def exchange(self, *, from_environment: bool = True) -> "Exchange":
        return Exchange(self, await credentials.select(self.home, self.url, from_environment=from_environment))

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            await self.transport.aclose()


class Exchange:
    """The requests of one call. They share one identity, and one allowance of bytes."""

    def __init__(self, server: LedgerClient, credential: Credential | None) -> None:
        self.credential = credential
        self._server = server
        self._bytes_left = REPLY_BYTES

    def require(self, needs: Needs) -> None:
        if needs.kind and self.credential and needs.kind != self.credential.kind:
            raise Refusal(*_WRONG_KIND[needs.kind])

    async def send(self, route: Route, arguments: dict[str, Any]) -> LedgerReply:
        self.require(route.needs)
        response, body = await self._request(route, arguments)
        if response.status_code == 401 and await self._refresh(route):
            response, body = await self._request(route, arguments)
        if (seconds := _retry_wait(route, response)) is not None:
            await anyio.sleep(seconds)
            response, body = await self._request(route, arguments)
        status, is_solar = response.status_code, ADDITIONS in response.headers
        if route.is_solars_own and not is_solar and status in (200, 404, 405):
            raise Refusal(Code.NOT_OFFERED, status_code=status)
        if not response.is_success:
            raise refusals.from_reply(status, body, is_solar=is_solar)
        with malformed_as(route.invalid):
            return LedgerReply(_data(route, status, body, is_solar), is_solar)

    async def whose_key(self) -> KeyOwner | None:
        """None if the server does not say."""
        assert self.credential is not None
        self.require(Needs.KEY)
        known, key = self._server.keys, self.credential.token
        if key not in known:
            try:
                with malformed_as(Code.INVALID_READ_RESPONSE):
                    known[key] = msgspec.convert((await self.send(ROUTES["ledger.whose_key"], {})).data, KeyOwner)
            except Refusal as refusal:
                if refusal.status_code != 404:
                    raise
                known[key] = None
        return known[key]

    async def _refresh(self, route: Route) -> bool:
        login = self.credential
        if route.needs is Needs.NOTHING or login is None or login.refresh_token == login.token:
            return False
        secret = await self.sign_in(REFRESH, {"refresh_token": login.refresh_token})
        server = self._server
        self.credential = await anyio.to_thread.run_sync(credentials.store, server.home, server.url, "login", secret)
        return True

    async def sign_in(self, route: Route, arguments: dict[str, Any]) -> str:
        """Returns the login, as it is stored."""
        tokens = (await self.send(route, arguments)).data
        with malformed_as(route.invalid):
            return f"{tokens['access_token']}:{tokens['refresh_token']}"

    async def _request(self, route: Route, arguments: dict[str, Any]) -> tuple[httpx.Response, bytes]:
        message = route.pack(arguments)
        content = None if message.body is None else msgspec.json.encode(message.body)
        if len(content or b"") > limits.REQUEST_BYTES:
            raise Refusal(Code.REQUEST_SIZE_LIMIT)
        # The standard library's JSON is ASCII, as a header must be.
        headers = _HEADERS | {ADDITIONS: json.dumps(message.additions)}
        if self.credential and route.needs is not Needs.NOTHING:
            headers["authorization"] = f"Bearer {self.credential.token}"
        request = httpx.Request(
            route.method,
            self._server.url + route.url(message),
            params=tuple(message.query) or None,
            headers=headers,
            content=content,
            extensions=_TIMEOUTS,
        )
        try:
            response = await self._server.transport.handle_async_request(request)
            try:
                return response, await self._read(response)
            finally:
                await response.aclose()
        except (httpx.ConnectError, httpx.ConnectTimeout):
            hint = "It could not be reached, or its certificate is not trusted. Check --api-url."
            raise Refusal(Code.API_ERROR, hint) from None
        except httpx.HTTPError:
            doubt = " If it never answers, it may expect https." if request.url.scheme == "http" else ""
            raise Refusal(Code.API_ERROR, Code.API_ERROR.hint + doubt) from None

    async def _read(self, response: httpx.Response) -> bytes:
        if response.headers.get("content-encoding", "identity").lower() != "identity":
            raise Refusal(Code.RESPONSE_ENCODING_UNSUPPORTED)
        body = bytearray()
        async for chunk in response.aiter_raw():
            self._bytes_left -= len(chunk)
            if self._bytes_left < 0:
                raise Refusal(Code.RESPONSE_SIZE_LIMIT)
            body += chunk
        return bytes(body)


@contextmanager
def malformed_as(code: Code) -> Iterator[None]:
    """For reading a server's reply, any part of which may be missing or of the wrong kind."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise Refusal(code) from None


def _data(route: Route, status: int, body: bytes, is_solar: bool) -> Any:
    if is_solar:
        return msgspec.json.decode(body, type=dict)
    if route.reply is None:
        if status != route.status:
            raise ValueError("another status than the route's")
        return None
    if route.items is None:
        return route.reply.cut(msgspec.json.decode(body))
    return {route.items: route.reply.cut_each(msgspec.json.decode(body, type=list))}


def _retry_wait(route: Route, response: httpx.Response) -> float | None:
    asked = response.headers.get("retry-after")
    if response.status_code not in route.retried or (asked is None and response.status_code == 503):
        return None
    return min(float(asked), _LONGEST_RETRY_WAIT_SECONDS) if asked and asked.isdecimal() else 1
