"""The child of `solar run`: it carries out the one claim that arrives on standard input.

Further lines of that input pass on Ctrl-Z and `fg`. Its end means that the person pressed Ctrl-C, or that the command
is gone. Either cancels the run.
"""

import io
import os
import sys

import anyio
import msgspec

from shared.base.concurrency import background
from shared.installation.config import ConfigFile
from shared.installation.home import Home
from shared.installation.machine import assumed_machine
from shared.processes import process_tree, run_control
from shared.records.workers import RunSite
from shared.store import open_store
from shared.tasks.runs import runs
from shared.tasks.runs.runs import Claim
from worker.lifecycle import leasing
from worker.run.runner import Runner


async def run(home: Home, echo: bool) -> None:
    # Unbuffered, so that no line lies in a buffer while we wait for the descriptor.
    control = io.FileIO(sys.stdin.fileno(), closefd=False)
    line = control.readline()
    if not line:
        return
    claim = msgspec.json.decode(line, type=Claim)
    site = RunSite(assumed_machine(home), ConfigFile(home.config).current())
    async with open_store(home) as store, background() as tasks:
        owner = (await store.read(runs.held, claim)).owner
        runner = Runner(store, home, site, await store.read(runs.claimed_task, claim), claim, echo=echo)
        tasks.start_soon(_obey, control, runner, claim.run_id)
        async with leasing.covering(store, owner, site.config.lease_seconds, {claim.run_id: runner}):
            await runner.record(await runner.run())


async def _obey(control: io.FileIO, runner: Runner, run_id: str) -> None:
    while True:
        await anyio.wait_readable(control)
        os.set_blocking(control.fileno(), True)  # The event loop has made it non-blocking.
        if control.readline() != run_control.SUSPEND:
            break
        # This blocks the event loop on purpose, so that the run starts nothing until the command goes on.
        with process_tree.suspended({run_id}):
            if control.readline() != run_control.RESUME:
                break
    runner.cancel()
