"""The interface between the runner and a program that can carry out a task.

A provider translates. It says how its program is started, and it interprets what the program writes. It starts no
process, builds no sandbox and writes nothing to the store: `worker.run` does all of that. One instance serves one turn
of a run, in four phases. A run has more than one turn if a failed check goes back to the agent.

1. The runner creates the provider, before the run's folder is ready. The class variables tell the launch steps
   (`worker.run.launch`) where the program keeps its settings, login and transcripts. For a run with a private
   home, `find_access` says where the model is and which credential it takes.
2. The launch steps describe the run in a `RunSettings`. They call `start_folder` if the run has a project copy,
   `on_resume` if it continues a kept transcript, then `input`, `arguments` and `variables`, and last `home_files` if
   the run has a private home. To refuse the run, any of these raises `Failure`. The methods that may block are called
   on a worker thread, and the others on the event loop.
3. While the program runs, its output arrives at `on_stdout` and `on_stderr`, in pieces that may end anywhere. The
   provider passes the result to `output.answer` and progress to `output.remark`. It also keeps its attributes up to
   date, since others read them meanwhile: the runner stores `checkpoint`, the meter finds the transcript by
   `conversation_id`, and setting `fatal_failure` stops the program.
4. When the program has exited or been stopped, `conclude` returns the failure, if there was one. The meter then reads
   `totals` and `has_worked` to settle the cost, and the runner stores `report` with the run's ending. A run that fails
   before its program starts never reaches `conclude`.

After a crash the instance is gone, so recovery goes by the class variables alone.

To add a provider, give it a record in `shared.installation.providers` and an entry in `PROVIDERS`. For an agent CLI
that writes JSON events, subclass `Agent`, which does most of phases 3 and 4. `cursor.py` is a short example. An
agent that speaks the Agent Client Protocol needs no code: `acp/` serves any that `config.toml` names.
"""

import codecs
import signal
from abc import ABC, abstractmethod
from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import Path
from typing import ClassVar

from msgspec import Struct

from shared.installation.config import ProviderConfig
from shared.processes.child import Child
from shared.tasks.endings import Checkpoint, ModelCall, RunReport
from shared.tasks.model import Task
from shared.tasks.spec import READER_PROFILES, RunProfile
from worker.base.failure import Failure
from worker.base.output import Output
from worker.logins.access import UNREADABLE_API, ModelAccess, ProxyRoute
from worker.logins.logins import Login
from worker.providers.home_files import File, ReadAllowance
from worker.providers.transcripts import Transcripts

READ_ONLY_GIT = ("git log", "git diff", "git show", "git blame", "git status")


class ProjectCopy(Struct, frozen=True):
    """The private copy that a confined run works in."""

    # The top of the repository as the program will see it, or the task's folder if nothing around that may be seen.
    root: str
    # Where the worker finds that same folder in the copy, and in the user's own checkout.
    copy: Path
    checkout: Path


class RunSettings(Struct, frozen=True, kw_only=True):
    """Where and how a run takes place. Paths are as the program will see them."""

    profile: RunProfile
    sandboxed: bool
    # Whether the program's own sandbox can work. It cannot inside some of Solar's sandboxes.
    can_nest_sandbox: bool
    # The task's folder.
    folder: str
    # The folder that the program starts in, which the provider chooses.
    start_folder: str
    other_folders: tuple[str, ...]
    home: str
    tmp: str
    # The extra arguments that `config.toml` gives this provider.
    owners_arguments: tuple[str, ...]
    input_file: Path
    # This is None for a run in the user's own folder, and for a text review.
    project: ProjectCopy | None = None
    # The conversation to resume, and the copy of its transcript if one was kept.
    conversation_id: str | None = None
    transcript: Path | None = None
    # The provider's table in `config.toml`.
    config: ProviderConfig = ProviderConfig()
    # The cap, for a CLI that can stop itself. It is None if the CLI would use other prices than the ledger does.
    cap_nanodollars: int | None = None
    # If this is set, the CLI must send its calls to the model there.
    route: ProxyRoute | None = None
    is_sealed: bool = False
    web_search: bool = False

    @property
    def reads_only(self) -> bool:
        return self.profile in READER_PROFILES

    @property
    def has_private_home(self) -> bool:
        return self.sandboxed or self.reads_only

    @property
    def may_read_history(self) -> bool:
        """Whether a reader may run `READ_ONLY_GIT`. Git can be made to start programs, so that takes the seal."""
        return self.reads_only and self.is_sealed and self.project is not None

    @property
    def starts_elsewhere(self) -> bool:
        return self.start_folder != self.folder


class Provider(ABC):
    # Whether the input file is the program's standard input.
    reads_input: ClassVar[bool] = True
    # Whether its standard input is a pipe instead, to which `talking_to` writes.
    is_interactive: ClassVar[bool] = False
    login: ClassVar[Login | None] = None
    # The environment variables that would lead the CLI out of a private home. A run with such a home does not get them.
    home_variables: ClassVar[tuple[str, ...]] = ()
    # The paths in a home folder from which the CLI takes its settings.
    home_names: ClassVar[tuple[str, ...]] = ()
    transcripts: Transcripts | None = None
    # Whether the CLI stops itself at `RunSettings.cap_nanodollars`.
    caps_itself: ClassVar[bool] = False
    # Whether a reader's commands run in a sandbox of the CLI's own, so that it can read nothing if that cannot start.
    reads_in_own_sandbox: ClassVar[bool] = False
    # What to tell a person whose login is missing or was refused.
    login_help: ClassVar[str] = ""
    # The CLI tries to reach these by itself, and does without them. They are refused, but not reported.
    optional_hosts: ClassVar[tuple[str, ...]] = ()

    def __init__(self, task: Task, output: Output, heading: list[str]) -> None:
        self.task = task
        self.output = output
        # The lines that go before an agent's answer. The workplace may add to this list while it prepares the run.
        self.heading = heading
        self.report = RunReport()
        self.checkpoint: Checkpoint | None = None
        # What the agent is to hear after its task: the user's replies, or the output of a failed check.
        self.messages: list[str] = []
        # Whether the turn resumes a conversation in which the agent has had its task, so that it needs only those.
        self.knows_task = False
        # A provider sets this as soon as going on cannot help. The program is then stopped, with this failure.
        self.fatal_failure: Failure | None = None
        # The total usage that the program reports for each model, or None until it has reported any.
        self.totals: list[ModelCall] | None = None
        # Whether the agent has written a message or used a tool, which shows that it has called its model.
        self.has_worked = False
        # The number of tool calls so far.
        self.steps = 0
        # The places in which Solar has looked for the login.
        self.looked_in: tuple[str, ...] = ()
        # Whether Solar knows where the CLI keeps its login, and found none there.
        self.lacks_login = False
        # Whether the program's calls go through the proxy even in the user's own home.
        self.always_uses_proxy = False
        # Whether the proxy has had a call to the model, on a path that it knows and with the run's own credential.
        self.has_called_proxy = False
        self._stderr = text_decoder()

    @staticmethod
    def find_access(users_variables: dict[str, str], config: ProviderConfig) -> ModelAccess:
        """Return how the CLI reaches its model for this user. This blocks."""
        return UNREADABLE_API

    @property
    def login_advice(self) -> str:
        if not self.looked_in:
            return self.login_help
        return f"Solar looked for its login in: {', '.join(self.looked_in)}.\n{self.login_help}"

    @property
    def conversation_id(self) -> str | None:
        return self.checkpoint.conversation_id if self.checkpoint else None

    @abstractmethod
    def input(self, context: list[str]) -> str:
        """Return the text of the run's input file. `context` holds Solar's notes to the agent about this run."""

    @abstractmethod
    def arguments(self, settings: RunSettings) -> list[str]:
        """Return the command line, without the program itself."""

    def variables(self, settings: RunSettings) -> dict[str, str]:
        """Return environment variables to add. A variable that the run already has keeps its value."""
        return {}

    def start_folder(self, settings: RunSettings) -> str:
        """Return the task's folder, or another folder if something there would stop the program. This may block."""
        return settings.folder

    def home_files(
        self, settings: RunSettings, users_variables: dict[str, str], allowance: ReadAllowance
    ) -> dict[str, File]:
        """Return the files of a private home, other than the login, by relative path. This blocks."""
        return {}

    def on_resume(self, settings: RunSettings, users_variables: dict[str, str]) -> None:  # noqa: B027 (optional)
        """Prepare to resume `settings.transcript`. This may block."""

    def on_model_status(self, status: int, retry_after_seconds: int | None) -> Failure | None:
        """The proxy has had a reply from the model. Return a failure if the program must stop because of it."""
        return None

    def talking_to(self, process: Child) -> AbstractAsyncContextManager[None]:
        """Hold up Solar's side of a dialogue. The block ends when the program has exited and its output is read."""
        return nullcontext()

    async def ask_to_stop(self) -> None:  # noqa: B027 (optional)
        """Give the program a brief chance to stop in good order, before it is sent any signal."""

    @abstractmethod
    def on_stdout(self, data: bytes) -> None: ...

    def on_stderr(self, data: bytes) -> None:
        self.output.remark(self._stderr.decode(data))

    def conclude(self, exit_code: int) -> Failure | None:
        """Process the end of the output, and return what went wrong, if anything did."""
        self.report.exit_code = exit_code
        if exit_code == 0:
            return None
        if exit_code > 0:
            cause = f"It exited with status {exit_code}."
        else:
            cause = f"It was killed: {signal.strsignal(-exit_code)}."
        return Failure("exit_status", f"{self.output.last_remarks.rstrip()}\n{cause}".lstrip())


def text_decoder() -> codecs.IncrementalDecoder:
    return codecs.getincrementaldecoder("utf-8")("replace")
