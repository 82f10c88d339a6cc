"""Stopping a run from outside."""

from collections.abc import Iterator
from contextlib import contextmanager

import anyio

from worker.base.failure import Failure


class StopSwitch:
    """The first reason to stop a run, and the way to interrupt whatever it is waiting for."""

    def __init__(self) -> None:
        self.reason: Failure | None = None
        self._scope: anyio.CancelScope | None = None

    def pull(self, reason: Failure) -> None:
        self.reason = self.reason or reason
        if self._scope is not None:
            self._scope.cancel()

    @contextmanager
    def interrupting(self) -> Iterator[None]:
        """The block is cut short if the brake is, or has been, pulled."""
        with anyio.CancelScope() as self._scope:
            if self.reason is not None:
                self._scope.cancel()
            yield
