"""Which rows are deleted, and when.

Deletion cannot be undone, so it does not rely on the wall clock alone. A clock that was wrong for one start would
otherwise destroy the audit, and the journal entries that keep an operation id from having a second effect. Deletion
uses a trusted time instead. The trusted time follows the wall clock through small steps, and catches up with a jump
only once the clock has run steadily for some days. A long sleep looks like a jump too, so rows are deleted late after
one.
"""

from shared.base import ids
from shared.base.clock import DAY, Instant
from shared.store import Record, Store, Table, Tx

# An expired row serves only to explain a refusal. It is still kept this long, in case the clock is set back.
_EXPIRY_MARGIN = 2 * DAY
_NOTICE_LIFE = 30 * DAY
# An expired hold is kept this long, so that its call can still be confirmed.
_LATE_CONFIRM_WINDOW = 30 * DAY
# Deleting in short transactions keeps other writes from waiting long.
_ROWS_PER_PASS = 2000
# The worker reads the clock every hour, so a step longer than this is a jump.
_LONGEST_STEP = DAY
# This is longer than an operation id is accepted, so no id outlives its entry even if a wrong clock becomes trusted.
_STEADY_FOR = 3 * DAY


class _RetentionClock(Record, frozen=True):
    trusted_at: Instant
    # The wall clock's latest reading.
    seen_at: Instant
    # The wall clock's first reading after its latest jump.
    steady_since: Instant


_CLOCK = Table("retention_clock", _RetentionClock, key=("seen_at",))


async def prune_all(store: Store, audit_days: int) -> Instant:
    """Delete every row that is due. Return the trusted time, for whatever else the caller deletes by age."""
    trusted_at = await store.write(advance_trusted_time)
    while await store.write(prune, audit_days, trusted_at):
        pass
    await store.tidy()
    return trusted_at


def advance_trusted_time(tx: Tx, now: Instant) -> Instant:
    """Update the trusted time from a reading of the wall clock, and return the earlier of the two."""
    (last,) = _CLOCK.all(tx, "")
    step = now - last.seen_at
    steady_since = last.steady_since
    if abs(step) > _LONGEST_STEP:
        trusted_at = last.trusted_at
        steady_since = now
    elif now - steady_since < _STEADY_FOR:
        trusted_at = last.trusted_at + step
    else:
        trusted_at = now
    _CLOCK.update(tx, last, trusted_at=trusted_at, seen_at=now, steady_since=steady_since)
    return min(trusted_at, now)


def latest_credible_time(tx: Tx, now: Instant) -> Instant:
    """Return the later of the wall clock and the trusted time, since a clock that has jumped back may be wrong."""
    (last,) = _CLOCK.all(tx, "")
    return max(last.trusted_at, now)


def prune(tx: Tx, audit_days: int, trusted_at: Instant, now: Instant) -> int:
    """Delete some of the rows that are due, and return how many. Call it again until it returns 0."""
    # Each item is a table, its key, and a column with the bound below which a row is deleted.
    due = [
        ("journal", "scope, operation_id", "expires_at", trusted_at - _EXPIRY_MARGIN),
        ("approvals", "id", "expires_at", trusted_at - _EXPIRY_MARGIN),
        ("holds", "id", "expires_at", trusted_at - _LATE_CONFIRM_WINDOW),
        ("held_totals", "project_id, facet, value, expires_at", "expires_at", trusted_at - _EXPIRY_MARGIN),
        ("leases", "name", "expires_at", trusted_at - _EXPIRY_MARGIN),
        ("telegram_offers", "id", "created_at", trusted_at - _NOTICE_LIFE),
        ("notice_deliveries", "notice_id, channel_id", "notice_id", ids.ordered_id_bound(trusted_at - _NOTICE_LIFE)),
        ("outbox", "id", "id", ids.ordered_id_bound(trusted_at - _NOTICE_LIFE)),
    ]
    if audit_days:
        due.append(("audit", "id", "id", ids.ordered_id_bound(trusted_at - audit_days * DAY)))
    deleted = 0
    for table, key, column, bound in due:
        deleted += tx.execute(
            f"DELETE FROM {table} WHERE ({key}) IN (SELECT {key} FROM {table} WHERE {column} < ? LIMIT ?)",
            bound,
            _ROWS_PER_PASS,
        )
    return deleted
