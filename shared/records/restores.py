"""When the store was put back from a backup. Whatever happened between that backup and then is unknown."""

from shared.base.clock import Instant
from shared.store import Tx


def note(tx: Tx, now: Instant) -> None:
    tx.execute("INSERT INTO restores (restored_at) VALUES (?)", now)


def latest(tx: Tx) -> Instant | None:
    restored_at: Instant | None = tx.value("SELECT MAX(restored_at) FROM restores")
    return restored_at


def is_paused(tx: Tx) -> bool:
    """While it is, nothing is claimed and no notice is sent."""
    return bool(tx.value("SELECT 1 FROM restores WHERE resumed_at IS NULL"))


def resume(tx: Tx, now: Instant) -> None:
    tx.execute("UPDATE restores SET resumed_at = ? WHERE resumed_at IS NULL", now)
