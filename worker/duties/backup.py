"""A backup for each day on which the worker runs."""

import logging

import anyio

from shared.base import files
from shared.base.clock import to_datetime
from shared.base.errors import Code, Refusal
from shared.installation.config import ConfigFile
from shared.installation.home import Home
from shared.store import Store, backups

log = logging.getLogger(__name__)


class DailyBackup:
    topic = None
    look_seconds = 900

    def __init__(self, store: Store, home: Home, config: ConfigFile) -> None:
        self._store = store
        self._home = home
        self._config = config

    async def run_once(self) -> None:
        kept = self._config.current().backups_kept
        folder = self._home.backups
        target = folder / f"{backups.DAILY}-{to_datetime(self._store.now()):%Y%m%d}.sqlite"
        if not kept or target.exists():
            return
        try:
            for unfinished in folder.glob(".daily*"):
                files.remove_tree(unfinished)
            await anyio.to_thread.run_sync(backups.take, self._home, target, anyio.from_thread.check_cancelled)
            # A backup that a wrong clock dated in the future is deleted first, or it would displace a real one.
            by_age = sorted(folder.glob(f"{backups.DAILY}-*.sqlite"), key=lambda path: (path <= target, path))
            for old in by_age[:-kept]:
                old.unlink()
        except OSError as error:
            raise Refusal(Code.BACKUP_FAILED, f"{folder}: {error.strerror}.") from error
        log.info("The store is backed up in %s.", target)
