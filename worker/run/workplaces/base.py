"""The plain stage: with no sandbox and no worktree, a task runs in the user's own folder."""

from pathlib import Path

from shared.git.commands import Git
from shared.installation.home import Home
from shared.store import Store
from shared.tasks.endings import RunReport
from shared.tasks.model import Task
from shared.tasks.spec import RunProfile
from worker.base.failure import Failure
from worker.base.scratch import Scratch
from worker.copies.copy import Copy, Host


class Workplace:
    def __init__(self, task: Task, run_id: str, store: Store, home: Home) -> None:
        self.task = task
        self.spec = task.spec
        self.run_id = run_id
        self.store = store
        self.home = home
        self.scratch = Scratch(home.run_scratch(run_id))
        # As the run sees them: where it starts, and the other folders that it works in.
        self.folder = self.spec.folder
        self.other_folders: list[str] = []
        # The one that holds its folder comes first.
        self.copies: list[Copy] = []
        # Paragraphs for the agent, before the instructions, and lines for the reader, before its answer.
        self.context: list[str] = []
        self.heading: list[str] = []

    @property
    def own_folders(self) -> list[Path]:
        """Where under `SOLAR_HOME` the run can write. None of Solar's own records lies in these."""
        return [self.scratch.home, self.scratch.tmp, self.scratch.copies, self.scratch.layers]

    @property
    def setup_command(self) -> str | None:
        return self.spec.setup_command(sandboxed=self.task.sandboxed)

    async def prepare(self, host: Host) -> None:
        """Make the place. This may be interrupted at any point."""
        self.require_folder(self.spec.folder)
        self.other_folders = [scope for scope in self.spec.scopes if Path(scope).is_dir()]
        if self.spec.profile is RunProfile.SCOPED_WRITE:
            self.context.append("Write only in:\n" + "\n".join(self.spec.scopes))

    async def begin(self) -> None:
        """Note how things stand after `setup`, since only what changes from now on is the run's work."""

    async def conclude(self, report: RunReport, answer: str = "") -> None:
        """Bring the work back, however the run ended. After a crash this is the only method that is called."""

    def require_folder(self, folder: str) -> None:
        if not Path(folder).is_dir():
            machine = self.home.machine or "this machine"
            raise Failure("folder_invalid", f"There is no folder {folder} on {machine}.")

    def use_empty_folder(self, host: Host) -> None:
        (folder := self.scratch.copies / "0").mkdir(parents=True)
        self.copies, self.folder = [Copy(folder, folder, host, is_writable=False)], str(folder)

    def with_snapshot(self, git: Git) -> Git:
        """The git that can read the task's snapshot of uncommitted work, if it has one."""
        if self.spec.snapshot is None:
            return git
        if not (objects := self.home.snapshot(self.spec.snapshot)).is_dir():
            kind = "review" if self.spec.review else "task"
            message = f"Its snapshot of uncommitted work is no longer in SOLAR_HOME. Ask for a new {kind}."
            raise Failure("review_input_invalid" if self.spec.review else "worktree_failed", message)
        objects.touch()  # It is kept for as long after its last use as that run's log.
        return git.with_objects_in(objects)

    def state_rules(self) -> None:
        if self.spec.review and self.spec.review.rules:
            self.context.append("Rules for this review:\n" + "\n".join(f"- {rule}" for rule in self.spec.review.rules))
