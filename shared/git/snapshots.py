"""Storing a working tree's files as they are, without `git add`, which would run git inside any nested repository."""

import shutil
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeAlias

import anyio

from shared.git.commands import Git, nul_joined

# The start of the commit message of a snapshot of the user's checkout. A JSON list of what was left out follows it.
HEADING = "Uncommitted work\n\n"

_OUR_MERGE_STAGE = "2"

# A test of whether a path belongs in the snapshot.
Wanted: TypeAlias = Callable[[str], bool]


class Snapshot(NamedTuple):
    tree: str
    # The paths whose state is not in the tree: unwanted files, files that need a filter, and nested repositories. The
    # path of a nested repository ends in "/".
    left_out: list[str]


async def take(git: Git, wanted: Wanted = lambda path: True) -> Snapshot:
    """Store the working tree as a git tree, without changing any ref or the repository's index."""
    with tempfile.TemporaryDirectory() as folder:
        # A copy of the index tells git which files are unchanged, and which a sparse checkout left out.
        with suppress(FileNotFoundError):
            shutil.copy2(git.git_dir / "index", f"{folder}/index")
        return await stage(git.with_variables(GIT_INDEX_FILE=f"{folder}/index"), wanted)


async def stage(git: Git, wanted: Wanted) -> Snapshot:
    """Bring the repository's index up to date with its files, and store the index as a tree."""
    await _forget_displaced(git, wanted)
    listed = await git.names("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    return await stage_only(git, listed, wanted)


async def stage_only(git: Git, listed: list[str], wanted: Wanted) -> Snapshot:
    """Stage just these paths. They must include every changed path, and no file in the index may have gone."""
    filtered = await paths_needing_filter(git, listed)
    skipped = {path for path in listed if path in filtered or path.endswith("/") or not wanted(path)}
    options = ("--add", "--remove", "--replace", "--ignore-skip-worktree-entries", "-z", "--stdin")
    await git.run("update-index", *options, stdin=nul_joined(path for path in listed if path not in skipped))
    # Git itself skips a name that is not safe on every system, such as `git~1`.
    left_out = set(await git.names("ls-files", "-z", "--others", "--exclude-standard"))
    if skipped:
        await _resolve_conflicts_as_ours(git, skipped)
        left_out |= skipped.intersection(await uncommitted(git))
    return Snapshot(await git.text("write-tree"), sorted(left_out))


async def uncommitted(git: Git) -> list[str]:
    """Return the paths that differ from the index, and the untracked paths that are not ignored."""
    return await git.names("ls-files", "-z", "--modified", "--others", "--exclude-standard")


async def paths_needing_filter(git: Git, paths: list[str]) -> set[str]:
    """Return the paths that git would pass through a clean filter. Deleted files and links are never filtered."""
    filtered = await git.filtered(paths)
    if not filtered:
        return filtered
    return await anyio.to_thread.run_sync(set, (path for path in filtered if _is_plain_file(git.root / path)))


async def _forget_displaced(git: Git, wanted: Wanted) -> None:
    """Remove deleted files from the index, since a folder or a link may have replaced one of them or its parent."""
    gone = await git.names("diff-files", "-z", "--name-only", "--diff-filter=D", "--ignore-submodules=all")
    await _forget(git, filter(wanted, gone))
    # The first step misses submodules, files outside a sparse checkout, and files that a nested repository or a loop of
    # links has displaced.
    in_the_way = tuple(f"{path.rstrip('/')}/" for path in await git.names("ls-files", "-z", "--killed"))
    if in_the_way:
        displaced = (path for path in await git.names("ls-files", "-z") if f"{path}/".startswith(in_the_way))
        await _forget(git, filter(wanted, displaced))


async def _forget(git: Git, paths: Iterable[str]) -> None:
    listed = nul_joined(paths)
    if listed:
        await git.run("update-index", "--force-remove", "-z", "--stdin", stdin=listed)


async def _resolve_conflicts_as_ours(git: Git, paths: set[str]) -> None:
    """Keep our side of any merge conflict in these paths, because a tree cannot hold a conflict."""
    removals = []
    ours = []
    for entry in await git.names("ls-files", "-z", "--unmerged"):
        fields, _, path = entry.partition("\t")
        mode, object_id, merge_stage = fields.split()
        if path not in paths:
            continue
        if merge_stage == _OUR_MERGE_STAGE:
            ours.append(f"{mode} {object_id}\t{path}")
        else:
            removals.append(f"0 {object_id}\t{path}")
    # Mode 0 removes a path from the index, so those entries must come before the ones that put our side back.
    entries = sorted(removals) + sorted(ours)
    if entries:
        await git.run("update-index", "-z", "--index-info", stdin=nul_joined(entries))


def _is_plain_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()
