"""Running one check outside any run. The request is a line on standard input, and the answer goes to standard output.

The check is stopped when the input ends, which means that whoever asked for it is gone.
"""

import io
import os
import sys
from pathlib import Path

import anyio
import msgspec

from shared.base import ids
from shared.base.concurrency import background
from shared.installation.config import ConfigFile
from shared.installation.home import Home
from shared.installation.machine import assumed_machine
from shared.landing.lone_check import MOST_SECONDS, CheckAnswer, CheckRequest
from shared.processes.process_tree import ProcessTree
from shared.records.workers import RunSite
from shared.store import open_store
from shared.tasks.endings import CheckEnding
from worker.base.failure import Failure, catch_failure
from worker.base.output import Output
from worker.base.stop_switch import StopSwitch
from worker.providers.shell import Shell
from worker.run import recheck
from worker.run.checks import check
from worker.run.resource_limits import ResourceLimits
from worker.run.unstored import unstored_task
from worker.run.workplaces import Workplace


async def run(home: Home) -> None:
    control = io.FileIO(sys.stdin.fileno(), closefd=False)
    request = msgspec.json.decode(control.readline(), type=CheckRequest)
    site = RunSite(assumed_machine(home), ConfigFile(home.config).current())
    task = unstored_task(request.spec, sandboxed=request.sandboxed)
    output = Output(Path(request.log or os.devnull), echo=request.log is None)
    provider = Shell(task, output, [])
    stop_switch = StopSwitch()
    results: list[CheckEnding] = []

    async def stop_when_abandoned_or_late() -> None:
        seconds = min(task.spec.timeout_seconds, MOST_SECONDS)
        with anyio.move_on_after(seconds):
            await anyio.wait_readable(control)
        stop_switch.pull(Failure("timeout", f"The check did not end within {seconds} s."))

    async def carry_out(workplace: Workplace) -> Failure | None:
        workplace.scratch.make()
        limits = ResourceLimits(workplace, site.config, stop_switch)

        async def follow(tree: ProcessTree) -> None:
            assert tree.pid is not None
            limits.follow(tree.pid)

        async with background() as tasks:
            tasks.start_soon(stop_when_abandoned_or_late)
            tasks.start_soon(limits.watch)
            with stop_switch.interrupting():
                confinement = await recheck.sandbox_works(task, workplace.scratch, home)
                results.append(await check.run(workplace, provider, site, confinement, request.commit, follow))
        return stop_switch.reason

    async with open_store(home) as store:
        workplace = Workplace(task, ids.random_id(), store, home)
        output.redact = workplace.secrets.redact
        failure = await catch_failure(carry_out(workplace))
        output.close()
        await workplace.scratch.remove()
    if failure is None:
        answer = CheckAnswer(result=results[0], refused_hosts=provider.report.refused_hosts)
    else:
        answer = CheckAnswer(problem=failure.message)
    os.write(sys.stdout.fileno(), msgspec.json.encode(answer))
