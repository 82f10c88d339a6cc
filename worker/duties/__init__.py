"""The worker's duties, one to a file."""

from typing import Protocol

from shared.clock import Instant


class Duty(Protocol):
    @property
    def topic(self) -> str | None:
        """The doorbell that makes it due at once."""

    @property
    def look_seconds(self) -> float:
        """It runs at least this often, in awake time."""

    async def run_once(self) -> Instant | None:
        """Do what is due, and return when more will be, if that is known."""


class Dismissed(Exception):
    """A duty raises this to end its loop. After any other exception, it is tried again."""
