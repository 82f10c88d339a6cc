"""The plain workplace, on which the others build. With no sandbox and no worktree, a task runs in the user's folder."""

from pathlib import Path

from shared.git.commands import Git
from shared.installation.home import Home
from shared.store import Store
from shared.tasks.endings import RunReport
from shared.tasks.model import Task
from shared.tasks.spec import RunProfile
from worker.base.failure import Failure
from worker.base.scratch import Scratch
from worker.copies.copy import Confinement, Copy
from worker.copies.secret_guard import SecretGuard


class Workplace:
    """The place where a run works. The runner calls `prepare`, then `begin`, and at the end `conclude`."""

    def __init__(self, task: Task, run_id: str, store: Store, home: Home) -> None:
        self.task = task
        self.spec = task.spec
        self.run_id = run_id
        self.store = store
        self.home = home
        self.scratch = Scratch(home.run_scratch(run_id))
        self.secrets = SecretGuard.for_task(task)
        # The folder in which the run starts, and the others that it works in, at the paths that the run sees.
        self.folder = self.spec.folder
        self.other_folders: list[str] = []
        # The copy that holds the task's folder comes first.
        self.copies: list[Copy] = []
        # Paragraphs that the agent is given before its instructions.
        self.context: list[str] = []
        # Lines that go before the agent's answer in the result.
        self.heading: list[str] = []
        # Whether the files hold earlier work of this task's agent, which may be why a command fails.
        self.has_earlier_work = False
        # The user's commit that a worktree is based on or that is reviewed, and where a review's diff begins.
        self.start_commit: str | None = None
        self.review_base: str | None = None

    @property
    def own_folders(self) -> list[Path]:
        """The folders under `SOLAR_HOME` in which the run can write. None of Solar's own records lies in them."""
        return [self.scratch.home, self.scratch.tmp, self.scratch.copies, self.scratch.layers]

    @property
    def setup_command(self) -> str | None:
        return self.spec.setup_command(sandboxed=self.task.sandboxed)

    @property
    def check_command(self) -> str | None:
        return self.spec.check_command(sandboxed=self.task.sandboxed)

    async def prepare(self, confinement: Confinement) -> None:
        """Create the workplace. This may be interrupted at any point."""
        self.require_folder(self.spec.folder)
        self.other_folders = [scope for scope in self.spec.scopes if Path(scope).is_dir()]
        if self.spec.profile is RunProfile.SCOPED_WRITE:
            self.context.append("Write only in:\n" + "\n".join(self.spec.scopes))

    async def begin(self) -> None:
        """Record the state of the files after `setup`, because only what changes from now on is the run's work."""

    async def conclude(self, report: RunReport, answer: str = "") -> None:
        """Bring the work back, however the run ended. After a crash this is the only method that is called."""

    def require_folder(self, folder: str) -> None:
        if not Path(folder).is_dir():
            machine = self.home.machine or "this machine"
            raise Failure("folder_invalid", f"There is no folder {folder} on {machine}.")

    def use_empty_folder(self, confinement: Confinement) -> None:
        folder = self.scratch.copies / "0"
        folder.mkdir(parents=True)
        self.copies = [Copy(folder, folder, confinement, is_writable=False)]
        self.folder = str(folder)

    def with_snapshot(self, git: Git) -> Git:
        """Return a `Git` that can also read the task's snapshot of uncommitted work, if the task has one."""
        if self.spec.snapshot is None:
            return git
        objects = self.home.snapshot(self.spec.snapshot)
        if not objects.is_dir():
            kind = "review" if self.spec.review else "task"
            message = f"Its snapshot of uncommitted work is no longer in SOLAR_HOME. Ask for a new {kind}."
            raise Failure("review_input_invalid" if self.spec.review else "worktree_failed", message)
        objects.touch()  # A snapshot is kept for as long as the log of the last run that used it.
        return git.with_objects_in(objects)

    def add_review_rules(self) -> None:
        if self.spec.review and self.spec.review.rules:
            self.context.append("Rules for this review:\n" + "\n".join(f"- {rule}" for rule in self.spec.review.rules))
