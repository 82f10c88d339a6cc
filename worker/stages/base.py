"""The plain stage: a task runs in its own folder."""

from pathlib import Path

from shared.home import Home
from shared.store import Store
from shared.tasks.endings import Report
from shared.tasks.model import Task
from shared.tasks.spec import Profile
from worker.failure import Failure
from worker.scratch import Scratch


class Stage:
    def __init__(self, task: Task, store: Store, home: Home, scratch: Scratch) -> None:
        self.task = task
        self.spec = task.spec
        self.store = store
        self.home = home
        self.scratch = scratch
        self.folder = self.spec.folder
        # Beside the folder, what a confined run is shown, and what of all that it may write.
        self.shown: tuple[str, ...] = ()
        self.writable: tuple[str, ...] = ()
        # Paragraphs for the agent, before the instructions, and lines for the reader, before its answer.
        self.context: list[str] = []
        self.heading: list[str] = []

    async def prepare(self) -> None:
        if not Path(self.folder).is_dir():
            raise Failure("folder_invalid", f"{self.folder} is gone.")
        if self.spec.profile is Profile.SCOPED_WRITE:
            self.allow_writing(self.spec.scopes)
        else:
            self.shown = tuple(scope for scope in self.spec.scopes if Path(scope).exists())

    async def conclude(self, report: Report) -> None:
        """Called however the run ended, if `prepare` succeeded."""

    def allow_writing(self, scopes: tuple[str, ...]) -> None:
        for scope in scopes:
            if not Path(scope).exists():
                Path(scope).mkdir(parents=True)
        self.writable = scopes
        self.context.append("You can write only in:\n" + "\n".join(scopes))

    def state_rules(self) -> None:
        if self.spec.review and self.spec.review.rules:
            self.context.append("Rules for this review:\n" + "\n".join(f"- {rule}" for rule in self.spec.review.rules))
