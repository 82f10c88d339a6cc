"""Which rows are deleted, and when."""

from shared import ids
from shared.clock import DAY, Instant
from shared.store import Store, Tx

# Past its expiry a row only explains a refusal. It is kept a while all the same, in case the clock is set back.
_MARGIN = 2 * DAY
_NOTICE_LIFE = 30 * DAY
_LATE_CONFIRMS = 30 * DAY
# A short transaction keeps the writes behind it prompt.
_ROWS_PER_PASS = 2000


async def prune_all(store: Store, audit_days: int) -> None:
    while await store.write(prune, audit_days):
        pass
    await store.tidy()


def prune(tx: Tx, audit_days: int, now: Instant) -> int:
    """Delete some of what is due. Returns how many rows that was: call again until it is none."""
    due = [
        ("journal", "scope, operation_id", "expires_at", now - _MARGIN),
        ("approvals", "id", "expires_at", now - _MARGIN),
        ("holds", "id", "expires_at", now - _LATE_CONFIRMS),
        ("held_totals", "project_id, facet, value, expires_at", "expires_at", now - _MARGIN),
        ("leases", "name", "expires_at", now - _MARGIN),
        ("outbox", "id", "id", ids.first_at(now - _NOTICE_LIFE)),
        *([("audit", "id", "id", ids.first_at(now - audit_days * DAY))] if audit_days else []),
    ]
    return sum(
        tx.execute(
            f"DELETE FROM {table} WHERE ({key}) IN (SELECT {key} FROM {table} WHERE {column} < ? LIMIT ?)",
            bound,
            _ROWS_PER_PASS,
        )
        for table, key, column, bound in due
    )
