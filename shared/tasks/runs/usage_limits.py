"""Providers that have hit a usage limit. No task of such a provider starts before the limit resets, but by a fallback.

A fallback that names a model has a limit of its own, under `provider:model`, because a plan may limit each model apart.
"""

from shared.base.clock import Instant
from shared.store import Tx
from shared.tasks import rows
from shared.tasks.model import Parking
from shared.tasks.spec import Spec


def in_force(tx: Tx, now: Instant) -> dict[str, Instant]:
    """Return the reset time of each provider that is at a usage limit."""
    return dict(tx.rows("SELECT provider, resets_at FROM usage_limits WHERE resets_at > ?", now))


def next_reset(tx: Tx, spec: Spec, now: Instant) -> Instant | None:
    """Return when the first of a task's agents can work again, or None if one can now."""
    limits = in_force(tx, now)
    if all(choice in limits for choice in spec.agent_choices):
        return min(limits[choice] for choice in spec.agent_choices)
    return None


def record_hit(tx: Tx, provider: str, resets_at: Instant, now: Instant) -> None:
    tx.execute(
        """INSERT INTO usage_limits (provider, hit_at, resets_at) VALUES (?, ?, ?)
           ON CONFLICT (provider) DO UPDATE SET hit_at = excluded.hit_at, resets_at = excluded.resets_at""",
        provider,
        now,
        resets_at,
    )


def lift_after_success(tx: Tx, provider: str, started_at: Instant) -> None:
    """Lift a provider's limit if the run that has just completed started after the limit was hit."""
    if tx.execute("DELETE FROM usage_limits WHERE provider = ? AND hit_at <= ?", provider, started_at):
        _unpark(tx)


def forget_after(tx: Tx, moment: Instant) -> None:
    """Drop the limits that were recorded as hit after this moment, which only a wrong clock can have done."""
    if tx.execute("DELETE FROM usage_limits WHERE hit_at > ?", moment):
        _unpark(tx)


def lift_all(tx: Tx) -> None:
    tx.execute("DELETE FROM usage_limits")
    _unpark(tx)


def _unpark(tx: Tx) -> None:
    """Unpark every task that waits for a usage limit. The next claim parks again those that are still limited."""
    rows.unpark(tx, "parked_until IS NOT NULL AND parked_for = ?", Parking.USAGE_LIMIT)
