"""What the runner needs of a provider. One instance serves one run, and starts no process of its own."""

import codecs
import signal
from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar

from msgspec import Struct

from shared.tasks.endings import Checkpoint, ModelCall, RunReport
from shared.tasks.model import Task
from shared.tasks.spec import READER_PROFILES, RunProfile
from worker.base.failure import Failure
from worker.base.output import Output
from worker.logins.loans import Login
from worker.providers.home_files import Allowance, File
from worker.providers.transcripts import Transcripts


class ProjectCopy(Struct, frozen=True):
    """The private copy that a confined run works in."""

    # The top of the repository as the program will see it, or the task's folder if nothing around that may be seen.
    root: str
    # Where the worker finds that same folder: in the copy, and in the user's own checkout.
    copy: Path
    checkout: Path


class RunSettings(Struct, frozen=True, kw_only=True):
    """Where and how a run takes place. Paths are as the program will see them."""

    profile: RunProfile
    sandboxed: bool
    can_nest_sandbox: bool
    folder: str
    # The folder that the program starts in, which the provider chooses.
    start_folder: str
    other_folders: tuple[str, ...]
    home: str
    tmp: str
    owners_arguments: tuple[str, ...]
    input_file: Path
    # None for a run in the user's own folder, and for a text review.
    project: ProjectCopy | None = None
    # The conversation to go on with, and the copy of its transcript if one was kept.
    conversation_id: str | None = None
    transcript: Path | None = None
    # For a CLI that can stop itself. None where it would reckon by other prices than the ledger's.
    cap_nanodollars: int | None = None

    @property
    def reads_only(self) -> bool:
        return self.profile in READER_PROFILES

    @property
    def has_private_home(self) -> bool:
        return self.sandboxed or self.reads_only

    @property
    def starts_elsewhere(self) -> bool:
        return self.start_folder != self.folder


class Provider(ABC):
    # Whether the input file is the program's standard input.
    reads_input: ClassVar[bool] = True
    login: ClassVar[Login | None] = None
    # Variables that would lead the CLI out of a private home.
    home_variables: ClassVar[tuple[str, ...]] = ()
    # The names at the top of a home folder from which the CLI takes its settings.
    home_names: ClassVar[tuple[str, ...]] = ()
    transcripts: ClassVar[Transcripts | None] = None
    caps_itself: ClassVar[bool] = False

    def __init__(self, task: Task, output: Output, heading: list[str]) -> None:
        self.task = task
        self.output = output
        self.heading = heading
        self.report = RunReport()
        self.checkpoint: Checkpoint | None = None
        # Set as soon as it is plain that the program should be stopped, since going on cannot help.
        self.hopeless: Failure | None = None
        # What the program says that it used in all, for each model. None until it has said.
        self.totals: list[ModelCall] | None = None
        # Whether anything has come of a call to its model.
        self.has_worked = False
        self.steps = 0
        self._stderr = text_decoder()

    @property
    def conversation_id(self) -> str | None:
        return self.checkpoint.conversation_id if self.checkpoint else None

    @abstractmethod
    def input(self, context: list[str]) -> str:
        """The text of the run's input file."""

    @abstractmethod
    def arguments(self, setting: RunSettings) -> list[str]: ...

    def variables(self, setting: RunSettings) -> dict[str, str]:
        return {}

    def start_folder(self, setting: RunSettings) -> str:
        """Where the program starts, which is the task's folder unless something there would stop it. This may block."""
        return setting.folder

    def home_files(
        self, setting: RunSettings, users_variables: dict[str, str], allowance: Allowance
    ) -> dict[str, File]:
        """What a private home holds beside the login, by relative path. This blocks."""
        return {}

    def resumes(self, transcript: Path) -> None:  # noqa: B027 (most have no use for it)
        """The run goes on from this transcript. This may block."""

    @abstractmethod
    def on_stdout(self, data: bytes) -> None: ...

    def on_stderr(self, data: bytes) -> None:
        self.output.remark(self._stderr.decode(data))

    def conclude(self, exit_code: int) -> Failure | None:
        """Take in the end of the output, and say what went wrong, if anything did."""
        self.report.exit_code = exit_code
        if exit_code == 0:
            return None
        how = (
            f"It exited with status {exit_code}."
            if exit_code > 0
            else f"It was killed: {signal.strsignal(-exit_code)}."
        )
        return Failure("exit_status", f"{self.output.last_remarks.rstrip()}\n{how}".lstrip())


def text_decoder() -> codecs.IncrementalDecoder:
    return codecs.getincrementaldecoder("utf-8")("replace")
