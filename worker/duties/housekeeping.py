"""Removing what has outlived its use. Tasks, runs and results are never among it."""

import os
from contextlib import suppress
from pathlib import Path

import anyio

from shared import files, locks, retention
from shared.clock import DAY, HOUR, Instant
from shared.config import ConfigFile
from shared.home import Home
from shared.store import Store
from shared.tasks import runs


class Housekeeping:
    topic = None
    look_seconds = 3600

    def __init__(self, store: Store, home: Home, config: ConfigFile) -> None:
        self._store = store
        self._home = home
        self._config = config

    async def run_once(self) -> None:
        config = self._config.current()
        await retention.prune_all(self._store, config.audit_retention_days)
        under_way = {run.id for run in await self._store.read(runs.open_runs)}
        await anyio.to_thread.run_sync(self._sweep, under_way, config.log_retention_days, self._store.now())

    def _sweep(self, under_way: set[str], log_days: int, now: Instant) -> None:
        for path in self._home.runs.iterdir():
            anyio.from_thread.check_cancelled()
            is_expired = log_days and path.stem not in under_way and _age(path, now) > log_days * DAY
            if is_expired and path.suffix == ".conversation":
                files.remove_tree(path)
            elif is_expired and path.suffix == ".log":
                with suppress(OSError):
                    path.unlink()
        for path in self._home.locks.glob("*.owner"):
            # A new one exists for an instant before it is locked.
            if _age(path, now) > HOUR and not locks.is_held(path):
                path.unlink(missing_ok=True)


def _age(path: Path, now: Instant) -> int:
    with suppress(OSError):
        return now - os.lstat(path).st_mtime_ns // 1000
    return 0
