"""The loop around every duty. Whatever a duty raises is logged and reported, and the duty is tried again later."""

import logging
from collections.abc import Callable
from contextlib import nullcontext
from typing import NoReturn, Protocol

import anyio

from shared.base.clock import SECOND, Instant
from shared.base.errors import Code, Refusal
from shared.store import Store
from worker.base.failure import unwrap_group
from worker.lifecycle.reporter import Reporter

log = logging.getLogger(__name__)

_FIRST_BACKOFF_SECONDS = 1
_LONGEST_BACKOFF_SECONDS = 60


class Duty(Protocol):
    """A recurring job of the worker. Its class name identifies it in the log and in the health report."""

    @property
    def topic(self) -> str | None:
        """The doorbell topic that makes the duty due at once, if it has one."""

    @property
    def look_seconds(self) -> float:
        """The longest pause between two passes of the duty, in awake time."""

    async def run_once(self) -> Instant | None:
        """Do the work that is due, and return when more will be due, if that is known."""


class StopDuty(Exception):
    """A duty raises this to end its loop. After any other exception, the duty is tried again."""


class DutyLoop:
    def __init__(self, store: Store, reporter: Reporter, on_shut_out: Callable[[Refusal], None]) -> None:
        self._store = store
        self._reporter = reporter
        self._on_shut_out = on_shut_out

    async def keep_doing(self, duty: Duty) -> NoReturn:
        name = type(duty).__name__
        backoff_seconds: float = _FIRST_BACKOFF_SECONDS
        while True:
            try:
                with self._store.listen(duty.topic) if duty.topic else nullcontext() as bell:
                    while True:
                        pause_seconds = await self._do_once(duty)
                        backoff_seconds = _FIRST_BACKOFF_SECONDS
                        if self._reporter.clear_failure(name):
                            log.info("%s works again.", name)
                        if bell:
                            await bell.wait(pause_seconds)
                        else:
                            await anyio.sleep(pause_seconds)
            except StopDuty:
                raise
            except Exception as error:
                self._note_failure(name, error)
                backoff_seconds = min(backoff_seconds, _longest_backoff_seconds(duty, error))
            await anyio.sleep(backoff_seconds)
            backoff_seconds *= 2

    def forget(self, *duties: Duty) -> None:
        """Remove any failures of these duties from the worker's report."""
        for duty in duties:
            self._reporter.clear_failure(type(duty).__name__)

    async def _do_once(self, duty: Duty) -> float:
        """Run one pass of the duty, and return the seconds until it is due again."""
        due = await duty.run_once()
        if due is None:
            return duty.look_seconds
        return max(0, min(duty.look_seconds, (due - self._store.now()) / SECOND))

    def _note_failure(self, name: str, raised: Exception) -> None:
        error = unwrap_group(raised)
        if not isinstance(error, Refusal):
            # Any client may read the report, and an exception's text could hold anything, so only its type goes there.
            if self._reporter.note_failure(name, f"It raised {type(error).__name__}; see the worker's log."):
                log.error("%s failed unexpectedly, and will be tried again.", name, exc_info=raised)
        elif error.code is Code.RESTART_REQUIRED:
            self._on_shut_out(error)
        elif self._reporter.note_failure(name, str(error)):
            log.warning("%s is held up: %s", name, error)


def _longest_backoff_seconds(duty: Duty, error: Exception) -> float:
    """Return the longest pause after this error.

    A refusal names a problem that is transient or that a person can correct, so the duty keeps at least its usual pace.
    """
    if isinstance(unwrap_group(error), Refusal):
        return duty.look_seconds
    return max(duty.look_seconds, _LONGEST_BACKOFF_SECONDS)
