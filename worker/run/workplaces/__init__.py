"""Where a run takes place, and what it is told about that: one kind to a file."""

from shared.tasks.model import Task
from worker.run.workplaces.base import Workplace
from worker.run.workplaces.folder import FolderWorkplace
from worker.run.workplaces.repository import RepositoryReview
from worker.run.workplaces.synthesis import Synthesis
from worker.run.workplaces.text import TextReview
from worker.run.workplaces.worktree import WorktreeWorkplace

__all__ = ["Workplace", "stage_for"]


def workplace_for(task: Task) -> type[Workplace]:
    spec = task.spec
    if spec.worktree:
        return WorktreeWorkplace
    if spec.review is None:
        return FolderWorkplace if task.sandboxed else Workplace
    if spec.reviewers:
        return Synthesis
    return RepositoryReview if spec.review.commit else TextReview
