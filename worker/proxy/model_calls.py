"""Forwarding one call from a run to its model: check it, admit it, send it, and meter the reply as it streams back."""

import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Protocol
from urllib.parse import parse_qsl

import anyio
import h11

from shared.base.limits import MIB
from worker.proxy import request_body, wire
from worker.proxy.apis.base import CallRefused, ModelReply, ModelRequest, RefusalKind
from worker.proxy.reply_body import ReplyBody
from worker.proxy.upstream import Endpoint, Upstream
from worker.proxy.wire import CONNECTION_ERRORS, BodyTooLarge, Headers, HttpConnection

# The vendors take no more than this.
_MAX_REQUEST_BYTES = 32 * MIB
_MAX_ERROR_BYTES = 1 * MIB
# Each call holds its request in memory. Further ones wait.
_MAX_CALLS = 16
_RETRY_AFTER_DIGITS = 9

_CREDENTIAL_HEADERS = (b"authorization", b"x-api-key", b"x-goog-api-key", b"api-key")
# Any other header is dropped. Some gateways take a header for the URL to which they should send the request.
_COMMON_HEADERS = (b"accept", b"user-agent", b"x-stainless-")
_QUERY_KEYS = ("beta", "alt", "client_version")
_JSON = (b"content-type", b"application/json")


class RunCredential(Protocol):
    """What a run shows to the proxy, and what the proxy then shows to the vendor."""

    def accepts(self, token: str) -> bool: ...

    async def headers_for(self, token: str) -> dict[str, str]:
        """Return the headers that authenticate a call which came with this accepted token."""

    async def renew(self) -> None:
        """The vendor has rejected the credential. Look for a newer one, before the CLI hears of that and retries."""


class CallBudget(Protocol):
    def metering(self, request: ModelRequest, reply: ModelReply) -> AbstractAsyncContextManager[None]:
        """Admit a call or raise `CallRefused`. However the block ends, charge what `reply` then says."""


class ModelRelay:
    def __init__(
        self,
        endpoint: Endpoint,
        upstream: Upstream,
        credential: RunCredential,
        budget: CallBudget,
        *,
        screen: Callable[[bytes], Awaitable[None]],
        on_refusal: Callable[[CallRefused], None],
        on_status: Callable[[int, int | None], None],
        allows_search: bool,
    ) -> None:
        """`screen` raises `CallRefused` for a request that holds a secret.

        `on_status` gets each reply's status and its Retry-After in seconds. It may raise `CallRefused` too.
        """
        self._endpoint = endpoint
        self._api = endpoint.api
        self._upstream = upstream
        self._credential = credential
        self._budget = budget
        self._screen = screen
        self._on_refusal = on_refusal
        self._on_status = on_status
        self._allows_search = allows_search
        self._free_calls = anyio.Semaphore(_MAX_CALLS, fast_acquire=True)

    async def call(self, client: HttpConnection, head: h11.Request) -> None:
        async with self._free_calls:
            try:
                await self._check_and_forward(client, head)
            except CallRefused as refusal:
                self._on_refusal(refusal)
                status, body = self._api.error_reply(refusal)
                await client.respond(status, b"" if head.method == b"HEAD" else body, [_JSON])

    async def _check_and_forward(self, client: HttpConnection, head: h11.Request) -> None:
        try:
            body = await client.receive_body(_MAX_REQUEST_BYTES)
        except BodyTooLarge:
            raise CallRefused(
                RefusalKind.POLICY, f"A request may have {_MAX_REQUEST_BYTES // MIB} MiB at most."
            ) from None
        path, _, query_text = head.target.decode().partition("?")
        check = self._api.route(head.method.decode(), path)
        token = self._token_in(head)
        await self._screen(body)
        document = request_body.parse(body)
        request = check(document, path, len(body))
        if request.uses_search and not self._allows_search:
            raise CallRefused(RefusalKind.POLICY, "Web search is off. A task has it only with web_search.")
        if request.rewritten_body is not None:
            body = request.rewritten_body
        # The parsed form is several times the size of the body, and the call may take minutes.
        del document

        secret_headers = self._endpoint.headers | await self._credential.headers_for(token)
        query = {key: value for key, value in parse_qsl(query_text) if key in _QUERY_KEYS}
        headers = self._headers_for(head, secret_headers, len(body))
        upstream_head = self._upstream.request_head(head.method, path, query, headers)
        reply = self._api.new_reply(path)
        async with self._budget.metering(request, reply):
            await self._exchange(client, upstream_head, body, reply, list(secret_headers.values()))

    def _token_in(self, head: h11.Request) -> str:
        """Return the run's own credential. A call under any other would put the run's data in a stranger's account."""
        values = [value for name, value in head.headers if name in _CREDENTIAL_HEADERS]
        tokens = {value.removeprefix(b"Bearer ").decode("latin-1") for value in values if value}
        if not tokens or not all(map(self._credential.accepts, tokens)):
            raise CallRefused(RefusalKind.POLICY, "A call must carry this run's own credential, and no other.")
        return tokens.pop()

    def _headers_for(self, head: h11.Request, secret_headers: dict[str, str], body_bytes: int) -> Headers:
        added = {name.lower().encode(): value.encode() for name, value in secret_headers.items()}
        # The meter reads the reply, so that must not be compressed.
        added[b"accept-encoding"] = b"identity"
        if head.method == b"POST":
            added |= dict([_JSON, (b"content-length", b"%d" % body_bytes)])
        prefixes = (*_COMMON_HEADERS, *self._api.header_prefixes)
        passed = [(name, value) for name, value in head.headers if name.startswith(prefixes) and name not in added]
        return [*passed, *added.items()]

    async def _exchange(
        self, client: HttpConnection, head: h11.Request, body: bytes, reply: ModelReply, secrets: list[str]
    ) -> None:
        try:
            server = await self._upstream.take()
        except CONNECTION_ERRORS as error:
            raise self._unreachable(error) from None
        try:
            try:
                await server.send(head, h11.Data(body), h11.EndOfMessage())
                reply.sent_at = time.monotonic()
                response = await server.receive_response()
                reply.status = response.status_code
                error_body = None if reply.has_succeeded else await server.receive_body(_MAX_ERROR_BYTES)
            except (*CONNECTION_ERRORS, BodyTooLarge) as error:
                raise self._unreachable(error) from None
            retry_after = wire.header(response, b"retry-after")[:_RETRY_AFTER_DIGITS]
            self._on_status(response.status_code, int(retry_after) if retry_after.isdigit() else None)
            if error_body is None:
                await _stream(server, client, response, reply)
            else:
                await self._pass_error_on(client, response, error_body, secrets)
        finally:
            await self._upstream.put_back(server)

    async def _pass_error_on(
        self, client: HttpConnection, response: h11.Response, body: bytes, secrets: list[str]
    ) -> None:
        if response.status_code == 401:
            await self._credential.renew()
        # Some gateways repeat the key that they have rejected.
        for secret in secrets:
            value = secret.removeprefix("Bearer ").encode()
            if len(value) >= 8:
                body = body.replace(value, b"[hidden]")
        await client.respond(response.status_code, body, _reply_headers(response))

    def _unreachable(self, error: Exception) -> CallRefused:
        host, port = self._upstream.address
        is_garbled = isinstance(error, h11.ProtocolError)
        cause = "it closed the connection, or did not speak HTTP" if is_garbled else str(error) or type(error).__name__
        return CallRefused(RefusalKind.UNAVAILABLE, f"Solar could not get an answer from {host}:{port}: {cause}.")


async def _stream(server: HttpConnection, client: HttpConnection, response: h11.Response, reply: ModelReply) -> None:
    """Each part is read before it is passed on, so a client that hangs up has been charged for all that it got."""
    body = ReplyBody(reply, is_stream=b"json" not in wire.header(response, b"content-type"))
    await client.send(h11.Response(status_code=response.status_code, headers=_reply_headers(response)))
    while server.has_more_body:
        data = await server.receive_body_part()
        body.feed(data)
        if server.has_more_body:
            await client.send(h11.Data(data))
        else:
            body.finish()
            await client.send(h11.Data(data), h11.EndOfMessage())


def _reply_headers(response: h11.Response) -> Headers:
    return wire.end_to_end(response.headers, without=(b"content-length", b"transfer-encoding", b"set-cookie"))
