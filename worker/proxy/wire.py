"""HTTP/1.1 over a byte stream, with a bound on every size and wait. h11 does the parsing."""

import ssl
from collections.abc import Iterable
from typing import TypeAlias

import anyio
import h11
from anyio.abc import ByteStream

from shared.base.limits import KIB

Headers: TypeAlias = list[tuple[bytes, bytes]]

# The ways in which a peer, or the network between, can end an exchange. TimeoutError is an OSError.
CONNECTION_ERRORS = (
    OSError,
    ssl.SSLError,
    h11.ProtocolError,
    anyio.BrokenResourceError,
    anyio.ClosedResourceError,
    anyio.EndOfStream,
)
# A model may think for many minutes before it sends anything.
IDLE_SECONDS = 900

_HEAD_BYTES = 64 * KIB
# These describe one connection, so a proxy does not pass them on.
_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer upgrade expect".split()
)


class BodyTooLarge(Exception):
    pass


class HttpConnection:
    """One end of an HTTP connection, as its client or as its server."""

    def __init__(self, stream: ByteStream, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.stream = stream
        self._state = h11.Connection(role, max_incomplete_event_size=_HEAD_BYTES)

    async def receive_request(self) -> h11.Request:
        event = await self._next_event()
        if not isinstance(event, h11.Request):
            raise anyio.EndOfStream
        return event

    async def receive_response(self) -> h11.Response:
        """Return the head of the final response. Any informational ones before it are dropped."""
        while True:
            event = await self._next_event()
            if isinstance(event, h11.Response):
                return event
            if not isinstance(event, h11.InformationalResponse):
                raise anyio.EndOfStream

    @property
    def has_more_body(self) -> bool:
        return self._state.their_state is h11.SEND_BODY

    async def receive_body_part(self) -> bytes:
        """Wait for more of the body, and return all of it that has arrived. At its end that may be nothing."""
        if self._state.they_are_waiting_for_100_continue:
            await self.send(h11.InformationalResponse(status_code=100, headers=[]))
        parts = []
        event: object = await self._next_event()
        while isinstance(event, h11.Data):
            parts.append(event.data)
            event = self._state.next_event()
        return b"".join(parts)

    async def receive_body(self, max_bytes: int) -> bytes:
        body = bytearray()
        with anyio.fail_after(IDLE_SECONDS):
            while self.has_more_body:
                body += await self.receive_body_part()
                if len(body) > max_bytes:
                    raise BodyTooLarge
        return bytes(body)

    async def send(self, *events: h11.Event) -> None:
        """Send several events in one write."""
        data = b"".join(self._state.send(event) or b"" for event in events)
        if data:
            with anyio.fail_after(IDLE_SECONDS):
                await self.stream.send(data)

    async def respond(self, status: int, body: bytes, headers: Headers, *, reason: str = "") -> None:
        """Send a whole response."""
        all_headers = [*headers, (b"content-length", b"%d" % len(body))]
        head = h11.Response(status_code=status, headers=all_headers, reason=reason)
        await self.send(head, h11.Data(body), h11.EndOfMessage())

    @property
    def can_respond(self) -> bool:
        return self._state.our_state is h11.SEND_RESPONSE

    @property
    def unread_bytes(self) -> bytes:
        """Return what has arrived after the last message. In a tunnel, these are its first bytes."""
        return self._state.trailing_data[0]

    def start_next_exchange(self) -> bool:
        """Get ready for another request, and return whether the connection can take one."""
        if self._state.our_state is not h11.DONE or self._state.their_state is not h11.DONE:
            return False
        self._state.start_next_cycle()
        return True

    async def _next_event(self) -> object:
        while True:
            event = self._state.next_event()
            if event is not h11.NEED_DATA:
                return event
            try:
                with anyio.fail_after(IDLE_SECONDS):
                    data = await self.stream.receive()
            except anyio.EndOfStream:
                data = b""
            self._state.receive_data(data)


def end_to_end(headers: Iterable[tuple[bytes, bytes]], *, without: Iterable[bytes] = ()) -> Headers:
    """Return the headers that are meant for the far end, less some others. Names must be in lower case."""
    dropped = _HOP_BY_HOP.union(without)
    return [(name, value) for name, value in headers if name not in dropped]


def header(message: h11.Request | h11.Response, name: bytes) -> bytes:
    """Return a header's first value, or nothing."""
    return next((value for found, value in message.headers if found == name), b"")
