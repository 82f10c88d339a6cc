"""Making the commit that holds a task's work together with the user's. No ref, index or file changes."""

import shlex
from typing import NamedTuple

from shared.base.errors import Code, Refusal
from shared.git import snapshots
from shared.git.commands import Git
from shared.installation.invocation import solar
from shared.installation.providers import SHELL
from shared.landing.records import LandingMethod
from shared.landing.work import BranchWork
from shared.tasks import notable_files


class Combination(NamedTuple):
    method: LandingMethod
    # The user's commit, or a snapshot of their checkout, and the commit that is to take its place.
    old: str
    new: str
    # Whether the result has other files than the task's own tip, so that its verdict says nothing of it.
    is_untried: bool = False


async def onto_branch(work: BranchWork, *, squash: bool) -> Combination:
    git = work.git
    old = work.onto_tip
    assert old is not None
    # A merge would bring back into the history the commits that the user has dropped from it.
    squash = squash or work.has_other_history
    if work.base == work.tip:
        return Combination(LandingMethod.ALREADY_THERE, old, old)
    if work.base == old and not squash:
        return Combination(LandingMethod.FAST_FORWARD, old, work.tip)
    own_tree = await git.tree_of(work.tip)
    tree = own_tree if work.base == old else await _merged_tree(work, old)
    if tree == await git.tree_of(old):
        return Combination(LandingMethod.ALREADY_THERE, old, old)
    trailer = f"Solar-Task: {work.task.id}"
    if squash:
        new = await git.commit(tree, [old], f"{work.task.title}\n\n{trailer}")
        return Combination(LandingMethod.SQUASH, old, new, is_untried=tree != own_tree)
    new = await git.commit(tree, [old, work.tip], f"Merge: {work.task.title}\n\n{trailer}")
    return Combination(LandingMethod.MERGE, old, new, is_untried=tree != own_tree)


async def onto_checkout(work: BranchWork, checkout: Git) -> Combination:
    """Combine work that began from uncommitted edits with the checkout's files as they are now."""
    assert work.snapshot is not None
    assert work.onto_tip is not None
    known = {*await checkout.names("ls-files", "-z")}
    for commit in work.absorbed:
        known.update(await checkout.names("ls-tree", "-r", "-z", "--name-only", commit))
    # Any other untracked file may be a secret, and is none of this work's business.
    files, _ = await snapshots.take(checkout, known.__contains__)
    old = await checkout.commit(files, [work.onto_tip], "The checkout before a landing")
    tree = await _merged_tree(work, old)
    new = await checkout.commit(tree, [old], work.task.title)
    return Combination(LandingMethod.UNCOMMITTED, old, new, is_untried=tree != await checkout.tree_of(work.tip))


def mending_advice(work: BranchWork, what_to_mend: str) -> str:
    """Return the sentence that offers the reply with which the agent makes its work fit the branch."""
    if work.snapshot is not None:
        return "You have changed the same work since it began. Undo that, or discard the task and ask again."
    if work.task.spec.provider == SHELL or work.task.spec.recurrence:
        return f"Merge {work.onto} into {work.branch} by hand, and land it with anyway (--anyway)."
    reply = f"Merge the branch {work.onto} into yours, and {what_to_mend}."
    return f"To have its agent mend that: {solar()} task reply {work.task.id[:8]} {shlex.quote(reply)}"


async def _merged_tree(work: BranchWork, users_commit: str) -> str:
    git = work.git
    if work.absorbed:
        # With those commits as its parents, git takes only what came after them for the task's own changes.
        parents = dict.fromkeys((users_commit, *work.absorbed))
        users_commit = await git.commit(await git.tree_of(users_commit), parents, "The base of a landing")
    status, output = await git.attempt(
        "merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", users_commit, work.tip
    )
    tree, *conflicts = output.decode(errors="replace").split("\0")
    if status == 0:
        return tree
    if status == 1 and tree:
        names = notable_files.listed([name for name in conflicts if name])
        raise Refusal(
            Code.MERGE_CONFLICT, f"The conflicts are in {names}. {mending_advice(work, 'resolve the conflicts')}"
        )
    hint = f"Git could not merge it with {work.onto}. That takes shared history, and git 2.38 or later."
    raise Refusal(Code.LANDING_REFUSED, hint)
