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
    """Keeps the last bytes that a process writes to stdout or stderr."""

    def __init__(self) -> None:
        self.content = b""

    async def add(self, data: bytes) -> None:
        self.content = (self.content + data)[-_KEPT_BYTES:]


class ActionExit(Struct, frozen=True):
    # This is None if the command ran out of time.
    exit_code: int | None
    stdout: bytes
    stderr: bytes


async def run(run_id: str, argv: list[str], folder: str, seconds: float) -> ActionExit:
    environment = variables.inherited() | {process_tree.RUN_VARIABLE: run_id}
    command = ChildCommand(argv=argv, stdin=Path(os.devnull), folder=folder, environment=environment)
    stdout = OutputTail()
    stderr = OutputTail()
    exit_code = None
    async with child.start(command) as process, process.pumping(stdout.add, stderr.add):
        tree = ProcessTree.for_new_process(run_id, process.pid)
        process.release()
        try:
            with anyio.move_on_after(seconds):
                status = await process.wait()
                await process.end_group()
                exit_code = status
        finally:
            if exit_code is None:
                await _stop(process, tree)
    return ActionExit(exit_code, stdout.content, stderr.content)


async def _stop(process: Child, tree: ProcessTree) -> None:
    # If the tree does not end in time, its group is killed. The second round ends any process that left that group.
    for _ in range(2):
        with anyio.move_on_after(_GRACE_SECONDS, shield=True):
            await tree.end()
            return
        process.signal_group(signal.SIGKILL)
