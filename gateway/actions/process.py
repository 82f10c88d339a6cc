"""Running a registered command to its end, and leaving nothing of it behind when the call is cut short."""

import os
import signal
from pathlib import Path

import anyio
from msgspec import Struct

from shared import child, processes, variables
from shared.child import Child, Command
from shared.limits import KIB
from shared.processes import Tree

_KEPT_BYTES = 64 * KIB
# A gateway that is told to exit has two seconds in all.
_GRACE_SECONDS = 0.5


class Tail:
    """The end of one output."""

    def __init__(self) -> None:
        self.content = b""

    async def add(self, data: bytes) -> None:
        self.content = (self.content + data)[-_KEPT_BYTES:]


class Ended(Struct, frozen=True):
    # None if it ran out of time.
    exit_code: int | None
    stdout: bytes
    stderr: bytes


async def run(run_id: str, argv: list[str], folder: str, seconds: float) -> Ended:
    command = Command(argv, Path(os.devnull), folder, variables.inherited() | {processes.RUN_VARIABLE: run_id})
    stdout, stderr, exit_code = Tail(), Tail(), None
    async with child.start(command) as process, process.pumping(stdout.add, stderr.add):
        tree = Tree.under(run_id, process.pid)
        process.release()
        try:
            with anyio.move_on_after(seconds):
                status = await process.wait()
                await process.end_group()
                exit_code = status
        finally:
            if exit_code is None:
                await _stop(process, tree)
    return Ended(exit_code, stdout.content, stderr.content)


async def _stop(process: Child, tree: Tree) -> None:
    # The second round is for whatever left the group, and outlived a first process that would not go when asked.
    for _ in range(2):
        with anyio.move_on_after(_GRACE_SECONDS, shield=True):
            await tree.end()
            return
        process.signal_group(signal.SIGKILL)
