"""The times at which the store was restored from a backup. What happened between backup and restore is unknown."""

from shared.base.clock import Instant
from shared.store import Tx


def record_restore(tx: Tx, now: Instant) -> None:
    """Record a restore. This pauses work until `resume` is called."""
    tx.execute("INSERT INTO restores (restored_at) VALUES (?)", now)


def latest(tx: Tx) -> Instant | None:
    restored_at: Instant | None = tx.value("SELECT MAX(restored_at) FROM restores")
    return restored_at


def is_paused(tx: Tx) -> bool:
    """Return whether work is paused after a restore. While it is, no task is claimed and no notice is sent."""
    return bool(tx.value("SELECT 1 FROM restores WHERE resumed_at IS NULL"))


def resume(tx: Tx, now: Instant) -> None:
    tx.execute("UPDATE restores SET resumed_at = ? WHERE resumed_at IS NULL", now)
