"""Storing a working tree's files as they are, without `git add`, which would run git inside any nested repository."""

import shutil
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeAlias

import anyio

from shared.git.commands import Git, joined

# How the message of a snapshot of the user's checkout begins. A JSON list of what it lacks follows.
HEADING = "Uncommitted work\n\n"

Wanted: TypeAlias = Callable[[str], bool]


class Snapshot(NamedTuple):
    tree: str
    # What differs from the tree: unwanted files, those that need a filter, and nested repositories, which end in "/".
    left_out: list[str]


async def take(git: Git, wanted: Wanted = lambda path: True) -> Snapshot:
    """Touch no ref and no index."""
    with tempfile.TemporaryDirectory() as folder:
        # A copy knows which files are unchanged, and which a sparse checkout left out.
        with suppress(FileNotFoundError):
            shutil.copy2(git.git_dir / "index", f"{folder}/index")
        return await stage(git.with_variables(GIT_INDEX_FILE=f"{folder}/index"), wanted)


async def stage(git: Git, wanted: Wanted) -> Snapshot:
    """Bring the repository's own index up to date with its files."""
    await _forget_displaced(git, wanted)
    return await stage_only(
        git, await git.names("ls-files", "-z", "--cached", "--others", "--exclude-standard"), wanted
    )


async def stage_only(git: Git, listed: list[str], wanted: Wanted) -> Snapshot:
    """`stage`, for when these are all the paths that have changed, and none of the index's is gone."""
    filtered = await in_need_of_a_filter(git, listed)
    passed_over = {path for path in listed if path in filtered or path.endswith("/") or not wanted(path)}
    options = ("--add", "--remove", "--replace", "--ignore-skip-worktree-entries", "-z", "--stdin")
    await git.run("update-index", *options, stdin=joined(path for path in listed if path not in passed_over))
    # Git passes over a name that is not safe on every system, such as `git~1`.
    left_out = set(await git.names("ls-files", "-z", "--others", "--exclude-standard"))
    if passed_over:
        await _take_our_side(git, passed_over)
        left_out |= passed_over.intersection(await uncommitted(git))
    return Snapshot(await git.text("write-tree"), sorted(left_out))


async def uncommitted(git: Git) -> list[str]:
    """The paths that differ from the index, or are neither in it nor ignored."""
    return await git.names("ls-files", "-z", "--modified", "--others", "--exclude-standard")


async def in_need_of_a_filter(git: Git, paths: list[str]) -> set[str]:
    """Neither a deletion nor a link passes through a filter."""
    if not (named := await git.filtered(paths)):
        return named
    return await anyio.to_thread.run_sync(set, (path for path in named if _is_plain_file(git.root / path)))


async def _forget_displaced(git: Git, wanted: Wanted) -> None:
    """Take out of the index what is gone, since a folder or a link may now stand in its place or above it."""
    gone = await git.names("diff-files", "-z", "--name-only", "--diff-filter=D", "--ignore-submodules=all")
    await _forget(git, filter(wanted, gone))
    # That leaves submodules, what a sparse checkout lacks, and what a repository or a loop of links has displaced.
    if in_the_way := tuple(f"{path.rstrip('/')}/" for path in await git.names("ls-files", "-z", "--killed")):
        displaced = (path for path in await git.names("ls-files", "-z") if f"{path}/".startswith(in_the_way))
        await _forget(git, filter(wanted, displaced))


async def _forget(git: Git, paths: Iterable[str]) -> None:
    if listed := joined(paths):
        await git.run("update-index", "--force-remove", "-z", "--stdin", stdin=listed)


async def _take_our_side(git: Git, paths: set[str]) -> None:
    """Of any merge conflict in these, which no tree could hold."""
    entries = []
    for entry in await git.names("ls-files", "-z", "--unmerged"):
        facts, _, path = entry.partition("\t")
        mode, object_id, side = facts.split()
        if path in paths:
            entries.append((side == "2", f"{mode if side == '2' else 0} {object_id}\t{path}"))
    if entries:
        await git.run("update-index", "-z", "--index-info", stdin=joined(line for _, line in sorted(entries)))


def _is_plain_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()
