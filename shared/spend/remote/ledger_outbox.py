"""What a remote ledger has yet to be told. Each row is written with its event, and sent at least once."""

import msgspec

from shared.base import ids
from shared.base.clock import MINUTE, SECOND, Instant
from shared.base.values import as_json
from shared.spend.remote import Ledger
from shared.spend.usage import Receipt
from shared.store import Record, Table, Tx

TOPIC = "ledger_outbox"

# A run sends its own rows as it goes. The worker's duty takes those that are still there after this.
_FIRST_WAIT = 2 * SECOND
_LONGEST_WAIT = 5 * MINUTE
_ROWS_PER_REQUEST = 200


class LedgerMessage(Record, frozen=True):
    id: str
    run_id: str
    url: str
    project: str | None
    # None for the end of the run.
    receipt_json: str | None
    # At the end: the run did some work, and left no account of it.
    is_unaccounted: bool
    created_at: Instant
    next_attempt_at: Instant
    last_error: str | None = None

    @property
    def ledger(self) -> Ledger:
        return Ledger(self.url, self.project)

    @property
    def trouble(self) -> str:
        return f"{self.url} is yet to be told what some runs cost."

    @property
    def receipt(self) -> Receipt | None:
        return msgspec.json.decode(self.receipt_json, type=Receipt) if self.receipt_json else None


_ITEMS = Table("ledger_outbox", LedgerMessage)


def post_call(tx: Tx, ledger: Ledger, run_id: str, receipt: Receipt, now: Instant) -> None:
    """Solwyn takes two records with one sender and timestamp for the same, so each has a sender of its own."""
    receipt = msgspec.structs.replace(receipt, sdk_instance_id=receipt.call_id)
    _post(tx, ledger, run_id, as_json(receipt), False, now)


def post_end(tx: Tx, ledger: Ledger, run_id: str, now: Instant, *, is_unaccounted: bool) -> None:
    _post(tx, ledger, run_id, None, is_unaccounted, now)


def _post(tx: Tx, ledger: Ledger, run_id: str, receipt_json: str | None, is_unaccounted: bool, now: Instant) -> None:
    where = (ledger.url, ledger.project)
    _ITEMS.insert(
        tx, LedgerMessage(ids.ordered_id(), run_id, *where, receipt_json, is_unaccounted, now, now + _FIRST_WAIT)
    )
    tx.wake(TOPIC)


def of_run(tx: Tx, run_id: str) -> list[LedgerMessage]:
    """The oldest of them, in order."""
    return _ITEMS.all(tx, "WHERE run_id = ? ORDER BY id LIMIT ?", run_id, _ROWS_PER_REQUEST)


def first_in_line(tx: Tx) -> LedgerMessage | None:
    return _ITEMS.first(tx, "ORDER BY next_attempt_at")


def stuck(tx: Tx) -> LedgerMessage | None:
    return _ITEMS.first(tx, "WHERE last_error IS NOT NULL ORDER BY id")


def remove(tx: Tx, items: list[LedgerMessage], now: Instant) -> None:
    tx.execute_many("DELETE FROM ledger_outbox WHERE id = ?", ((item.id,) for item in items))


def put_off(tx: Tx, item: LedgerMessage, error: str, now: Instant) -> None:
    """All of that run's rows wait, for as long as this one already has."""
    at = now + min(max(now - item.created_at, _FIRST_WAIT), _LONGEST_WAIT)
    tx.execute("UPDATE ledger_outbox SET next_attempt_at = ?, last_error = ? WHERE run_id = ?", at, error, item.run_id)
