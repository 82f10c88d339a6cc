"""Keeping the worker's report up to date."""

from contextlib import suppress

import msgspec

from shared import __version__
from shared.base import clock, text
from shared.installation import worker_report
from shared.installation.home import Home
from shared.installation.worker_report import FailingDuty, WorkerReport


class Reporter:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._report = WorkerReport(__version__, worker_report.this_installation())
        self._written: WorkerReport | None = None
        self._update()

    def note_failure(self, duty: str, cause: str) -> bool:
        """Report that a duty is failing, and return whether the cause is new."""
        earlier = self._report.failing.get(duty)
        failure = FailingDuty(earlier.since if earlier else clock.now(), text.storable(cause))
        self._update(failing=self._report.failing | {duty: failure})
        return failure != earlier

    def clear_failure(self, duty: str) -> bool:
        """Report that a duty works, and return whether it had been failing."""
        failing = dict(self._report.failing)
        earlier = failing.pop(duty, None)
        self._update(failing=failing)
        return earlier is not None

    def note_outdated(self) -> bool:
        """Report that Solar was upgraded under this worker, and return whether that is new."""
        was_outdated = self._report.is_outdated
        self._update(is_outdated=True)
        return not was_outdated

    def withdraw(self) -> None:
        """Delete the report. A worker of version 0.1.0 writes none, so if one ran next it would be judged by ours."""
        with suppress(OSError):
            self._home.worker_report.unlink()

    def _update(self, **changes: object) -> None:
        """Change the report and write it. A failed write, as on a full disk, is retried after any duty's next pass."""
        self._report = msgspec.structs.replace(self._report, **changes)
        if self._report != self._written:
            with suppress(OSError):
                worker_report.write(self._home, self._report)
                self._written = self._report
