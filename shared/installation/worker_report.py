"""What this machine's worker says of itself: which version it runs, and which of its duties fail.

It is a file beside the store, and not a row, because it matters most when the store cannot be used: the worker may be
unable to write there, or the store may have been migrated by another version.
"""

import re
import sys

import msgspec
from msgspec import Struct

from shared import __version__
from shared.base import files, text
from shared.base.clock import Instant
from shared.installation.home import Home


class FailingDuty(Struct, frozen=True):
    since: Instant
    cause: str


class WorkerReport(Struct, frozen=True):
    version: str
    # The Python environment that it runs from.
    installation: str
    # Solar's files have changed since it started, so it claims nothing more and will restart.
    is_outdated: bool = False
    # Under each duty's name.
    failing: dict[str, FailingDuty] = {}

    @property
    def is_behind(self) -> bool:
        """Whether it runs an older Solar than the one that is installed, or than this process."""
        return self.is_outdated or _numbers(self.version) < _numbers(__version__)

    @property
    def moves_by_itself(self) -> bool:
        return self.is_outdated or self.installation == this_installation()

    @property
    def standing(self) -> str | None:
        """What a person should know of a worker that is behind."""
        if not self.is_behind:
            return None
        if self.moves_by_itself:
            return (
                f"The worker still runs Solar {self.version} as it was before the upgrade. It starts no more tasks, "
                "and moves to the new version once its runs have ended."
            )
        return f"The worker runs Solar {self.version}, and this is {__version__}. Stop it, and start it from this one."


# Solar 0.1.0 wrote no report, so a worker that has written none is of that version.
UNREPORTED = WorkerReport("0.1.0", installation="")


def this_installation() -> str:
    return text.storable(sys.prefix)


def write(home: Home, report: WorkerReport) -> None:
    files.replace(home.worker_report, msgspec.json.encode(report))


def read(home: Home) -> WorkerReport:
    """The report of the worker that runs, or of the last one if that was killed."""
    try:
        return msgspec.json.decode(home.worker_report.read_bytes(), type=WorkerReport)
    except (OSError, msgspec.DecodeError):
        return UNREPORTED


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]
