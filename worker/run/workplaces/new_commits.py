"""Finding the commits on a recurring review's branch that none of its completed runs has reviewed.

A commit is not new if an earlier run's tip contains it, or if it makes the same change as a commit that the last run's
tip contains. So a rebase or a new message costs no review, and an amended change does.
"""

from typing import NamedTuple

from shared.git.commands import Git
from shared.tasks.spec import Review
from worker.base.failure import Failure, NothingToDo


class NewCommits(NamedTuple):
    tip: str
    # The commit that the tip is compared with, if there is one.
    base: str | None
    # If the diff from the base would show more than the new commits, these are the new ones, oldest first.
    picked: tuple[str, ...] = ()


async def find(git: Git, review: Review, reviewed_tips: list[str]) -> NewCommits:
    """Return what the next run reviews, or raise `NothingToDo`. The newest of `reviewed_tips` comes first."""
    assert review.branch is not None
    assert review.commit is not None
    tip = await git.commit_of(review.branch)
    if tip is None:
        raise Failure("review_input_invalid", f"The repository no longer has {review.branch}. Name another branch.")
    if not reviewed_tips and review.base is None and tip == review.commit:
        return NewCommits(tip, base=None)  # With nothing to compare it with, the first run reviews the commit.
    covered = [*reviewed_tips, review.base or review.commit]
    last = await _first_that_exists(git, covered)
    if last is None:
        return NewCommits(tip, base=None)
    unseen = set(await _commits(git, "--ignore-missing", tip, "--not", *covered))
    changed = await _commits(git, "--topo-order", "--reverse", "--cherry-pick", "--right-only", f"{last}...{tip}")
    new = tuple(commit for commit in changed if commit in unseen)
    if not new:
        raise NothingToDo(f"Nothing is new on {review.branch} since {last}.")
    if len(new) == len(changed) and await git.contains(tip, last):
        return NewCommits(tip, last)
    return NewCommits(tip, base=None, picked=new)


async def _first_that_exists(git: Git, commits: list[str]) -> str | None:
    """Git may have pruned a commit of a branch that was rewritten."""
    for commit in commits:
        if await git.commit_of(commit):
            return commit
    return None


async def _commits(git: Git, *arguments: str) -> list[str]:
    return (await git.text("rev-list", *arguments, "--")).split()
