"""Closing the runs of other machines that have gone silent."""

import logging

from shared.store import Store
from shared.tasks.runs import orphans
from worker.lifecycle.leasing import RENEWALS_PER_LEASE

log = logging.getLogger(__name__)


class Lapses:
    """Gives up a run once its owner is found without a lease on two passes in a row.

    Between the passes, the run's machine has time to stop it or, after a database outage, to report how it ended.
    """

    topic = None

    def __init__(self, store: Store, lease_seconds: int) -> None:
        self.look_seconds = lease_seconds / RENEWALS_PER_LEASE
        self._store = store
        self._suspects: set[str] = set()

    async def run_once(self) -> None:
        earlier = self._suspects
        self._suspects = set()  # If the read fails, the two passes start over.
        lapsed = await self._store.read(lambda tx: orphans.lapsed(tx, self._store.now()))
        self._suspects = {run.id for run in lapsed}
        errors = []
        for run_id in earlier & self._suspects:
            try:
                await self._give_up(run_id)
            except Exception as error:
                errors.append(error)
        if errors:
            raise ExceptionGroup("Some runs could not be given up.", errors)

    async def _give_up(self, run_id: str) -> None:
        for run in await self._store.write(orphans.give_up, {run_id}):
            log.warning("Task %s: the lease of %s ran out, so its run is given up.", run.task_id[:8], run.machine)
