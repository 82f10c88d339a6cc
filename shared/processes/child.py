"""A run's first process: started in a session of its own, and held until its identity is on record."""

import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

import anyio
from anyio.abc import Process
from msgspec import Struct

from shared.base.limits import KIB, MIB

# If the worker dies before it writes the line, `read` meets the end of its input and nothing is run.
_HOLD = 'read -r _ && exec "$@" <"$0"'

Consumer = Callable[[bytes], Awaitable[None]]

_STRAGGLER_SECONDS = 1
_READ_BYTES = 64 * KIB
_MOST_A_PIPE_HOLDS = 1 * MIB


class ChildCommand(Struct, frozen=True):
    argv: list[str]
    # A file, because a prompt that a crash cut short in a pipe would still be acted on.
    stdin: Path
    folder: str
    environment: dict[str, str]


class Pipe:
    """One of a child's outputs. It is read until the child exits, since a detached process may never close it."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self._descriptor = descriptor
        self._until_exit = anyio.CancelScope()

    async def pump(self, consume: Consumer) -> None:
        with self._until_exit:
            while True:
                await anyio.wait_readable(self._descriptor)
                if not (data := os.read(self._descriptor, _READ_BYTES)):
                    return
                with anyio.CancelScope(shield=True):
                    await consume(data)
        with suppress(BlockingIOError):
            await consume(os.read(self._descriptor, _MOST_A_PIPE_HOLDS))

    def finish(self) -> None:
        self._until_exit.cancel()


class Child:
    def __init__(self, process: Process, hold: int, stdout: Pipe, stderr: Pipe) -> None:
        self.pid = process.pid
        self.wait = process.wait
        self._pipes = (stdout, stderr)
        self._process = process
        self._hold = hold

    @property
    def is_running(self) -> bool:
        return self._process.returncode is None

    def release(self) -> None:
        with suppress(BrokenPipeError):
            os.write(self._hold, b"\n")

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
        """Kill what is left in the child's process group, after a moment to finish or detach. Returns if any was."""
        with anyio.move_on_after(_STRAGGLER_SECONDS):
            while self.signal_group(0):  # noqa: ASYNC110 (only a parent can wait for an exit)
                await anyio.sleep(0.01)
            return False
        return self.signal_group(signal.SIGKILL)

    def signal_group(self, number: int) -> bool:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)
            return True
        return False


@asynccontextmanager
async def start(command: ChildCommand) -> AsyncIterator[Child]:
    with ExitStack() as ours:
        with ExitStack() as theirs:
            held, hold = _pipe(reader=theirs, writer=ours)
            stdout, child_stdout = _pipe(reader=ours, writer=theirs)
            stderr, child_stderr = _pipe(reader=ours, writer=theirs)
            process = await anyio.open_process(
                ["/bin/sh", "-c", _HOLD, command.stdin, *command.argv],
                stdin=held,
                stdout=child_stdout,
                stderr=child_stderr,
                cwd=command.folder,
                env=command.environment,
                start_new_session=True,
            )
        child = Child(process, hold, Pipe(stdout), Pipe(stderr))
        async with process:
            try:
                yield child
            finally:
                if child.is_running:
                    child.signal_group(signal.SIGKILL)


def _pipe(*, reader: ExitStack, writer: ExitStack) -> tuple[int, int]:
    read_end, write_end = os.pipe()
    reader.callback(os.close, read_end)
    writer.callback(os.close, write_end)
    return read_end, write_end
