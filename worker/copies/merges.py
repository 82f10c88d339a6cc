"""Putting together the work of the tasks that a worktree depends on."""

from contextlib import suppress

from msgspec.structs import replace

from shared.git import Git, GitError
from worker.copies.lender import TRAILER, Lender
from worker.scratch import Scratch


async def combine(
    lender: Lender, scratch: Scratch, start: str, others: list[str], task_id: str
) -> tuple[str, list[str]]:
    """A commit in the user's repository that has them all, and the files that are committed with their conflicts."""
    conflicts: set[str] = set()
    for number, other in enumerate(others):
        if await lender.git.contains(other, start):
            start = other
        elif not await lender.git.contains(start, other):
            tree = scratch.root / f"merge-{number}"
            # With no filter, since this git runs outside the sandbox.
            replace(lender, has_lfs=False).write_git_dir(tree / ".git", start, None, lender.object_folders())
            git = lender.git.for_copy(tree, tree / ".git").with_objects_in(lender.git.common_dir / "objects")
            conflicts.update(await _merge(git, start, other))
            message = f"Merge the work of a task that this one depends on\n\n{TRAILER}: {task_id}"
            start = await git.commit(await git.text("write-tree"), [start, other], message)
    return start, sorted(conflicts)


async def _merge(git: Git, start: str, other: str) -> list[str]:
    """Leave the result in the index, and return the files that had conflicts."""
    await git.run("read-tree", "--reset", "-u", start)
    try:
        await git.run("merge", "--no-commit", "--no-ff", "--allow-unrelated-histories", other)
    except GitError:
        conflicts = await git.names("diff", "-z", "--name-only", "--diff-filter=U")
        if not conflicts:
            raise
        await git.run("add", "--update", "--sparse")
        return conflicts
    return []


async def still_marked(git: Git, commit: str, conflicts: list[str]) -> list[str]:
    with suppress(GitError):  # It fails if it finds none.
        literal = git.with_variables(GIT_LITERAL_PATHSPECS="1")
        found = await literal.names("grep", "-z", "-l", "--no-color", "-e", "^<<<<<<< HEAD", commit, "--", *conflicts)
        return [name.removeprefix(f"{commit}:") for name in found]
    return []
