"""Requests to a remote ledger. This module bounds their size, and the caller's deadline bounds their time."""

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
from shared.spend.remote.route import ADDITIONS, RequiredCredential, Route
from shared.spend.remote.routes import REFRESH, ROUTES
from shared.spend.team.keys import KeyOwner

# The most bytes that all the replies to one call's requests may have together.
REPLY_BYTES = limits.MIB

_LONGEST_RETRY_WAIT_SECONDS = 10
_TIMEOUTS = {"timeout": httpx.Timeout(None, connect=10).as_dict()}
_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=limits.CALLS_AT_ONCE, keepalive_expiry=30)
_HEADERS = {
    "accept": "application/json",
    # Compression is refused, because a small compressed body can expand to any size.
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
    # `solar serve` sends the operation's whole result. Any other server's reply is cut to the route's shape.
    data: Any
    is_solar: bool


class LedgerClient:
    """A client for one ledger's URL, which keeps its connections alive between calls."""

    def __init__(self, home: Home, url: str) -> None:
        self.home = home
        self.url = url
        # The owner of each key that has been looked up. A key's owner never changes.
        self.key_owners: dict[str, KeyOwner | None] = {}
        proxy = _proxy_for(url)
        try:
            # An `httpx.AsyncClient` would add only cookies and redirects, so the bare transport is used. Certificates
            # are slow to load, so they are loaded only for https.
            self.transport = httpx.AsyncHTTPTransport(
                verify=urlsplit(url).scheme == "https", limits=_LIMITS, proxy=proxy
            )
        except (OSError, ValueError, ImportError, httpx.InvalidURL):
            raise Refusal(Code.CONFIG_INVALID, "Check the proxy variables, SSL_CERT_FILE and SSL_CERT_DIR.") from None

    async def exchange(self, *, from_environment: bool = True) -> "Exchange":
        return Exchange(self, await credentials.select(self.home, self.url, from_environment=from_environment))

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            await self.transport.aclose()


class Exchange:
    """The requests of one call. They share one credential, and one limit on the bytes of their replies."""

    def __init__(self, client: LedgerClient, credential: Credential | None) -> None:
        self.credential = credential
        self._client = client
        self._bytes_left = REPLY_BYTES

    def require(self, needs: RequiredCredential) -> None:
        """Refuse if the selected credential is not of the kind that a route needs."""
        if needs.kind and self.credential and needs.kind != self.credential.kind:
            raise Refusal(*_WRONG_KIND[needs.kind])

    async def send(self, route: Route, arguments: dict[str, Any]) -> LedgerReply:
        """Send a request and decode its reply. An expired login is refreshed, and a busy server gets one retry."""
        self.require(route.needs)
        response, body = await self._request(route, arguments)
        if response.status_code == 401 and await self._refresh(route):
            response, body = await self._request(route, arguments)
        wait_seconds = _retry_wait(route, response)
        if wait_seconds is not None:
            await anyio.sleep(wait_seconds)
            response, body = await self._request(route, arguments)
        status = response.status_code
        is_solar = ADDITIONS in response.headers
        if route.is_solars_own and not is_solar and status in (200, 404, 405):
            raise Refusal(Code.NOT_OFFERED, status_code=status)
        if not response.is_success:
            raise refusals.from_reply(status, body, is_solar=is_solar)
        with malformed_as(route.invalid):
            return LedgerReply(_decode_reply(route, status, body, is_solar), is_solar)

    async def fetch_key_owner(self) -> KeyOwner | None:
        """Return the project and scope of the selected key, or None if the server does not say."""
        assert self.credential is not None
        self.require(RequiredCredential.KEY)
        owners = self._client.key_owners
        key = self.credential.token
        if key not in owners:
            try:
                with malformed_as(Code.INVALID_READ_RESPONSE):
                    reply = await self.send(ROUTES["ledger.whose_key"], {})
                    owners[key] = msgspec.convert(reply.data, KeyOwner)
            except Refusal as refusal:
                if refusal.status_code != 404:
                    raise
                owners[key] = None
        return owners[key]

    async def _refresh(self, route: Route) -> bool:
        """Renew and store the login. Return False if the request used no login that can be renewed."""
        login = self.credential
        if route.needs is RequiredCredential.NOTHING or login is None or login.refresh_token == login.token:
            return False
        secret = await self.sign_in(REFRESH, {"refresh_token": login.refresh_token})
        client = self._client
        self.credential = await anyio.to_thread.run_sync(credentials.store, client.home, client.url, "login", secret)
        return True

    async def sign_in(self, route: Route, arguments: dict[str, Any]) -> str:
        """Ask for a login, and return it in the form in which it is stored."""
        tokens = (await self.send(route, arguments)).data
        with malformed_as(route.invalid):
            return f"{tokens['access_token']}:{tokens['refresh_token']}"

    async def _request(self, route: Route, arguments: dict[str, Any]) -> tuple[httpx.Response, bytes]:
        message = route.pack(arguments)
        content = None if message.body is None else msgspec.json.encode(message.body)
        if len(content or b"") > limits.REQUEST_BYTES:
            raise Refusal(Code.REQUEST_SIZE_LIMIT)
        # Unlike msgspec, the standard library writes JSON in ASCII, which a header requires.
        headers = _HEADERS | {ADDITIONS: json.dumps(message.additions)}
        if self.credential and route.needs is not RequiredCredential.NOTHING:
            headers["authorization"] = f"Bearer {self.credential.token}"
        request = httpx.Request(
            route.method,
            self._client.url + route.url(message),
            params=tuple(message.query) or None,
            headers=headers,
            content=content,
            extensions=_TIMEOUTS,
        )
        try:
            response = await self._client.transport.handle_async_request(request)
            try:
                return response, await self._read(response)
            finally:
                await response.aclose()
        except (httpx.ConnectError, httpx.ConnectTimeout):
            hint = "It could not be reached, or its certificate is not trusted. Check --api-url."
            raise Refusal(Code.API_ERROR, hint) from None
        except httpx.HTTPError:
            hint = Code.API_ERROR.hint
            if request.url.scheme == "http":
                hint += " If it never answers, it may expect https."
            raise Refusal(Code.API_ERROR, hint) from None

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


def _proxy_for(url: str) -> str | None:
    parts = urlsplit(url)
    # Loopback never goes through a proxy, which would see the key in a plain HTTP request.
    if is_loopback(parts.hostname or "") or proxy_bypass(parts.netloc):
        return None
    proxy = getproxies().get("https") or getproxies().get("all")
    if proxy and "://" not in proxy:
        return f"http://{proxy}"
    return proxy


@contextmanager
def malformed_as(code: Code) -> Iterator[None]:
    """Refuse with `code` if the block fails on a reply that lacks a part, or has a part of the wrong type."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise Refusal(code) from None


def _decode_reply(route: Route, status: int, body: bytes, is_solar: bool) -> Any:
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
    """Return how many seconds to wait before a retry, or None if the request must not be retried."""
    if response.status_code not in route.retried:
        return None
    retry_after = response.headers.get("retry-after")
    if retry_after is None and response.status_code == 503:
        return None
    if retry_after and retry_after.isdecimal():
        return min(float(retry_after), _LONGEST_RETRY_WAIT_SECONDS)
    return 1
