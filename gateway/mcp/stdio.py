"""The SDK's two streams over standard input and output: no threads, and bounded both ways."""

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
# A client that sends but does not read is not read from either, once this much waits for it.
_BACKLOG_BYTES = 32 * MIB
# After the last request, quick calls get this long to be answered. The rest are cancelled.
_LAST_ANSWERS_SECONDS = 0.5


@contextmanager
def claim_descriptors() -> Iterator[tuple[int, int]]:
    """Move the wire to private descriptors, so that nothing printed by a library or a child can reach the client."""
    wire = os.dup(0), os.dup(1)
    were_blocking = [os.get_blocking(descriptor) for descriptor in wire]
    with open(os.devnull, "rb") as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    for descriptor in wire:
        os.set_blocking(descriptor, False)
    try:
        yield wire
    finally:
        # The flag belongs to the open file, which a terminal shares with its shell.
        for descriptor, was_blocking in zip(wire, were_blocking, strict=True):
            os.set_blocking(descriptor, was_blocking)


class Outgoing(ObjectSendStream[SessionMessage]):
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._backlog = bytearray()
        self._loop = asyncio.get_running_loop()
        self._watching = False
        self._moved = asyncio.Event()
        self.unanswered = 0

    async def send(self, item: SessionMessage) -> None:
        self.unanswered -= isinstance(item.message, types.JSONRPCResponse | types.JSONRPCError)
        self.write(item.message)

    def write(self, message: types.JSONRPCMessage) -> None:
        if not self._backlog:
            # Replies that are ready together, as those of a shared commit are, leave in one write.
            self._loop.call_soon(self._push)
        self._backlog += framing.encode(message)

    async def wait_for_room(self) -> None:
        while len(self._backlog) > _BACKLOG_BYTES:
            await self._next_move()

    async def settle(self) -> None:
        with anyio.move_on_after(_LAST_ANSWERS_SECONDS):
            while self.unanswered > 0 or self._backlog:
                await self._next_move()

    async def aclose(self) -> None:
        self._push()
        self._backlog.clear()
        self._watch(False)

    async def _next_move(self) -> None:
        self._moved.clear()
        await self._moved.wait()

    def _push(self) -> None:
        try:
            del self._backlog[: os.write(self._descriptor, self._backlog)]
        except BlockingIOError:
            pass
        except OSError:
            self._backlog.clear()  # The client is gone, and the end of its requests will follow.
        self._watch(bool(self._backlog))
        self._moved.set()

    def _watch(self, wanted: bool) -> None:
        if wanted and not self._watching:
            self._loop.add_writer(self._descriptor, self._push)
        elif self._watching and not wanted:
            self._loop.remove_writer(self._descriptor)
        self._watching = wanted


class Incoming(ObjectReceiveStream[SessionMessage | Exception]):
    def __init__(self, descriptor: int, outgoing: Outgoing) -> None:
        self._descriptor = descriptor
        self._outgoing = outgoing
        self._splitter = Lines(REQUEST_BYTES)
        self._lines: deque[bytes | TooLong] = deque()
        self._ended = False
        self._loop = asyncio.get_running_loop()
        self._watching = False
        self._arrived = asyncio.Event()

    async def receive(self) -> SessionMessage:
        while True:
            while self._lines:
                try:
                    message = framing.decode(self._lines.popleft())
                except framing.Rejected as rejected:
                    self._outgoing.write(rejected.reply)
                else:
                    self._outgoing.unanswered += isinstance(message, types.JSONRPCRequest)
                    return SessionMessage(message)
            if self._ended:
                await self._outgoing.settle()
                raise anyio.EndOfStream
            await self._outgoing.wait_for_room()
            self._arrived.clear()
            if not self._watching:
                self._loop.call_soon(self._pull)
            await self._arrived.wait()

    async def aclose(self) -> None:
        self._ended = True
        self._unwatch()

    def _pull(self) -> None:
        if self._lines or self._ended:
            self._unwatch()  # Read no further ahead than the server has come.
        else:
            try:
                data = os.read(self._descriptor, _READ_BYTES)
            except BlockingIOError:
                # Only now is it known to be something that can be watched: a plain file never blocks.
                self._loop.add_reader(self._descriptor, self._pull)
                self._watching = True
                return
            except OSError:
                data = b""
            self._ended = not data
            # The last line need not end in a newline.
            self._lines.extend(self._splitter.feed(data or b"\n"))
        self._arrived.set()

    def _unwatch(self) -> None:
        if self._watching:
            self._loop.remove_reader(self._descriptor)
            self._watching = False
