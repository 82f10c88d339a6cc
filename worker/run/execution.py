"""Following a run's process from its release to its end, and stopping it when there is a reason to."""

from collections.abc import Awaitable, Callable
from functools import partial

from shared import child
from shared.child import Command
from shared.processes import Tree
from worker.brake import Brake
from worker.failure import Failure
from worker.output import Output
from worker.providers.base import Provider


async def execute(
    run_id: str,
    command: Command,
    provider: Provider,
    output: Output,
    brake: Brake,
    attach: Callable[[Tree], Awaitable[None]],
) -> Failure | None:
    """Run the command once `attach` has put its identity on record. Returns what went wrong, if anything did."""

    async def consume(parse: Callable[[bytes], None], data: bytes) -> None:
        parse(data)
        if provider.hopeless is not None:
            brake.pull(provider.hopeless)
        if failure := await _echo(output):
            brake.pull(failure)

    async with child.start(command) as process:
        tree = Tree.under(run_id, process.pid)
        await attach(tree)
        if brake.reason is not None:
            return brake.reason
        process.release()
        async with process.pumping(partial(consume, provider.on_stdout), partial(consume, provider.on_stderr)):
            with brake.interrupting():
                await process.wait()
            # From here on, the brake comes too late to be the reason for anything.
            stopped_by = brake.reason if process.is_running else None
            if stopped_by is not None:
                await tree.end()
            if await process.end_group() and stopped_by is None:
                output.remark("Solar ended the processes that the run had left in the background.\n")
            exit_code = await process.wait()
    failure = provider.conclude(exit_code)
    unwritten = await _echo(output)
    return stopped_by or failure or unwritten


async def _echo(output: Output) -> Failure | None:
    await output.echo()
    if output.echo_error is None:
        return None
    # As for any command in a pipeline, a reader that leaves ends it.
    return Failure("output_failed", f"Its output could not be written: {output.echo_error.strerror}.")
