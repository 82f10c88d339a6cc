"""Putting together the work of the tasks that a worktree depends on."""

from contextlib import ExitStack, suppress

from msgspec.structs import replace

from shared.base import ids
from shared.git.commands import Git, GitError, nul_joined
from worker.copies import branches, packs, repository, source_repository
from worker.copies.copy import Confinement
from worker.copies.source_repository import SourceRepository

_MESSAGE = "Merge the work of a task that this one depends on"


async def combine(
    source: SourceRepository, confinement: Confinement, task_id: str, ref: str, commits: list[str]
) -> tuple[str, list[str]]:
    """Merge the commits, and return the resulting commit and the files that it has with conflict markers.

    Each merge commit goes into the user's repository, under `ref`.
    """
    result, *others = commits
    conflicts: set[str] = set()
    for other in others:
        if await source.git.contains(other, result):
            result = other
        elif not await source.git.contains(result, other):
            tree = confinement.scratch.root / f"merge-{ids.random_id()}"
            # Git LFS pointers can be merged as they are, so the content behind them is not needed.
            replace(source, has_lfs=False).write_git_dir(tree / ".git", result, None, source.object_folders())
            git = source.git.for_copy(tree, tree / ".git")
            if confinement.is_sandboxed:
                git = source.confined(git, confinement.scratch)
            conflicts.update(await _merge(git, confinement, task_id, source, (result, other)))
            message = source_repository.with_trailer(_MESSAGE, task_id)
            merged = await git.commit(await git.text("write-tree"), [result, other], message)
            with ExitStack() as stack:
                await packs.transfer(git, source.git, [merged], [result, other], stack)
                await source.git.run("update-ref", ref, merged)
            result = merged
    return result, sorted(conflicts)


async def _merge(
    git: Git, confinement: Confinement, task_id: str, source: SourceRepository, sides: tuple[str, str]
) -> list[str]:
    """Merge two commits into the index, and return the files that had conflicts."""
    await git.run("read-tree", "--reset", "-u", sides[0])
    try:
        await git.run("merge", "--no-commit", "--no-ff", "--allow-unrelated-histories", sides[1])
    except GitError:
        unmerged = await git.names("ls-files", "-z", "--unmerged")
        if not unmerged:
            raise
    else:
        return []
    files: set[str] = set()
    submodules: dict[str, list[str]] = {}
    for entry in unmerged:
        details, _, path = entry.partition("\t")
        mode, object_id, stage = details.split()
        # Mode 160000 marks a submodule, and stage 1 is the common ancestor of the two sides.
        if mode != "160000":
            files.add(path)
        elif stage != "1":
            submodules.setdefault(path, []).append(object_id)
    await git.run("update-index", "--add", "--remove", "-z", "--stdin", stdin=nul_joined(files))
    for path, tips in submodules.items():
        submodule = await repository.source_at(source.git.root / path)
        if submodule:
            tip, conflicts = await combine(
                submodule, confinement, task_id, f"refs/heads/{branches.name(task_id)}", tips
            )
            files.update(f"{path}/{name}" for name in conflicts)
        else:
            tip = tips[0]
            files.add(path)
        await git.run("update-index", "--cacheinfo", f"160000,{tip},{path}")
    return sorted(files)


async def still_marked(git: Git, commit: str, conflicts: list[str]) -> list[str]:
    """Return the files among `conflicts` that still have conflict markers in this commit."""
    if not conflicts:
        return []
    literal = git.with_variables(GIT_LITERAL_PATHSPECS="1")
    options = ("-z", "-l", "--no-color", "-e", "^<<<<<<< HEAD")
    with suppress(GitError):  # `git grep` fails if it finds nothing.
        matches = await literal.names("grep", *options, commit, "--", *conflicts)
        return [name.removeprefix(f"{commit}:") for name in matches]
    return []
