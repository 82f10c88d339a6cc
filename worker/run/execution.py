"""Following a run's process from its release to its end, and stopping it when there is a reason to."""

from collections.abc import Awaitable, Callable
from functools import partial

from shared.base.concurrency import background
from shared.processes.process_tree import ProcessTree
from worker.base.failure import Failure
from worker.base.output import Output
from worker.base.stop_switch import StopSwitch
from worker.run.plan import LaunchPlan


async def execute(
    plan: LaunchPlan, stop_switch: StopSwitch, attach: Callable[[ProcessTree], Awaitable[None]]
) -> Failure | None:
    """Run the plan's program, releasing it only after `attach` has stored its identity. Return its failure, if any."""
    provider = plan.provider
    output = provider.output

    async def consume(parse: Callable[[bytes], None], data: bytes) -> None:
        await plan.workplace.secrets.load()
        parse(data)
        if provider.fatal_failure is not None:
            stop_switch.pull(provider.fatal_failure)
        echo_failure = await _echo(output)
        if echo_failure:
            stop_switch.pull(echo_failure)

    async with plan.start([*plan.program, *plan.arguments]) as process, background() as tasks:
        tree = ProcessTree.for_new_process(plan.workplace.run_id, process.pid)
        await attach(tree)
        if stop_switch.reason is not None:
            return stop_switch.reason
        process.release()
        if plan.access is not None:
            # The search for secrets goes on while the CLI starts. Its first request and its first output wait for it.
            tasks.start_soon(plan.workplace.secrets.load)
        if plan.loan is not None:
            tasks.start_soon(plan.loan.keep_fresh)
        pumping = process.pumping(partial(consume, provider.on_stdout), partial(consume, provider.on_stderr))
        async with provider.talking_to(process), pumping:
            with stop_switch.interrupting():
                await process.wait()
            # If the process has already exited, a pull of the stop switch came too late to be the reason.
            stopped_by = stop_switch.reason if process.is_running else None
            if stopped_by is not None:
                await provider.ask_to_stop()
                await tree.end()
            if await process.end_group() and stopped_by is None:
                output.remark("Solar ended the processes that the run had left in the background.\n")
            exit_code = await process.wait()
    failure = provider.conclude(exit_code)
    echo_failure = await _echo(output)
    return stopped_by or failure or echo_failure


async def _echo(output: Output) -> Failure | None:
    await output.echo()
    if output.echo_error is None:
        return None
    # As with any command in a pipeline, the run ends when the reader of its output goes away.
    return Failure("output_failed", f"Its output could not be written: {output.echo_error.strerror}.")
