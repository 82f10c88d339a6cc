"""What this machine's worker says of itself: which version it runs, and which of its duties fail.

It is a file beside the store, and not a row, because it matters most when the store cannot be used: the worker may be
unable to write there, or the store may have been migrated by another version.
"""

import msgspec
from msgspec import Struct

from shared import files
from shared.clock import Instant
from shared.home import Home


class FailingDuty(Struct, frozen=True):
    since: Instant
    cause: str


class WorkerReport(Struct, frozen=True):
    version: str
    pid: int
    # The Python environment that it runs from.
    installation: str
    # Solar's files have changed since it started, so it claims nothing more and will restart.
    is_outdated: bool = False
    # Under each duty's name.
    failing: dict[str, FailingDuty] = {}


def write(home: Home, report: WorkerReport) -> None:
    files.replace(home.worker_report, msgspec.json.encode(report))


def read(home: Home) -> WorkerReport | None:
    """The report of the last worker that started, which may have stopped since."""
    try:
        return msgspec.json.decode(home.worker_report.read_bytes(), type=WorkerReport)
    except (OSError, msgspec.DecodeError):
        return None
