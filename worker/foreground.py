"""The child of `solar run`: it carries out the one claim that arrives on standard input.

The end of that input means that the person pressed Ctrl-C, or that the command is gone. Either cancels the run.
"""

import sys

import anyio
import msgspec

from shared.concurrency import background
from shared.config import ConfigFile
from shared.home import Home
from shared.store import open_store
from shared.tasks import runs
from shared.tasks.runs import Claim
from shared.workers import Site, assumed_machine
from worker import leasing
from worker.run.runner import Runner


async def run(home: Home, echo: bool) -> None:
    line = sys.stdin.buffer.readline()
    if not line:
        return
    claim = msgspec.json.decode(line, type=Claim)
    site = Site(assumed_machine(home), ConfigFile(home.config).current())
    async with open_store(home) as store, background() as tasks:
        owner = (await store.read(runs.held, claim)).owner
        runner = Runner(store, home, site, await store.read(runs.claimed_task, claim), claim, echo=echo)

        async def cancel_when_input_ends() -> None:
            await anyio.wait_readable(sys.stdin.fileno())
            runner.cancel()

        tasks.start_soon(cancel_when_input_ends)
        async with leasing.covering(store, owner, site.config.lease_seconds, {claim.run_id: runner}):
            await runner.record(await runner.run())
