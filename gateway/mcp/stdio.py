"""The SDK's two streams, over standard input and output. They use no threads, and both have bounded buffers."""

import asyncio
import os
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

import anyio
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp import types
from mcp.shared.message import SessionMessage

from gateway.mcp import framing
from shared.base.limits import KIB, MIB, REQUEST_BYTES
from shared.base.lines import Lines, TooLong

_READ_BYTES = 64 * KIB
# Once this much output is waiting for the client to read it, the server stops reading the client's requests.
_BACKLOG_BYTES = 32 * MIB
# After the last request, quick calls get this long to be answered. The rest are cancelled.
_LAST_ANSWERS_SECONDS = 0.5


@contextmanager
def claim_descriptors() -> Iterator[tuple[int, int]]:
    """Move standard input and output to private, non-blocking descriptors, and yield those two.

    Descriptor 0 then reads /dev/null and descriptor 1 writes to standard error, so that nothing printed by a library or
    a child can reach the client.
    """
    descriptors = os.dup(0), os.dup(1)
    were_blocking = [os.get_blocking(descriptor) for descriptor in descriptors]
    with open(os.devnull, "rb") as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    for descriptor in descriptors:
        os.set_blocking(descriptor, False)
    try:
        yield descriptors
    finally:
        # The non-blocking flag belongs to the open file, which a terminal shares with its shell.
        for descriptor, was_blocking in zip(descriptors, were_blocking, strict=True):
            os.set_blocking(descriptor, was_blocking)


class OutgoingStream(ObjectSendStream[SessionMessage]):
    """The messages to the client. Sending never blocks: bytes wait in a backlog until the descriptor takes them."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._backlog = bytearray()
        self._loop = asyncio.get_running_loop()
        self._watching = False
        self._write_attempted = asyncio.Event()
        # The number of the client's requests that have had no reply yet. The incoming stream adds to it.
        self.unanswered = 0

    async def send(self, item: SessionMessage) -> None:
        if isinstance(item.message, types.JSONRPCResponse | types.JSONRPCError):
            self.unanswered -= 1
        self.write(item.message)

    def write(self, message: types.JSONRPCMessage) -> None:
        if not self._backlog:
            # Replies that are ready together, as those of a shared commit are, leave in one write.
            self._loop.call_soon(self._write_backlog)
        self._backlog += framing.encode(message)

    async def wait_for_room(self) -> None:
        while len(self._backlog) > _BACKLOG_BYTES:
            await self._wait_for_write()

    async def drain(self) -> None:
        """Wait a short time for every request to be answered, and for the answers to be written."""
        with anyio.move_on_after(_LAST_ANSWERS_SECONDS):
            while self.unanswered > 0 or self._backlog:
                await self._wait_for_write()

    async def aclose(self) -> None:
        self._write_backlog()
        self._backlog.clear()
        self._watch_writable(False)

    async def _wait_for_write(self) -> None:
        self._write_attempted.clear()
        await self._write_attempted.wait()

    def _write_backlog(self) -> None:
        try:
            written = os.write(self._descriptor, self._backlog)
            del self._backlog[:written]
        except BlockingIOError:
            pass
        except OSError:
            self._backlog.clear()  # The client is gone, so its input will end too.
        self._watch_writable(bool(self._backlog))
        self._write_attempted.set()

    def _watch_writable(self, wanted: bool) -> None:
        if wanted and not self._watching:
            self._loop.add_writer(self._descriptor, self._write_backlog)
        elif self._watching and not wanted:
            self._loop.remove_writer(self._descriptor)
        self._watching = wanted


class IncomingStream(ObjectReceiveStream[SessionMessage | Exception]):
    """The messages from the client. A line that is not a valid message is answered here, and never reaches the SDK."""

    def __init__(self, descriptor: int, outgoing: OutgoingStream) -> None:
        self._descriptor = descriptor
        self._outgoing = outgoing
        self._splitter = Lines(REQUEST_BYTES)
        self._lines: deque[bytes | TooLong] = deque()
        self._ended = False
        self._loop = asyncio.get_running_loop()
        self._watching = False
        self._read_attempted = asyncio.Event()

    async def receive(self) -> SessionMessage:
        while True:
            while self._lines:
                try:
                    message = framing.decode(self._lines.popleft())
                except framing.RejectedLine as rejected:
                    self._outgoing.write(rejected.reply)
                else:
                    if isinstance(message, types.JSONRPCRequest):
                        self._outgoing.unanswered += 1
                    return SessionMessage(message)
            if self._ended:
                await self._outgoing.drain()
                raise anyio.EndOfStream
            await self._outgoing.wait_for_room()
            self._read_attempted.clear()
            if not self._watching:
                self._loop.call_soon(self._read_lines)
            await self._read_attempted.wait()

    async def aclose(self) -> None:
        self._ended = True
        self._unwatch()

    def _read_lines(self) -> None:
        if self._lines or self._ended:
            self._unwatch()  # Nothing more is read until the server has taken the lines that wait.
        else:
            try:
                data = os.read(self._descriptor, _READ_BYTES)
            except BlockingIOError:
                # The descriptor is watched only once it has blocked. A plain file never blocks, and cannot be watched.
                self._loop.add_reader(self._descriptor, self._read_lines)
                self._watching = True
                return
            except OSError:
                data = b""
            self._ended = not data
            # The last line need not end in a newline.
            self._lines.extend(self._splitter.feed(data or b"\n"))
        self._read_attempted.set()

    def _unwatch(self) -> None:
        if self._watching:
            self._loop.remove_reader(self._descriptor)
            self._watching = False
