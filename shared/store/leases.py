"""Leases: how a machine shows the others that it lives, by the database's clock. On one machine, file locks do that."""

from shared.base.clock import SECOND, Instant
from shared.store import Tx

# Held by the one worker that talks to Telegram. Any other lease is named after an owner of runs.
TELEGRAM = "telegram"


def take(tx: Tx, name: str, seconds: int, now: Instant) -> bool:
    """Take or renew a lease for this machine, unless another has it."""
    return bool(
        tx.execute(
            """INSERT INTO leases (name, machine, expires_at) VALUES (?, ?, ?)
               ON CONFLICT (name) DO UPDATE SET machine = excluded.machine, expires_at = excluded.expires_at
               WHERE leases.machine = excluded.machine OR leases.expires_at <= ?""",
            *(name, tx.machine, now + seconds * SECOND, now),
        )
    )


def give_up(tx: Tx, name: str, now: Instant) -> None:
    tx.execute("UPDATE leases SET expires_at = ? WHERE name = ? AND machine = ?", now, name, tx.machine)


def forget(tx: Tx, name: str) -> None:
    tx.execute("DELETE FROM leases WHERE name = ? AND machine = ?", name, tx.machine)


def other_holder(tx: Tx, name: str) -> str | None:
    """The machine that has it or last had it, if that is not this one."""
    machine: str | None = tx.value("SELECT machine FROM leases WHERE name = ? AND machine <> ?", name, tx.machine)
    return machine


def is_live(column: str) -> str:
    """The condition that the lease which a column names is in force. Its one parameter is the time."""
    return f"EXISTS (SELECT 1 FROM leases WHERE leases.name = {column} AND leases.expires_at > ?)"
