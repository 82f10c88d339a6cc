"""Putting together the work of the tasks that a worktree depends on."""

from contextlib import ExitStack, suppress

from msgspec.structs import replace

from shared.base import ids
from shared.git.commands import Git, GitError, joined
from worker.copies import branches, packs, repository, source_repository
from worker.copies.copy import Host
from worker.copies.source_repository import SourceRepository

_MESSAGE = "Merge the work of a task that this one depends on"


async def combine(
    source: SourceRepository, host: Host, task_id: str, ref: str, commits: list[str]
) -> tuple[str, list[str]]:
    """A commit in the user's repository that has them all, and the files that are committed with their conflicts.

    Each merge that this takes is put under `ref`.
    """
    result, *others = commits
    conflicts: set[str] = set()
    for other in others:
        if await source.git.contains(other, result):
            result = other
        elif not await source.git.contains(result, other):
            tree = host.scratch.root / f"merge-{ids.random_id()}"
            # Pointers merge as they are, so the content of Git LFS is not needed.
            replace(source, has_lfs=False).write_git_dir(tree / ".git", result, None, source.object_folders())
            git = source.git.for_copy(tree, tree / ".git")
            git = source.confined(git, host.scratch) if host.is_sandboxed else git
            conflicts.update(await _merge(git, host, task_id, source, (result, other)))
            merged = await git.commit(
                await git.text("write-tree"), [result, other], source_repository.with_trailer(_MESSAGE, task_id)
            )
            with ExitStack() as stack:
                await packs.bring(git, source.git, [merged], [result, other], stack)
                await source.git.run("update-ref", ref, merged)
            result = merged
    return result, sorted(conflicts)


async def _merge(git: Git, host: Host, task_id: str, source: SourceRepository, sides: tuple[str, str]) -> list[str]:
    """Leave the result in the index, and return the files that had conflicts."""
    await git.run("read-tree", "--reset", "-u", sides[0])
    try:
        await git.run("merge", "--no-commit", "--no-ff", "--allow-unrelated-histories", sides[1])
    except GitError:
        if not (unmerged := await git.names("ls-files", "-z", "--unmerged")):
            raise
    else:
        return []
    files: set[str] = set()
    submodules: dict[str, list[str]] = {}
    for entry in unmerged:
        facts, _, path = entry.partition("\t")
        mode, object_id, side = facts.split()
        if mode != "160000":
            files.add(path)
        elif side != "1":
            submodules.setdefault(path, []).append(object_id)
    await git.run("update-index", "--add", "--remove", "-z", "--stdin", stdin=joined(files))
    for path, tips in submodules.items():
        if inner := await repository.source_at(source.git.root / path):
            tip, inside = await combine(inner, host, task_id, f"refs/heads/{branches.name(task_id)}", tips)
            files.update(f"{path}/{name}" for name in inside)
        else:
            tip = tips[0]
            files.add(path)
        await git.run("update-index", "--cacheinfo", f"160000,{tip},{path}")
    return sorted(files)


async def still_marked(git: Git, commit: str, conflicts: list[str]) -> list[str]:
    with suppress(GitError):  # It fails if it finds none.
        if conflicts:
            literal = git.with_variables(GIT_LITERAL_PATHSPECS="1")
            options = ("-z", "-l", "--no-color", "-e", "^<<<<<<< HEAD")
            return [
                name.removeprefix(f"{commit}:")
                for name in await literal.names("grep", *options, commit, "--", *conflicts)
            ]
    return []
