"""A file for a private home, and the limits on all of them together."""

from dataclasses import dataclass, field
from typing import NamedTuple

from shared.base.limits import MIB

MOST_FILES = 2000
MOST_BYTES = 32 * MIB
MOST_NAMES = 25_000


class File(NamedTuple):
    content: bytes
    is_executable: bool = False


@dataclass
class ReadAllowance:
    """How much may still be read for one run."""

    files: int = MOST_FILES
    bytes: int = MOST_BYTES
    # How many more folder entries and imports may be looked at.
    names: int = MOST_NAMES
    # The files and folders that were left out because a limit was reached.
    left_out: list[str] = field(default_factory=list)
