"""Providers that have run into a usage limit. None of their tasks starts before it resets."""

from shared.base.clock import Instant
from shared.store import Tx
from shared.tasks import rows
from shared.tasks.model import Parking


def in_force(tx: Tx, now: Instant) -> dict[str, Instant]:
    """When each limited provider resets."""
    return dict(tx.rows("SELECT provider, resets_at FROM usage_limits WHERE resets_at > ?", now))


def note(tx: Tx, provider: str, resets_at: Instant, now: Instant) -> None:
    tx.execute(
        """INSERT INTO usage_limits (provider, hit_at, resets_at) VALUES (?, ?, ?)
           ON CONFLICT (provider) DO UPDATE SET hit_at = excluded.hit_at, resets_at = excluded.resets_at""",
        provider,
        now,
        resets_at,
    )


def disprove(tx: Tx, provider: str, started_at: Instant) -> None:
    """A run that started after a limit was hit, and completed, shows that the limit is over."""
    if tx.execute("DELETE FROM usage_limits WHERE provider = ? AND hit_at <= ?", provider, started_at):
        _unpark(tx)


def forget_after(tx: Tx, moment: Instant) -> None:
    """Drop the limits that were hit later than this, by a clock that was wrong."""
    if tx.execute("DELETE FROM usage_limits WHERE hit_at > ?", moment):
        _unpark(tx)


def lift_all(tx: Tx) -> None:
    tx.execute("DELETE FROM usage_limits")
    _unpark(tx)


def _unpark(tx: Tx) -> None:
    """The next claim parks again the tasks of any provider that is still limited."""
    rows.unpark(tx, "parked_until IS NOT NULL AND parked_for = ?", Parking.USAGE_LIMIT)
