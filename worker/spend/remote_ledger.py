"""The worker's line to the remote ledger that a task was stored with."""

import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from shared.base import limits
from shared.base.errors import Code, Refusal
from shared.installation.config import ConfigFile
from shared.installation.home import Home
from shared.installation.variables import API_URL
from shared.spend import remote
from shared.spend.remote import Ledger, ingest, ledger_outbox
from shared.spend.remote.client import Exchange, LedgerClient
from shared.spend.remote.ledger_outbox import LedgerMessage
from shared.spend.remote.route import Needs
from shared.spend.remote.routes import ROUTES
from shared.store import Store

log = logging.getLogger(__name__)


class RemoteLedger:
    def __init__(self, store: Store, home: Home, ledger: Ledger) -> None:
        self.ledger = ledger
        self._store = store
        self._home = home
        self._server: LedgerClient | None = None

    @asynccontextmanager
    async def exchange(self) -> AsyncIterator[Exchange]:
        """Under a deadline, and with a key of the task's own project."""
        self._server = self._server or LedgerClient(self._home, self.ledger.url)
        with anyio.move_on_after(limits.CALL_SECONDS) as deadline:
            exchange = await self._server.exchange(from_environment=self._is_the_workers_own())
            exchange.require(Needs.FULL_KEY)
            wanted = self.ledger.project
            whose = await exchange.whose_key() if wanted else None
            if wanted and whose and wanted.lower() not in (whose.project_id, whose.project_name):
                raise Refusal(Code.FORBIDDEN, "The worker's key is for another project than the task's.")
            yield exchange
        if deadline.cancelled_caught:
            raise Refusal(Code.OPERATION_DEADLINE, "The ledger did not answer.")

    async def deliver(self, run_id: str) -> None:
        """Send what the outbox has of a run. What the ledger does not take stays there, for later."""
        while items := await self._store.read(ledger_outbox.of_run, run_id):
            try:
                async with self.exchange() as exchange:
                    await _send(exchange, items)
            except Refusal as refusal:
                if items[0].last_error != str(refusal):
                    log.warning("%s is yet to be told of run %s. %s", self.ledger.url, run_id, refusal)
                await self._store.write(ledger_outbox.put_off, items[0], str(refusal))
                return
            await self._store.write(ledger_outbox.remove, items)

    async def aclose(self) -> None:
        if self._server is not None:
            await self._server.aclose()

    def _is_the_workers_own(self) -> bool:
        """The key in the environment is for the server that is configured, and must not be shown to another."""
        url = os.environ.get(API_URL) or ConfigFile(self._home.config).current().api_url
        return not url or remote.address(url) == self.ledger.url


async def _send(exchange: Exchange, items: list[LedgerMessage]) -> None:
    if receipts := [receipt for item in items if (receipt := item.receipt)]:
        for receipt, fate in zip(receipts, await ingest.send(exchange, receipts), strict=True):
            if fate.status == "rejected":
                log.warning("The ledger rejected call %s, so it is not charged: %s.", receipt.call_id, fate.reason)
    for end in (item for item in items if item.receipt_json is None):
        await end_run(exchange, end.run_id, is_unaccounted=end.is_unaccounted)


async def end_run(exchange: Exchange, run_id: str, *, is_unaccounted: bool = False) -> None:
    try:
        await exchange.send(ROUTES["ledger.end_run"], {"run_id": run_id, "is_unaccounted": is_unaccounted})
    except Refusal as refusal:
        if refusal.code is not Code.NOT_OFFERED:
            raise
