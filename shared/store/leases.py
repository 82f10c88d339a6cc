"""Leases, by which a machine shows other machines that it is alive.

They expire by the database's clock. Processes on the same machine use file locks instead.
"""

from shared.base.clock import SECOND, Instant
from shared.store import Tx

# The lease of the one worker that talks to Telegram. Every other lease is named after an owner of runs.
TELEGRAM = "telegram"


def take(tx: Tx, name: str, seconds: int, now: Instant) -> bool:
    """Take or renew a lease for this machine. Return False if another machine holds it."""
    expires_at = now + seconds * SECOND
    changed = tx.execute(
        """INSERT INTO leases (name, machine, expires_at) VALUES (?, ?, ?)
               ON CONFLICT (name) DO UPDATE SET machine = excluded.machine, expires_at = excluded.expires_at
               WHERE leases.machine = excluded.machine OR leases.expires_at <= ?""",
        name,
        tx.machine,
        expires_at,
        now,
    )
    return changed != 0


def give_up(tx: Tx, name: str, now: Instant) -> None:
    """Make this machine's lease expire now. The row stays, and shows which machine held it last."""
    tx.execute("UPDATE leases SET expires_at = ? WHERE name = ? AND machine = ?", now, name, tx.machine)


def forget(tx: Tx, name: str) -> None:
    tx.execute("DELETE FROM leases WHERE name = ? AND machine = ?", name, tx.machine)


def other_holder(tx: Tx, name: str) -> str | None:
    """Return the machine that holds the lease or last held it, or None if no other machine does."""
    machine: str | None = tx.value("SELECT machine FROM leases WHERE name = ? AND machine <> ?", name, tx.machine)
    return machine


def is_live(column: str) -> str:
    """Return an SQL condition that the lease named in `column` has not expired. Its one parameter is the time."""
    return f"EXISTS (SELECT 1 FROM leases WHERE leases.name = {column} AND leases.expires_at > ?)"
