"""Running a registered command to its end, and leaving nothing of it behind when the call is cut short."""

import os
import signal
from pathlib import Path

import anyio
from msgspec import Struct

from shared.base.limits import KIB
from shared.installation import variables
from shared.processes import child, process_tree
from shared.processes.child import Child, ChildCommand
from shared.processes.process_tree import ProcessTree

_KEPT_BYTES = 64 * KIB
# A gateway that is told to exit has two seconds in all.
_GRACE_SECONDS = 0.5


class OutputTail:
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
    command = ChildCommand(argv, Path(os.devnull), folder, variables.inherited() | {process_tree.RUN_VARIABLE: run_id})
    stdout, stderr, exit_code = OutputTail(), OutputTail(), None
    async with child.start(command) as process, process.pumping(stdout.add, stderr.add):
        tree = ProcessTree.under(run_id, process.pid)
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


async def _stop(process: Child, tree: ProcessTree) -> None:
    # The second round is for whatever left the group, and outlived a first process that would not go when asked.
    for _ in range(2):
        with anyio.move_on_after(_GRACE_SECONDS, shield=True):
            await tree.end()
            return
        process.signal_group(signal.SIGKILL)
