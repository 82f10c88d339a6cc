"""The child process of `solar run`, which carries out the one claim that arrives on its standard input.

The command's options follow the claim, and each further line passes on a Ctrl-Z or an `fg`. The input ends when the
person presses Ctrl-C or when `solar run` is gone, and in either case the run is cancelled.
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
from shared.installation.variables import API_URL
from shared.processes import process_tree, run_control
from shared.records.workers import RunSite
from shared.store import open_store
from shared.tasks.runs import runs
from shared.tasks.runs.runs import Claim
from worker.lifecycle import leasing
from worker.run.runner import Runner


async def run(home: Home) -> None:
    # The input is unbuffered, so that no line lies in a buffer while we wait for the descriptor to become readable.
    control = io.FileIO(sys.stdin.fileno(), closefd=False)
    line = control.readline()
    if not line:
        return
    claim = msgspec.json.decode(line, type=Claim)
    start = msgspec.json.decode(control.readline(), type=run_control.Start)
    if start.api_url is not None:
        os.environ[API_URL] = start.api_url
    site = RunSite(assumed_machine(home), ConfigFile(home.config).current())
    async with open_store(home) as store, background() as tasks:
        owner = (await store.read(runs.require_held, claim)).owner
        task = await store.read(runs.claimed_task, claim)
        runner = Runner(store, home, site, task, claim, in_foreground=True, echo=start.echo)
        tasks.start_soon(_follow_control_input, control, runner, claim.run_id)
        async with leasing.hold_owner_lease(store, owner, site.config.lease_seconds, {claim.run_id: runner}):
            await runner.record(await runner.run())


async def _follow_control_input(control: io.FileIO, runner: Runner, run_id: str) -> None:
    while True:
        await anyio.wait_readable(control)
        os.set_blocking(control.fileno(), True)  # The event loop has made it non-blocking.
        if control.readline() != run_control.SUSPEND:
            break
        # This blocks the event loop on purpose, so that the run starts nothing until `solar run` is resumed.
        with process_tree.suspended({run_id}):
            if control.readline() != run_control.RESUME:
                break
    runner.cancel()
