"""Stopping a run from outside."""

from collections.abc import Iterator
from contextlib import contextmanager

import anyio

from worker.base.failure import Failure


class StopSwitch:
    """Keeps the first reason to stop a run, and interrupts whatever the run is waiting for."""

    def __init__(self) -> None:
        self.reason: Failure | None = None
        self._scope: anyio.CancelScope | None = None

    def pull(self, reason: Failure) -> None:
        self.reason = self.reason or reason
        if self._scope is not None:
            self._scope.cancel()

    @contextmanager
    def interrupting(self) -> Iterator[None]:
        """Cancel the block when the switch is pulled, or at once if it has been pulled already."""
        with anyio.CancelScope() as self._scope:
            if self.reason is not None:
                self._scope.cancel()
            yield
