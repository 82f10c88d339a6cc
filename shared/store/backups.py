"""Backups of the store, taken while it is in use."""

from collections.abc import Callable
from pathlib import Path

from shared.base.clock import Instant
from shared.base.errors import Code, Refusal
from shared.installation.home import Home
from shared.store import file_copies

DAILY = "daily"


def list_backups(home: Home, kind: str = "*") -> list[tuple[Instant, Path]]:
    """Return the modification time and path of each backup of this kind, oldest first."""
    return sorted((path.stat().st_mtime_ns // 1000, path) for path in home.backups.glob(f"{kind}-*.sqlite"))


def take(home: Home, target: Path, between_steps: Callable[[], None] = lambda: None) -> None:
    """Write a complete, checked copy of the store to `target`, or write nothing. This call blocks."""
    with file_copies.failure_as_refusal(target):
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if target.exists():
            raise Refusal(Code.BACKUP_FAILED, "That file exists, and a backup replaces nothing. Name another.")
        with file_copies.draft_of(home.database, target, between_steps) as draft:
            file_copies.publish(draft, target)
