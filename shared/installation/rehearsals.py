"""How `doctor` asks the running worker for a rehearsal, and the report that comes back.

A request is an empty file, so whoever writes one chooses nothing about what is run. The worker renames it when it
begins, and writes the report beside it. These are files and not rows, because a rehearsal leaves no trace in the store.
"""

from pathlib import Path
from typing import Literal, Self, TypeAlias

from msgspec import Struct

from shared.base import ids
from shared.installation.home import Home
from shared.installation.provider_checks import SandboxTrial, Shortfall
from shared.installation.providers import AgentName

TOPIC = "rehearsal"
# `doctor` waits no longer than this for a report, so any older file was left by one that was killed.
MOST_SECONDS = 300

RehearsalStep: TypeAlias = Literal[
    "sandbox", "overlays", "login", "copy", "start", "proxy", "command", "branch", "check", "nesting"
]


class FailedStep(Struct):
    step: RehearsalStep
    shortfall: Shortfall


class AgentRehearsal(Struct, kw_only=True):
    """How far one agent CLI got."""

    passed: list[RehearsalStep] = []
    failed: list[FailedStep] = []
    seconds: float = 0
    # Why it was not rehearsed at all.
    skipped: str | None = None
    # Why its real runs, with the user's own login, do not go through the proxy as the rehearsal did.
    not_sealed: str | None = None


class RehearsalReport(Struct):
    # The versions of Solar, the system and Python in the process that rehearsed.
    versions: str
    sandbox: SandboxTrial
    agents: dict[AgentName, AgentRehearsal]


class RehearsalRequest:
    """The files of one request."""

    def __init__(self, path: Path) -> None:
        self.waiting = path.with_suffix(".waiting")
        self.begun = path.with_suffix(".begun")
        self.report = path.with_suffix(".report")

    @classmethod
    def make(cls, home: Home) -> Self:
        home.rehearsals.mkdir(mode=0o700, exist_ok=True)
        request = cls(home.rehearsals / ids.random_id())
        request.waiting.touch()
        return request

    @classmethod
    def all_waiting(cls, home: Home) -> list[Self]:
        return [cls(path) for path in home.rehearsals.glob("*.waiting")]

    @staticmethod
    def any_has_begun(home: Home) -> bool:
        return any(home.rehearsals.glob("*.begun"))

    def remove(self) -> None:
        for path in (self.waiting, self.begun, self.report):
            path.unlink(missing_ok=True)
