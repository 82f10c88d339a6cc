"""Finding out what this machine can run and confine, and telling the gateways."""

import logging
import os
import time
from contextlib import suppress

import anyio
import msgspec

from shared import __version__
from shared.base import limits
from shared.base.clock import Instant
from shared.base.errors import Refusal
from shared.base.values import as_json
from shared.installation.config import Config, ConfigFile
from shared.installation.home import Home
from shared.installation.machine import assumed_machine, has_gemini_policies
from shared.records import workers
from shared.records.workers import RunSite
from shared.store import Store, Tx
from shared.tasks.queueing import admission
from worker.base.failure import Failure
from worker.base.scratch import Scratch
from worker.duties.isolation import write_around_faults
from worker.run import model_access
from worker.sandbox import probe

log = logging.getLogger(__name__)

# The survey is repeated this often, to notice a newly installed agent or sandbox. A sandbox that works is not probed
# again here, because each run probes it.
_REPEAT_SECONDS = 30


class Survey:
    topic = None
    look_seconds = limits.POLL_SECONDS

    def __init__(self, store: Store, home: Home, config: ConfigFile, owner: str) -> None:
        self._store = store
        self._home = home
        self._config = config
        self._owner = owner
        self._started_at = store.now()
        self._site: RunSite | None = None
        self._stale_at = 0.0
        self._must_probe = True
        self._surveying = anyio.Lock(fast_acquire=True)

    async def run_once(self) -> None:
        await self.site()

    def doubt_sandbox(self) -> None:
        """Make the next survey happen at once, and probe the sandbox again."""
        self._must_probe = True
        self._stale_at = 0

    async def site(self) -> RunSite:
        """Return what this machine can run. Survey it again first if the answer is stale or the config has changed."""
        async with self._surveying:
            config = self._config.current()
            if self._site is None or self._site.config != config or self._stale_at <= time.monotonic():
                problem = await self._probe() if self._must_probe else None
                machine = msgspec.structs.replace(
                    assumed_machine(self._home),
                    sandbox_problem=problem,
                    agents=config.installed_agents(),
                    has_gemini_policies=has_gemini_policies(),
                    unsealed=await self._unsealed_agents(config),
                    labels=config.worker_labels,
                )
                site = RunSite(machine, config)
                if site != self._site:
                    await write_around_faults(self._store, self._publish, site)
                    if problem:
                        log.warning("No sandbox works, so every task needs consent. %s", problem)
                self._site = site
                self._must_probe = problem is not None
                self._stale_at = time.monotonic() + _REPEAT_SECONDS
            return self._site

    async def _unsealed_agents(self, config: Config) -> dict[str, str]:
        """Return the agents whose login keeps them from being sealed, each with the reason."""
        unsealed = {}
        for name in config.installed_agents():
            # A run of that agent fails with the same error, and says what is wrong.
            with suppress(Failure, Refusal, OSError):
                reason = (await model_access.find(name, config, self._home)).not_sealed
                if reason is not None:
                    unsealed[name] = reason
        return unsealed

    async def _probe(self) -> str | None:
        """Return why no sandbox works, or None if one does."""
        scratch = Scratch(self._home.run_scratch("probe"))
        await scratch.remove()
        try:
            return (await probe.run_in_full(scratch)).problem
        finally:
            await scratch.remove()

    def _publish(self, tx: Tx, site: RunSite, now: Instant) -> None:
        worker = workers.Worker(
            id=self._owner,
            name=tx.machine,
            pid=os.getpid(),
            version=__version__,
            started_at=self._started_at,
            seen_at=now,
            machine_json=as_json(site.machine),
        )
        workers.publish(tx, worker)
        admission.reassess_waiting(tx, site, now)
