"""Waking other processes after a commit.

A listener binds a Unix datagram socket named after its topic, and a ring is one byte that means "look again".
Nothing depends on a ring arriving, so every error here is ignored.
"""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import anyio

# Topics that share this many characters share their rings, which is harmless, and keeps socket paths short.
_TOPIC_CHARS = 8


class SocketBell:
    """One listener's end of the doorbell. If its socket could not be bound, waiting simply sleeps."""

    def __init__(self, listener: socket.socket | None) -> None:
        self._listener = listener

    async def wait(self, seconds: float) -> None:
        if self._listener is None:
            await anyio.sleep(seconds)
            return
        with anyio.move_on_after(seconds):
            await anyio.wait_readable(self._listener)
        with suppress(OSError):
            while True:
                self._listener.recv(1)


class SocketDoorbell:
    def __init__(self, folder: Path) -> None:
        self._folder = os.open(folder, os.O_RDONLY)
        # A socket's path is limited to about 100 bytes. On Linux, a descriptor gives any folder a short path.
        self._path = f"/proc/self/fd/{self._folder}" if sys.platform == "linux" else str(folder)

    def close(self) -> None:
        os.close(self._folder)

    def ring(self, topics: set[str]) -> None:
        if not topics:
            return
        wanted = {topic[:_TOPIC_CHARS] for topic in topics}
        with suppress(OSError):
            for name in os.listdir(self._folder):  # noqa: PTH208 (a descriptor)
                if name.partition(".")[0] in wanted:
                    self._send(name)

    @contextmanager
    def listen(self, topic: str) -> Iterator[SocketBell]:
        name = f"{topic[:_TOPIC_CHARS]}.{os.urandom(4).hex()}"
        with ExitStack() as stack:
            try:
                listener = stack.enter_context(_datagram_socket())
                listener.bind(f"{self._path}/{name}")
            except OSError:
                bell = SocketBell(None)
            else:
                stack.callback(self._remove, name)
                bell = SocketBell(listener)
            yield bell

    def _send(self, name: str) -> None:
        # Unread datagrams count against their sender's buffer. Each ring uses a new socket, so that one listener that
        # never reads cannot block the rings for the others.
        with suppress(OSError), _datagram_socket() as sender:
            try:
                sender.sendto(b"\0", f"{self._path}/{name}")
            except ConnectionRefusedError:
                self._remove(name)  # The listener's process was killed.

    def _remove(self, name: str) -> None:
        with suppress(OSError):
            os.unlink(name, dir_fd=self._folder)


def _datagram_socket() -> socket.socket:
    datagrams = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    datagrams.setblocking(False)
    return datagrams
