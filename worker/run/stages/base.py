"""The plain stage: a task runs in its own folder."""

from contextlib import suppress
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
        self._made: list[Path] = []

    async def prepare(self) -> None:
        if not Path(self.folder).is_dir():
            raise Failure(
                "folder_invalid", f"There is no folder {self.folder} on {self.home.machine or 'this machine'}."
            )
        if self.spec.profile is Profile.SCOPED_WRITE:
            self.allow_writing(self.spec.scopes)
        else:
            self.shown = tuple(scope for scope in self.spec.scopes if Path(scope).exists())

    async def conclude(self, report: Report) -> None:
        """Called however the run ended, if `prepare` succeeded."""
        for path in sorted(self._made, reverse=True):
            with suppress(OSError):
                if path.is_dir():
                    path.rmdir()
                elif path.stat().st_size == 0:
                    path.unlink()

    def allow_writing(self, scopes: tuple[str, ...]) -> None:
        # Deepest first, so that a scope which holds another is made as a folder.
        for scope in sorted(map(Path, scopes), reverse=True):
            self._make(scope)
        self.writable = scopes
        self.context.append("You can write only in:\n" + "\n".join(scopes))
        if files := [scope for scope in scopes if Path(scope).is_file()]:
            self.context.append(
                "These are single files, which cannot be replaced by a rename, as `sed -i` and some edit tools do. "
                "Write them in place, as `cat > FILE` does, and check that the change is there:\n" + "\n".join(files)
            )

    def _make(self, scope: Path) -> None:
        """Only what exists can be made writable."""
        if missing := [path for path in (scope, *scope.parents) if not path.exists()]:
            self._made += missing
            # `v1.2` and `conf.d` name folders.
            if scope.suffix[1:2].isalpha() and scope.suffix != ".d":
                scope.parent.mkdir(parents=True, exist_ok=True)
                scope.touch()
            else:
                scope.mkdir(parents=True)

    def state_rules(self) -> None:
        if self.spec.review and self.spec.review.rules:
            self.context.append("Rules for this review:\n" + "\n".join(f"- {rule}" for rule in self.spec.review.rules))
