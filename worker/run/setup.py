"""A task's `setup` command, which runs before its agent and is confined in the same way."""

from collections.abc import Callable

import anyio

from shared.base import text
from shared.processes.process_tree import ProcessTree
from worker.base.failure import Failure
from worker.base.output import Output
from worker.providers.base import text_decoder
from worker.run.plan import LaunchPlan


async def run(plan: LaunchPlan, output: Output, on_start: Callable[[int], None]) -> None:
    """Run the command, if there is one. It has no timeout of its own, as the caller interrupts it at the task's."""
    workplace = plan.workplace
    script = workplace.setup_command
    if script is None:
        return
    # A command that comes from the repository's settings is written for the repository's top folder.
    folder = workplace.folder if workplace.spec.setup else str(workplace.copies[0].place)
    argv = ["/bin/sh", "-c", 'cd "$1" && exec /bin/sh -c "$0"', script, folder]
    decoder = text_decoder()

    async def remark(data: bytes) -> None:
        await workplace.secrets.load()
        output.remark(decoder.decode(data))
        await output.echo()

    await remark(f"> setup: {text.terminal_safe(script)}\n".encode())
    async with plan.start(argv) as process, process.pumping(remark, remark):
        on_start(process.pid)
        tree = ProcessTree.for_new_process(workplace.run_id, process.pid)
        process.release()
        try:
            status = await process.wait()
        finally:
            if process.is_running:
                with anyio.CancelScope(shield=True):
                    await tree.end()
        await process.end_group()
    if status != 0:
        raise Failure("setup_failed", f"{output.last_remarks.rstrip()}\nIts setup command exited with status {status}.")
