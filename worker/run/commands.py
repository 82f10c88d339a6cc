"""A task's `only_if`, `setup` and `check` commands, which are confined as its agent is, and get none of its keys.

They have no timeout of their own, because the caller interrupts them at the task's.
"""

from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeAlias

import anyio

from shared.base import text
from shared.processes.process_tree import ProcessTree
from shared.tasks import log_lines
from worker.providers.base import text_decoder
from worker.run.plan import LaunchPlan

OUTPUT_CHARS = 8000

# This is awaited once a command's process exists, and before that is released.
OnStart: TypeAlias = Callable[[ProcessTree], Awaitable[None]]


class CommandEnding(NamedTuple):
    status: int
    # The end of what it printed.
    output: str


async def run_only_if(plan: LaunchPlan, on_start: OnStart) -> CommandEnding:
    script = plan.workplace.spec.only_if
    assert script is not None
    return await _run(plan, "only_if", script, on_start, is_tasks_own=True)


async def run_setup(plan: LaunchPlan, on_start: OnStart) -> CommandEnding | None:
    """Run the `setup` command, if there is one."""
    workplace = plan.workplace
    if workplace.setup_command is None:
        return None
    return await _run(plan, "setup", workplace.setup_command, on_start, is_tasks_own=bool(workplace.spec.setup))


async def run_check(plan: LaunchPlan, on_start: OnStart) -> CommandEnding:
    workplace = plan.workplace
    assert workplace.check_command is not None
    return await _run(plan, "check", workplace.check_command, on_start, is_tasks_own=bool(workplace.spec.check))


async def _run(plan: LaunchPlan, name: str, script: str, on_start: OnStart, *, is_tasks_own: bool) -> CommandEnding:
    workplace = plan.workplace
    output = plan.provider.output
    # A command that comes from the repository's settings is written for the repository's top folder.
    folder = workplace.folder if is_tasks_own else str(workplace.copies[0].place)
    argv = ["/bin/sh", "-c", 'cd "$1" && exec /bin/sh -c "$0" 2>&1', script, folder]
    decoder = text_decoder()
    printed = ""

    async def consume(data: bytes) -> None:
        nonlocal printed
        await workplace.secrets.load()
        piece = decoder.decode(data)
        # More is kept than is needed, so that no secret is cut in two before it is removed.
        printed = (printed + piece)[-2 * OUTPUT_CHARS :]
        output.remark(piece)
        await output.echo()

    await workplace.secrets.load()
    output.remark(log_lines.step(f"{name}: {text.on_one_line(text.terminal_safe(script))}"))
    await output.echo()
    async with plan.start(argv) as process, process.pumping(consume, consume):
        tree = ProcessTree.for_new_process(workplace.run_id, process.pid)
        await on_start(tree)
        process.release()
        try:
            status = await process.wait()
        finally:
            if process.is_running:
                with anyio.CancelScope(shield=True):
                    await tree.end()
        await process.end_group()
    line_end = "\n" if printed and not printed.endswith("\n") else ""
    output.remark(line_end + log_lines.ending(f"status {status}"))
    await output.echo()
    printed = workplace.secrets.redact(text.storable(printed), is_result=False)
    return CommandEnding(status, text.terminal_safe(printed)[-OUTPUT_CHARS:])
