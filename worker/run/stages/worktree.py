"""A run that edits a worktree of its own."""

import os
from pathlib import Path

from shared.store import Tx
from shared.tasks import runs
from shared.tasks.endings import Report
from shared.tasks.spec import Continuation
from worker.failure import Failure
from worker.run.stages.base import Stage
from worker.worktrees import Worktree, branch_name


class WorktreeStage(Stage):
    async def prepare(self) -> None:
        self._worktree = worktree = await Worktree.of(self.task, self.home)
        task = self.task
        afresh = not task.deferrals and bool(task.retries_used or self.spec.recurrence)
        origin = await self.store.read(_continued_branch, self.spec.continues) if self.spec.continues else None
        self._base = await worktree.open(afresh=afresh, origin=origin)
        self.folder = worktree.inside(self.spec.folder)
        scopes = tuple(map(worktree.inside, self.spec.scopes)) or (str(worktree.path),)
        if any(os.path.realpath(path) != path for path in (self.folder, *scopes)):
            raise Failure("worktree_failed", "On the task's branch, its folder or one of its scopes is a link.")
        Path(self.folder).mkdir(parents=True, exist_ok=True)
        self.allow_writing(scopes)
        self.shown = (str(worktree.path), str(worktree.repository.common_dir))
        self.context.append(
            f"This is a git worktree on the branch {worktree.branch}. "
            "Do not commit: whatever you leave in it is committed for you when you finish."
        )

    async def conclude(self, report: Report) -> None:
        await super().conclude(report)
        report.worktree = await self._worktree.commit(self._base)


def _continued_branch(tx: Tx, continues: Continuation) -> str:
    run = runs.continued(tx, continues)
    # A run that a crash cut short has reported none.
    return changes.branch if run and (changes := run.report.worktree) else branch_name(continues.task_id)
