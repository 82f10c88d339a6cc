"""What Solar needs of a service manager. One instance stands for the service of one `SOLAR_HOME`."""

import hashlib
import os
import shlex
import subprocess
import sys
from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar, Literal, TypeAlias

from msgspec import Struct

from gateway.setup.service.job import STOP_SECONDS, Job
from shared.base.errors import Code, Refusal
from shared.installation.home import Home

System: TypeAlias = Literal["launchd", "systemd"]

# A command that stops the worker waits for its drain.
_COMMAND_SECONDS = STOP_SECONDS + 30
# This path is fixed. `Home.locate` follows XDG_DATA_HOME, so by its rule two folders could both be the default.
_USUAL_HOME = "Library/Application Support/solar" if sys.platform == "darwin" else ".local/share/solar"


class UnitState(Struct, frozen=True):
    """What the manager reports about the service."""

    loaded: bool = False
    enabled: bool = False
    pid: int | None = None
    # Whether the last start ended in an error, and the next is not yet due.
    failing: bool = False


class Manager(ABC):
    system: ClassVar[System]
    name: str
    path: Path
    # The command that shows the worker's log.
    logs: str

    def __init__(self, home: Home) -> None:
        self.home = home
        is_usual = home.root == (Path.home() / _USUAL_HOME).resolve()
        # Each store has a service of its own, so installing for one never replaces another's.
        self._suffix = "" if is_usual else f"-{hashlib.sha256(os.fsencode(home.root)).hexdigest()[:8]}"

    @abstractmethod
    def render(self, job: Job) -> bytes: ...

    @abstractmethod
    def environment_in(self, unit: bytes) -> dict[str, str]:
        """Return the variables of a unit that `render` wrote. For any other file, the result may be empty."""

    @abstractmethod
    def state(self) -> UnitState:
        """Ask the manager about the service, and refuse if it cannot be reached."""

    @abstractmethod
    def enable(self) -> None:
        """Have the service start at every login."""

    @abstractmethod
    def restart(self) -> None:
        """Let any running worker drain, then start the unit as its file now stands."""

    @abstractmethod
    def remove(self) -> None:
        """Let any running worker drain, then remove the unit."""

    def lingering(self) -> bool | None:
        """Return whether the service outlives the user's last session, or None if that is unknown or not a choice."""
        return None


def run_command(*command: str) -> subprocess.CompletedProcess[str]:
    """Run one of a manager's programs. A program that is not installed gives status 127, as it does in a shell."""
    try:
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_COMMAND_SECONDS,
            check=False,
        )
    except FileNotFoundError:
        return subprocess.CompletedProcess(command, 127, "", "")
    except subprocess.TimeoutExpired as error:
        raise Refusal(Code.SERVICE_FAILED, f"`{shlex.join(command)}` gave no answer.") from error


def require_success(result: subprocess.CompletedProcess[str]) -> None:
    if result.returncode:
        hint = f"`{shlex.join(result.args)}` exited with status {result.returncode}. Run it to see why."
        raise Refusal(Code.SERVICE_FAILED, hint)
