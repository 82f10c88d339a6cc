"""The worker's connection to the remote ledger that a task was stored with."""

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
from shared.spend.remote.route import RequiredCredential
from shared.spend.remote.routes import ROUTES
from shared.store import Store

log = logging.getLogger(__name__)


class RemoteLedger:
    def __init__(self, store: Store, home: Home, ledger: Ledger) -> None:
        self.ledger = ledger
        self._store = store
        self._home = home
        self._client: LedgerClient | None = None

    @asynccontextmanager
    async def exchange(self) -> AsyncIterator[Exchange]:
        """Open an exchange that has a deadline. Refuse a key that is for another project than the task's."""
        self._client = self._client or LedgerClient(self._home, self.ledger.url)
        with anyio.move_on_after(limits.CALL_SECONDS) as deadline:
            exchange = await self._client.exchange(from_environment=self._is_configured_server())
            exchange.require(RequiredCredential.FULL_KEY)
            project = self.ledger.project
            if project:
                key_owner = await exchange.fetch_key_owner()
                if key_owner and project.lower() not in (key_owner.project_id, key_owner.project_name):
                    raise Refusal(Code.FORBIDDEN, "The worker's key is for another project than the task's.")
            yield exchange
        if deadline.cancelled_caught:
            raise Refusal(Code.OPERATION_DEADLINE, "The ledger did not answer.")

    async def deliver(self, run_id: str) -> None:
        """Send a run's messages from the outbox. Those that the ledger does not take stay there for a later attempt."""
        while True:
            messages = await self._store.read(ledger_outbox.messages_of_run, run_id)
            if not messages:
                return
            try:
                async with self.exchange() as exchange:
                    await _send(exchange, messages)
            except Refusal as refusal:
                if messages[0].last_error != str(refusal):
                    log.warning("%s is yet to be told of run %s. %s", self.ledger.url, run_id, refusal)
                await self._store.write(ledger_outbox.postpone, messages[0], str(refusal))
                return
            await self._store.write(ledger_outbox.remove, messages)

    async def aclose(self) -> None:
        if self._client is not None:
            await self._client.aclose()

    def _is_configured_server(self) -> bool:
        """Return whether this ledger is the configured server. The key in the environment must go to no other."""
        url = os.environ.get(API_URL) or ConfigFile(self._home.config).current().api_url
        return not url or remote.canonical_url(url) == self.ledger.url


async def _send(exchange: Exchange, messages: list[LedgerMessage]) -> None:
    receipts = [receipt for message in messages if (receipt := message.receipt)]
    if receipts:
        for receipt, result in zip(receipts, await ingest.send(exchange, receipts), strict=True):
            if result.status == "rejected":
                log.warning("The ledger rejected call %s, so it is not charged: %s.", receipt.call_id, result.reason)
    # A message without a receipt says that the run has ended.
    for message in messages:
        if message.receipt_json is None:
            await end_run(exchange, message.run_id, is_unaccounted=message.is_unaccounted)


async def end_run(exchange: Exchange, run_id: str, *, is_unaccounted: bool = False) -> None:
    """Tell the ledger that a run has ended. A server that offers no holds need not know."""
    try:
        await exchange.send(ROUTES["ledger.end_run"], {"run_id": run_id, "is_unaccounted": is_unaccounted})
    except Refusal as refusal:
        if refusal.code is not Code.NOT_OFFERED:
            raise
