"""Removing old records, logs, snapshots and lock files. Tasks, runs and results are never removed."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import anyio

from shared.base import files
from shared.base.clock import DAY, HOUR, Instant
from shared.base.limits import MIB
from shared.installation.config import ConfigFile
from shared.installation.home import Home
from shared.processes import locks
from shared.records import retention
from shared.store import Filter, Store, Tx
from shared.tasks import rows
from shared.tasks.queueing import timers
from shared.tasks.runs import runs
from shared.tasks.spec import RunProfile
from shared.tasks.states import Status

_WORKER_LOG_BYTES = 8 * MIB
_MAY_YET_RUN = (Status.DRAFT, Status.PLANNED, Status.QUEUED, Status.ACTIVE, Status.ERROR)


class Housekeeping:
    topic = None
    look_seconds = 3600

    def __init__(self, store: Store, home: Home, config: ConfigFile) -> None:
        self._store = store
        self._home = home
        self._config = config

    async def run_once(self) -> None:
        config = self._config.current()
        await self._store.write(timers.rewind)
        trusted_at = await retention.prune_all(self._store, config.audit_retention_days)
        in_use = await self._store.read(_in_use)
        await anyio.to_thread.run_sync(self._sweep, in_use, config.log_retention_days, trusted_at)

    def _sweep(self, in_use: set[str], log_days: int, now: Instant) -> None:
        run_files = (path for path in self._home.runs.iterdir() if path.suffix in (".log", ".conversation", ".kept"))
        for path in (*run_files, *self._home.snapshots.glob("*")):
            anyio.from_thread.check_cancelled()
            if log_days and path.stem not in in_use and _age(path, now) > log_days * DAY:
                with suppress(OSError):
                    if path.is_dir():
                        files.remove_tree(path)
                    else:
                        path.unlink()
        for path in self._home.locks.glob("*.owner"):
            # A new lock file exists for an instant before it is locked, so a young one is left alone.
            if _age(path, now) > HOUR and not locks.is_held(path):
                path.unlink(missing_ok=True)
        _rotate(self._home.worker_log)


def _in_use(tx: Tx) -> set[str]:
    """Return the ids of the runs under way, and the names of the snapshots whose tasks may yet run."""
    where = (
        Filter()
        .add_any("status", _MAY_YET_RUN)
        .add_any("profile", (RunProfile.REPOSITORY_REVIEW, RunProfile.SCOPED_WRITE, RunProfile.TEXT_REVIEW))
    )
    snapshots = (task.known_spec.snapshot for task in rows.TASKS.all(tx, str(where), *where.parameters))
    return {run.id for run in runs.open_runs(tx)} | set(filter(None, snapshots))


def _rotate(log: Path) -> None:
    """Rotate a log that has grown too large. launchd holds it open, so it is copied and emptied, not renamed."""
    with suppress(OSError):
        if log.stat().st_size > _WORKER_LOG_BYTES:
            shutil.copy(log, f"{log}.1")
            os.truncate(log, 0)


def _age(path: Path, now: Instant) -> int:
    with suppress(OSError):
        return now - os.lstat(path).st_mtime_ns // 1000
    return 0
