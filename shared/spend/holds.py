"""Holds: money that is set aside for a call, or for a task's run, until its cost is known."""

import msgspec

from shared.base.clock import SECOND, Instant
from shared.base.values import as_json
from shared.spend import totals
from shared.spend.totals import Spender
from shared.store import Record, Table, Tx

LIFE = 300 * SECOND
# A task's hold is closed by the end of its run, and by nothing else.
UNTIL_CLOSED = 2**62


class Hold(Record, frozen=True):
    id: str
    project_id: str
    expires_at: Instant
    # What it was opened for; None if that had no price.
    estimate: int | None
    nanodollars: int
    subject_json: str
    # The call that settled it.
    call_id: str | None = None
    attempt_index: int | None = None

    @property
    def subject(self) -> Spender:
        return msgspec.json.decode(self.subject_json, type=Spender)


HOLDS = Table("holds", Hold)


def expiry(now: Instant) -> Instant:
    """On a whole second, so that the holds of one second share a running total."""
    return now - now % SECOND + LIFE


def open_for(tx: Tx, hold_id: str, subject: Spender, estimate: int | None, expires_at: Instant) -> Hold:
    hold = Hold(hold_id, subject.project_id, expires_at, estimate, estimate or 0, as_json(subject))
    HOLDS.insert(tx, hold)
    totals.add_held(tx, subject.scopes(), hold.nanodollars, expires_at)
    return hold


def get(tx: Tx, hold_id: str) -> Hold | None:
    return HOLDS.first(tx, "WHERE id = ?", hold_id)


def reduce(tx: Tx, hold: Hold, nanodollars: int, **changes: object) -> Hold:
    """Free that much of it, or all that is left."""
    freed = min(nanodollars, hold.nanodollars)
    totals.add_held(tx, hold.subject.scopes(), -freed, hold.expires_at)
    return HOLDS.update(tx, hold, nanodollars=hold.nanodollars - freed, **changes)


def extend(tx: Tx, hold: Hold, expires_at: Instant) -> Hold:
    totals.add_held(tx, hold.subject.scopes(), hold.nanodollars, expires_at)
    return HOLDS.update(tx, close(tx, hold), nanodollars=hold.nanodollars, expires_at=expires_at)


def close(tx: Tx, hold: Hold, **changes: object) -> Hold:
    return reduce(tx, hold, hold.nanodollars, **changes)
