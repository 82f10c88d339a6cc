"""Where a run takes place, and what it is told about that: one kind to a file."""

from shared.tasks.model import Task
from worker.run.stages.base import Stage
from worker.run.stages.folder import FolderStage
from worker.run.stages.repository import RepositoryReview
from worker.run.stages.synthesis import Synthesis
from worker.run.stages.text import TextReview
from worker.run.stages.worktree import WorktreeStage

__all__ = ["Stage", "stage_for"]


def stage_for(task: Task) -> type[Stage]:
    spec = task.spec
    if spec.worktree:
        return WorktreeStage
    if spec.review is None:
        return FolderStage if task.sandboxed else Stage
    if spec.reviewers:
        return Synthesis
    return RepositoryReview if spec.review.commit else TextReview
