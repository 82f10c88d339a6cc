"""Telling remote ledgers what a run could not tell them itself."""

import logging
from contextlib import aclosing

from shared.clock import Instant
from shared.errors import Refusal
from shared.home import Home
from shared.remote import ledger_outbox
from shared.store import Store

log = logging.getLogger(__name__)


class Charges:
    topic = ledger_outbox.TOPIC
    look_seconds = 60

    def __init__(self, store: Store, home: Home) -> None:
        self._store = store
        self._home = home

    async def run_once(self) -> Instant | None:
        while True:
            item = await self._store.glance(ledger_outbox.first_in_line)
            if item is None:
                return None
            if item.next_attempt_at > self._store.now():
                return item.next_attempt_at
            try:
                await self._deliver(item)
            except Refusal:
                raise
            except Exception:
                log.exception("The charges of run %s could not be sent, and are put off.", item.run_id)
                await self._store.write(ledger_outbox.put_off, item, "The worker failed on them; see its log.")

    async def _deliver(self, item: ledger_outbox.Item) -> None:
        from worker.spend.remote_ledger import RemoteLedger

        async with aclosing(RemoteLedger(self._store, self._home, item.ledger)) as ledger:
            await ledger.deliver(item.run_id)
