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
# Not the home that `Home.locate` finds: that goes by XDG_DATA_HOME, so two folders could both be the default.
_USUAL_HOME = "Library/Application Support/solar" if sys.platform == "darwin" else ".local/share/solar"


class UnitState(Struct, frozen=True):
    """The manager's own word on the service."""

    loaded: bool = False
    enabled: bool = False
    pid: int | None = None
    # Its last start ended in an error, and the next is not yet due.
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
        """The variables of a unit that `render` wrote. Any other file may give none."""

    @abstractmethod
    def state(self) -> UnitState:
        """Refuses if the manager cannot be reached."""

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
        """Whether the service outlives the user's last session. None where that is unknown or cannot be chosen."""
        return None


def ask(*command: str) -> subprocess.CompletedProcess[str]:
    """Run one of a manager's programs. One that is not there has a shell's status for that."""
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


def require(answer: subprocess.CompletedProcess[str]) -> None:
    if answer.returncode:
        hint = f"`{shlex.join(answer.args)}` exited with status {answer.returncode}. Run it to see why."
        raise Refusal(Code.SERVICE_FAILED, hint)
