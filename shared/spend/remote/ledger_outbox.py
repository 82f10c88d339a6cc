"""Messages that wait to be sent to a remote ledger. Each commits with its event, and is sent at least once."""

import msgspec

from shared.base import ids
from shared.base.clock import MINUTE, SECOND, Instant
from shared.base.values import as_json
from shared.spend.remote import Ledger
from shared.spend.usage import Receipt
from shared.store import Record, Table, Tx

TOPIC = "ledger_outbox"

# A run sends its own messages as it goes. The worker's duty sends those that are still there after this delay.
_FIRST_WAIT = 2 * SECOND
_LONGEST_WAIT = 5 * MINUTE
_ROWS_PER_REQUEST = 200


class LedgerMessage(Record, frozen=True):
    """A message that reports either one call of a run or the end of the run."""

    id: str
    run_id: str
    url: str
    project: str | None
    # The message for the end of a run has no receipt.
    receipt_json: str | None
    # In the message for the end of a run, this says that the run did some work but left no record of its usage.
    is_unaccounted: bool
    created_at: Instant
    next_attempt_at: Instant
    last_error: str | None = None

    @property
    def ledger(self) -> Ledger:
        return Ledger(self.url, self.project)

    @property
    def problem_summary(self) -> str:
        return f"{self.url} is yet to be told what some runs cost."

    @property
    def receipt(self) -> Receipt | None:
        return msgspec.json.decode(self.receipt_json, type=Receipt) if self.receipt_json else None


_MESSAGES = Table("ledger_outbox", LedgerMessage)


def post_call(tx: Tx, ledger: Ledger, run_id: str, receipt: Receipt, now: Instant) -> None:
    # Solwyn takes two records with the same sender and timestamp for duplicates, so each gets a sender of its own.
    receipt = msgspec.structs.replace(receipt, sdk_instance_id=receipt.call_id)
    _post(tx, ledger, run_id, now, receipt_json=as_json(receipt), is_unaccounted=False)


def post_end(tx: Tx, ledger: Ledger, run_id: str, now: Instant, *, is_unaccounted: bool) -> None:
    _post(tx, ledger, run_id, now, receipt_json=None, is_unaccounted=is_unaccounted)


def _post(tx: Tx, ledger: Ledger, run_id: str, now: Instant, *, receipt_json: str | None, is_unaccounted: bool) -> None:
    message = LedgerMessage(
        id=ids.ordered_id(),
        run_id=run_id,
        url=ledger.url,
        project=ledger.project,
        receipt_json=receipt_json,
        is_unaccounted=is_unaccounted,
        created_at=now,
        next_attempt_at=now + _FIRST_WAIT,
    )
    _MESSAGES.insert(tx, message)
    tx.wake(TOPIC)


def messages_of_run(tx: Tx, run_id: str) -> list[LedgerMessage]:
    """Return a run's oldest messages in order, as many as fit in one request."""
    return _MESSAGES.all(tx, "WHERE run_id = ? ORDER BY id LIMIT ?", run_id, _ROWS_PER_REQUEST)


def first_in_line(tx: Tx) -> LedgerMessage | None:
    return _MESSAGES.first(tx, "ORDER BY next_attempt_at")


def oldest_failed(tx: Tx) -> LedgerMessage | None:
    """Return the oldest message whose delivery has failed, if there is one."""
    return _MESSAGES.first(tx, "WHERE last_error IS NOT NULL ORDER BY id")


def remove(tx: Tx, messages: list[LedgerMessage], now: Instant) -> None:
    tx.execute_many("DELETE FROM ledger_outbox WHERE id = ?", ((message.id,) for message in messages))


def postpone(tx: Tx, message: LedgerMessage, error: str, now: Instant) -> None:
    """Delay all the messages of this message's run. The delay is the message's age, within bounds, so it backs off."""
    retry_at = now + min(max(now - message.created_at, _FIRST_WAIT), _LONGEST_WAIT)
    tx.execute(
        "UPDATE ledger_outbox SET next_attempt_at = ?, last_error = ? WHERE run_id = ?", retry_at, error, message.run_id
    )
