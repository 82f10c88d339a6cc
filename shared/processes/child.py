"""A run's first process. It starts in a session of its own, and waits until its identity has been recorded."""

import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from io import FileIO
from pathlib import Path

import anyio
from anyio.abc import Process
from msgspec import Struct

from shared.base.limits import KIB, MIB

# The shell waits for one line from the worker, and then becomes the real command. If the worker dies before it writes
# the line, `read` meets the end of its input and nothing is run.
_WAIT_THEN_EXEC = 'read -r _ && exec "$@" <"$0"'
_WAIT_THEN_EXEC_ON_PIPE = 'read -r _ && exec "$@"'

Consumer = Callable[[bytes], Awaitable[None]]

_STRAGGLER_SECONDS = 1
_READ_BYTES = 64 * KIB
_MAX_PIPE_BYTES = 1 * MIB


class ChildCommand(Struct, frozen=True):
    argv: list[str]
    # The input is a file, because a crash could cut a prompt short in a pipe, and the child would still act on it.
    # With None it is a pipe after all, for a child that acts only on whole messages. `Child.send` writes to that.
    stdin: Path | None
    folder: str
    environment: dict[str, str]
    # File descriptors that the child inherits, beside its standard three.
    inherited: tuple[int, ...] = ()


class Pipe:
    """One of a child's outputs. It is read until the child exits, since a detached process may never close it."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self._descriptor = descriptor
        self._until_exit = anyio.CancelScope()

    async def pump(self, consume: Consumer) -> None:
        """Pass the output to `consume` until the pipe closes or `finish` is called, then pass on what is left."""
        with self._until_exit:
            while True:
                await anyio.wait_readable(self._descriptor)
                data = os.read(self._descriptor, _READ_BYTES)
                if not data:
                    return
                with anyio.CancelScope(shield=True):
                    await consume(data)
        with suppress(BlockingIOError):
            await consume(os.read(self._descriptor, _MAX_PIPE_BYTES))

    def finish(self) -> None:
        self._until_exit.cancel()


class Child:
    """A started process, which does not run its command until `release` is called."""

    def __init__(self, process: Process, stdin: FileIO, stdout: Pipe, stderr: Pipe) -> None:
        self.pid = process.pid
        self.wait = process.wait
        self._pipes = (stdout, stderr)
        self._process = process
        self._stdin = stdin

    @property
    def is_running(self) -> bool:
        return self._process.returncode is None

    def kill(self) -> None:
        self.signal_group(signal.SIGKILL)

    def release(self) -> None:
        with suppress(BrokenPipeError):
            self._stdin.write(b"\n")

    async def send(self, data: bytes) -> None:
        """Write to a released child whose input is a pipe. Raise `BrokenPipeError` if nothing reads it any more."""
        unsent = memoryview(data)
        while unsent:
            if self._stdin.closed:
                raise BrokenPipeError
            os.set_blocking(self._stdin.fileno(), False)
            unsent = unsent[self._stdin.write(unsent) or 0 :]
            if unsent:
                with suppress(anyio.ClosedResourceError):
                    await anyio.wait_writable(self._stdin)

    def close_input(self) -> None:
        anyio.notify_closing(self._stdin)
        self._stdin.close()

    @asynccontextmanager
    async def pumping(self, on_stdout: Consumer, on_stderr: Consumer) -> AsyncIterator[None]:
        """Pass on the child's output while the block lasts, and then whatever its pipes still hold."""
        async with anyio.create_task_group() as pumps:
            for pipe, consume in zip(self._pipes, (on_stdout, on_stderr), strict=True):
                pumps.start_soon(pipe.pump, consume)
            yield
            for pipe in self._pipes:
                pipe.finish()

    async def end_group(self) -> bool:
        """Give the process group a moment to finish or detach, then kill it. Return whether anything was killed."""
        with anyio.move_on_after(_STRAGGLER_SECONDS):
            while self.signal_group(0):  # noqa: ASYNC110 (only a parent can wait for an exit)
                await anyio.sleep(0.01)
            return False
        return self.signal_group(signal.SIGKILL)

    def signal_group(self, number: int) -> bool:
        """Send a signal to the child's process group, and return whether any process could be signalled."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)
            return True
        return False


@asynccontextmanager
async def start(command: ChildCommand) -> AsyncIterator[Child]:
    """Start a child that waits to be released. If it still runs when the block ends, its process group is killed."""
    with ExitStack() as parent_ends:
        with ExitStack() as child_ends:
            child_stdin, stdin_descriptor = os.pipe()
            child_ends.callback(os.close, child_stdin)
            stdin = parent_ends.enter_context(FileIO(stdin_descriptor, "w"))
            stdout, child_stdout = _pipe(reader=parent_ends, writer=child_ends)
            stderr, child_stderr = _pipe(reader=parent_ends, writer=child_ends)
            script = _WAIT_THEN_EXEC if command.stdin else _WAIT_THEN_EXEC_ON_PIPE
            process = await anyio.open_process(
                ["/bin/sh", "-c", script, command.stdin or "sh", *command.argv],
                stdin=child_stdin,
                stdout=child_stdout,
                stderr=child_stderr,
                cwd=command.folder,
                env=command.environment,
                start_new_session=True,
                pass_fds=command.inherited,
            )
        child = Child(process, stdin, Pipe(stdout), Pipe(stderr))
        async with process:
            try:
                yield child
            finally:
                if child.is_running:
                    child.kill()


def _pipe(*, reader: ExitStack, writer: ExitStack) -> tuple[int, int]:
    """Open a pipe, each end of which is closed by the given stack."""
    read_end, write_end = os.pipe()
    reader.callback(os.close, read_end)
    writer.callback(os.close, write_end)
    return read_end, write_end
