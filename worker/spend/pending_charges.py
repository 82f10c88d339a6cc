"""Sending remote ledgers the charges that their runs could not send, oldest first."""

import logging
from contextlib import aclosing

from shared.base.clock import Instant
from shared.base.errors import Refusal
from shared.installation.home import Home
from shared.spend.remote import ledger_outbox
from shared.store import Store

log = logging.getLogger(__name__)


async def send_due(store: Store, home: Home) -> Instant | None:
    """Send every message that is due, and return when the next one will be."""
    while True:
        message = await store.read_inline(ledger_outbox.first_in_line)
        if message is None:
            return None
        if message.next_attempt_at > store.now():
            return message.next_attempt_at
        try:
            await _send(store, home, message)
        except Refusal:
            raise
        except Exception:
            log.exception("The charges of run %s could not be sent, and are put off.", message.run_id)
            await store.write(ledger_outbox.postpone, message, "The worker failed on them; see its log.")


async def _send(store: Store, home: Home, message: ledger_outbox.LedgerMessage) -> None:
    # Most workers have no remote ledger, and need not load an HTTP client.
    from worker.spend.remote_ledger import RemoteLedger

    async with aclosing(RemoteLedger(store, home, message.ledger)) as ledger:
        await ledger.deliver(message.run_id)
