"""Backups of the store, taken while it is in use."""

import sqlite3
from collections.abc import Callable
from pathlib import Path

from shared.clock import Instant, to_datetime
from shared.errors import Code, Refusal
from shared.home import Home
from shared.store import copies
from shared.store.embedded import explain, is_damaged

DAILY = "daily"


def path_for(folder: Path, kind: str, now: Instant) -> Path:
    return folder / f"{kind}-{to_datetime(now):%Y%m%dT%H%M%S.%fZ}.sqlite"


def listed(home: Home, kind: str = "*") -> list[tuple[Instant, Path]]:
    """Oldest first."""
    return sorted((path.stat().st_mtime_ns // 1000, path) for path in home.backups.glob(f"{kind}-*.sqlite"))


def take(home: Home, target: Path, between_steps: Callable[[], None] = lambda: None) -> None:
    """Write a whole, checked copy, or nothing. It blocks."""
    try:
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if target.exists():
            raise Refusal(Code.BACKUP_FAILED, "That file exists, and a backup replaces nothing. Name another.")
        with copies.draft_of(home.database, target, between_steps) as draft:
            copies.publish(draft, target)
    except (OSError, sqlite3.Error) as error:
        if is_damaged(error):
            raise explain(error) from None
        raise Refusal(Code.BACKUP_FAILED, f"{target}: {getattr(error, 'strerror', error)}.") from error
