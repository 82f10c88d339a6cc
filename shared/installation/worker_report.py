"""The report of this machine's worker: which version it runs, and which of its duties are failing.

The report is a file beside the store, and not a row, because it matters most when the store cannot be used. The worker
may be unable to write there, or another version may have migrated the store.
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
    # The Python environment that the worker runs from.
    installation: str
    # Whether Solar's files have changed since the worker started. If so, it claims nothing more and will restart.
    is_outdated: bool = False
    # The failing duties, by name.
    failing: dict[str, FailingDuty] = {}

    @property
    def is_behind(self) -> bool:
        """Whether the worker runs an older Solar than the one that is installed, or than this process does."""
        return self.is_outdated or _version_numbers(self.version) < _version_numbers(__version__)

    @property
    def upgrades_itself(self) -> bool:
        """Whether a worker that is behind will restart on the new version without anyone's help."""
        return self.is_outdated or self.installation == this_installation()

    @property
    def upgrade_notice(self) -> str | None:
        """A message for the user if the worker runs an older version, and otherwise None."""
        if not self.is_behind:
            return None
        if self.upgrades_itself:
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
    """Return the report of the running worker, or of the last worker if that one was killed."""
    try:
        return msgspec.json.decode(home.worker_report.read_bytes(), type=WorkerReport)
    except (OSError, msgspec.DecodeError):
        return UNREPORTED


def _version_numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]
