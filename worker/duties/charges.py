"""Telling remote ledgers what a run could not tell them itself."""

from contextlib import aclosing

from shared.clock import Instant
from shared.home import Home
from shared.remote import ledger_outbox
from shared.store import Store


class Charges:
    topic = ledger_outbox.TOPIC
    look_seconds = 60

    def __init__(self, store: Store, home: Home) -> None:
        self._store = store
        self._home = home

    async def run_once(self) -> Instant | None:
        while (
            item := await self._store.glance(ledger_outbox.first_in_line)
        ) and item.next_attempt_at <= self._store.now():
            from worker.spend.remote_ledger import RemoteLedger

            async with aclosing(RemoteLedger(self._store, self._home, item.ledger)) as ledger:
                await ledger.deliver(item.run_id)
        return item.next_attempt_at if item else None
