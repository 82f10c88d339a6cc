"""Rehearsing when `doctor` asks. It happens in this process, so it meets whatever this worker's runs would meet."""

import time
from contextlib import suppress

import msgspec

from shared.base import files, limits
from shared.installation import rehearsals
from shared.installation.home import Home
from shared.installation.rehearsals import RehearsalRequest
from shared.store import Store
from worker.lifecycle.installed_files import InstalledFiles


class Rehearsals:
    topic = rehearsals.TOPIC
    look_seconds = limits.POLL_SECONDS

    def __init__(self, store: Store, home: Home, installed: InstalledFiles) -> None:
        self._store = store
        self._home = home
        self._installed = installed

    async def run_once(self) -> None:
        self._remove_abandoned_files()
        requests = RehearsalRequest.all_waiting(self._home)
        # After an upgrade, the import below would mix two versions. The next worker takes the requests.
        if not requests or self._installed.have_changed():
            return
        from worker.doctor import rehearsal

        try:
            for request in requests:
                with suppress(FileNotFoundError):
                    request.waiting.rename(request.begun)
            report = msgspec.json.encode(await rehearsal.run(self._store, self._home))
            for request in requests:
                if request.begun.exists():
                    files.replace(request.report, report)
        finally:
            for request in requests:
                request.begun.unlink(missing_ok=True)

    def _remove_abandoned_files(self) -> None:
        for path in self._home.rehearsals.glob("*"):
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > rehearsals.MOST_SECONDS:
                    path.unlink()
