"""Sending remote ledgers the charges that a run could not send itself."""

from shared.base.clock import Instant
from shared.installation.home import Home
from shared.spend.remote import ledger_outbox
from shared.store import Store
from worker.spend import pending_charges


class Charges:
    topic = ledger_outbox.TOPIC
    look_seconds = 60

    def __init__(self, store: Store, home: Home) -> None:
        self._store = store
        self._home = home

    async def run_once(self) -> Instant | None:
        return await pending_charges.send_due(self._store, self._home)
