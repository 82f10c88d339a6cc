"""Which rows are deleted, and when.

Deleting cannot be undone, so it does not take the wall clock at its word. A clock that was wrong for one start would
otherwise cost the audit, and the journal entries that keep an operation id from having a second effect. Deletion goes
by a trusted time instead. That follows the wall clock through small steps, and catches up with a jump only once the
clock has run steadily for some days. A long sleep looks like a jump too, so after one, things are deleted late.
"""

from shared.base import ids
from shared.base.clock import DAY, Instant
from shared.store import Record, Store, Table, Tx

# Past its expiry a row only explains a refusal. It is kept a while all the same, in case the clock is set back.
_MARGIN = 2 * DAY
_NOTICE_LIFE = 30 * DAY
_LATE_CONFIRMS = 30 * DAY
# A short transaction keeps the writes behind it prompt.
_ROWS_PER_PASS = 2000
# The worker looks every hour, so a step longer than this is a jump.
_LONGEST_STEP = DAY
# Longer than an operation id is accepted, so no id outlives its entry even if a wrong clock comes to be trusted.
_STEADY_FOR = 3 * DAY


class _Clock(Record, frozen=True):
    trusted_at: Instant
    # The wall clock's last reading, and its first after the last jump.
    seen_at: Instant
    steady_since: Instant


_CLOCK = Table("retention_clock", _Clock, key=("seen_at",))


async def prune_all(store: Store, audit_days: int) -> Instant:
    """Returns the trusted time, for whatever else is deleted by age."""
    trusted_at = await store.write(advance_trusted_time)
    while await store.write(prune, audit_days, trusted_at):
        pass
    await store.tidy()
    return trusted_at


def advance_trusted_time(tx: Tx, now: Instant) -> Instant:
    (last,) = _CLOCK.all(tx, "")
    step = now - last.seen_at
    if abs(step) > _LONGEST_STEP:
        trusted_at, steady_since = last.trusted_at, now
    elif now - last.steady_since < _STEADY_FOR:
        trusted_at, steady_since = last.trusted_at + step, last.steady_since
    else:
        trusted_at, steady_since = now, last.steady_since
    _CLOCK.update(tx, last, trusted_at=trusted_at, seen_at=now, steady_since=steady_since)
    return min(trusted_at, now)


def latest_credible_time(tx: Tx, now: Instant) -> Instant:
    """A clock that has just jumped back may be the one that is wrong, so the trusted time counts too."""
    (last,) = _CLOCK.all(tx, "")
    return max(last.trusted_at, now)


def prune(tx: Tx, audit_days: int, trusted_at: Instant, now: Instant) -> int:
    """Delete some of what is due. Returns how many rows that was: call again until it is none."""
    due = [
        ("journal", "scope, operation_id", "expires_at", trusted_at - _MARGIN),
        ("approvals", "id", "expires_at", trusted_at - _MARGIN),
        ("holds", "id", "expires_at", trusted_at - _LATE_CONFIRMS),
        ("held_totals", "project_id, facet, value, expires_at", "expires_at", trusted_at - _MARGIN),
        ("leases", "name", "expires_at", trusted_at - _MARGIN),
        ("outbox", "id", "id", ids.first_at(trusted_at - _NOTICE_LIFE)),
        *([("audit", "id", "id", ids.first_at(trusted_at - audit_days * DAY))] if audit_days else []),
    ]
    return sum(
        tx.execute(
            f"DELETE FROM {table} WHERE ({key}) IN (SELECT {key} FROM {table} WHERE {column} < ? LIMIT ?)",
            bound,
            _ROWS_PER_PASS,
        )
        for table, key, column, bound in due
    )
