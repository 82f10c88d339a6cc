"""Holds: money that is set aside for a call, or for a task's run, until its cost is known."""

import msgspec

from shared.base.clock import SECOND, Instant
from shared.base.values import as_json
from shared.spend import totals
from shared.spend.totals import Spender
from shared.store import Record, Table, Tx

LIFE = 300 * SECOND
# The expiry time of a task's hold, which never lapses. Only the end of the task's run closes it.
UNTIL_CLOSED = 2**62


class Hold(Record, frozen=True):
    id: str
    project_id: str
    expires_at: Instant
    # The amount that the hold was opened for, or None if the call had no price.
    estimate: int | None
    # The amount that is still held.
    nanodollars: int
    subject_json: str
    # The call that settled the hold.
    call_id: str | None = None
    attempt_index: int | None = None

    @property
    def spender(self) -> Spender:
        return msgspec.json.decode(self.subject_json, type=Spender)


HOLDS = Table("holds", Hold)


def expiry(now: Instant) -> Instant:
    """Return when a new hold expires. It is a whole second, so that the holds of one second share a running total."""
    return now - now % SECOND + LIFE


def open_hold(tx: Tx, hold_id: str, spender: Spender, estimate: int | None, expires_at: Instant) -> Hold:
    hold = Hold(
        id=hold_id,
        project_id=spender.project_id,
        expires_at=expires_at,
        estimate=estimate,
        nanodollars=estimate or 0,
        subject_json=as_json(spender),
    )
    HOLDS.insert(tx, hold)
    totals.add_held(tx, spender.scopes(), hold.nanodollars, expires_at)
    return hold


def get(tx: Tx, hold_id: str) -> Hold | None:
    return HOLDS.first(tx, "WHERE id = ?", hold_id)


def reduce(tx: Tx, hold: Hold, nanodollars: int, **changes: object) -> Hold:
    """Free this much of a hold, or all that is left if that is less. `changes` are other columns to update."""
    freed = min(nanodollars, hold.nanodollars)
    totals.add_held(tx, hold.spender.scopes(), -freed, hold.expires_at)
    return HOLDS.update(tx, hold, nanodollars=hold.nanodollars - freed, **changes)


def extend(tx: Tx, hold: Hold, expires_at: Instant) -> Hold:
    """Move what is still held to a new expiry time."""
    totals.add_held(tx, hold.spender.scopes(), hold.nanodollars, expires_at)
    closed = close(tx, hold)
    return HOLDS.update(tx, closed, nanodollars=hold.nanodollars, expires_at=expires_at)


def close(tx: Tx, hold: Hold, **changes: object) -> Hold:
    return reduce(tx, hold, hold.nanodollars, **changes)
