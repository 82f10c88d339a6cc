"""Where a run takes place, and what its agent is told about that place. Each kind of workplace has its own module."""

from shared.tasks.model import Task
from worker.run.workplaces.base import Workplace
from worker.run.workplaces.comparison import Comparison
from worker.run.workplaces.folder import FolderWorkplace
from worker.run.workplaces.repository import RepositoryReview
from worker.run.workplaces.synthesis import SynthesisWorkplace
from worker.run.workplaces.text import TextReview
from worker.run.workplaces.worktree import WorktreeWorkplace

__all__ = ["Workplace", "workplace_for"]


def workplace_for(task: Task) -> type[Workplace]:
    spec = task.spec
    if spec.rivals:
        return Comparison
    if spec.worktree:
        return WorktreeWorkplace
    if spec.review is None:
        return FolderWorkplace if task.sandboxed else Workplace
    if spec.reviewers:
        return SynthesisWorkplace
    return RepositoryReview if spec.review.commit else TextReview
