"""Getting listening sockets on the loopback of a bubblewrap sandbox, before its command starts."""

import os
import socket
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

import anyio
from anyio.abc import Process

from worker.sandbox.view import StartPipes

_HELPER = Path(__file__).with_name("listen_inside.py")


class PrivateLoopback:
    """Start the sandbox with `pipes`. Bubblewrap then makes its namespaces, and waits until `listen` has returned."""

    def __init__(self, pipes: StartPipes, helper: Process, channel: socket.socket, unblock: int, count: int) -> None:
        self.pipes = pipes
        self._helper = helper
        self._channel = channel
        self._unblock = unblock
        self._count = count

    async def listen(self) -> list[socket.socket]:
        """Return a listener for each port, which the caller must close, and let the sandbox's command start."""
        await anyio.wait_readable(self._channel)
        _, descriptors, _, _ = socket.recv_fds(self._channel, 1, self._count)
        listeners = [socket.socket(fileno=descriptor) for descriptor in descriptors]
        for listener in listeners:
            listener.set_inheritable(False)
        if not listeners:
            assert self._helper.stderr is not None
            complaint = b"".join([part async for part in self._helper.stderr]).decode(errors="replace")
            cause = complaint.strip().rpartition("\n")[2]
            raise OSError(f"Solar could not open its proxy inside the sandbox ({cause}).")
        os.write(self._unblock, b".")
        return listeners


@asynccontextmanager
async def prepare(ports: list[int]) -> AsyncIterator[PrivateLoopback]:
    """The helper starts at once, so that it loads while the sandbox is being made."""
    with ExitStack() as stack:
        info_reader, info_writer = os.pipe()
        block_reader, block_writer = os.pipe()
        for descriptor in (info_reader, info_writer, block_reader, block_writer):
            stack.callback(os.close, descriptor)
        channel, helpers_end = socket.socketpair()
        stack.enter_context(channel)
        with helpers_end:
            command = [sys.executable, "-I", "-S", str(_HELPER), *map(str, ports)]
            helper = await anyio.open_process(
                command, stdin=info_reader, stdout=helpers_end.fileno(), stderr=subprocess.PIPE, start_new_session=True
            )
        async with helper:
            try:
                yield PrivateLoopback(StartPipes(info_writer, block_reader), helper, channel, block_writer, len(ports))
            finally:
                with suppress(ProcessLookupError):
                    helper.kill()
