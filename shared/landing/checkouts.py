"""Moving a branch, and the files of the checkout that has it, without losing a byte of the user's.

Git's own two-way merge (`read-tree -m -u`) changes the files. It refuses to overwrite edits and untracked files, but it
does overwrite ignored ones, so `require_clear` first looks for anything at all in the way.

The files change first and the branch last. One shell runs both steps, in a session of its own, so that neither Ctrl-C
nor the death of Solar's process comes between them. It inherits the repository's landing lock. If it is killed all the
same, `complete` finds out how far it got, and finishes a change that had begun.
"""

import os
import shutil
import subprocess
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import anyio
from msgspec.structs import replace

from shared.base import files, paths
from shared.base.errors import Code, Refusal
from shared.git.commands import LFS_SETTINGS, Git, GitError, nul_joined
from shared.git.diffs import SUBMODULE_MODE
from shared.landing.records import LandingMethod, RepositoryChange
from shared.tasks import notable_files

_OPERATIONS = {
    "MERGE_HEAD": "a merge",
    "CHERRY_PICK_HEAD": "a cherry-pick",
    "REVERT_HEAD": "a revert",
    "rebase-apply": "a rebase or an am",
}
# While a branch is rebased or bisected, HEAD is detached, and one of these files names the branch.
_DETACHED_FROM = ("rebase-merge/head-name", "rebase-apply/head-name", "BISECT_START")
_MOVE_FILES = 'git read-tree -m -u "$1" "$2"'
_MOVE_BRANCH = 'git -c core.fsync=reference update-ref -m "solar: land $4" "$3" "$2" "$1"'
_MOVE_BOTH = f'{_MOVE_FILES} && {{ {_MOVE_BRANCH} || {{ git read-tree -m -u "$2" "$1"; exit 1; }}; }}'


class _FileChange(NamedTuple):
    # The mode and object id before and after, as "MODE ID". A side on which the file is absent is None.
    before: str | None
    after: str | None

    @property
    def makes_a_submodule(self) -> bool:
        return self.after is not None and self.after.startswith(SUBMODULE_MODE)


async def holding(git: Git, branch: str) -> Git | None:
    """Return the checkout that has this branch, if any does. Refuse if git is in the middle of changing the branch."""
    for git_dir in (git.common_dir, *git.common_dir.glob("worktrees/*")):
        for name in _DETACHED_FROM:
            with suppress(OSError):
                if (git_dir / name).read_text(errors="replace").strip() in (branch, f"refs/heads/{branch}"):
                    raise Refusal(
                        Code.CHECKOUT_IN_THE_WAY, f"{branch} is being rebased or bisected. Finish that first."
                    )
    if await git.find("symbolic-ref", "--quiet", "HEAD") == f"refs/heads/{branch}":
        checkout = git
    else:
        folder = os.fsdecode(await git.run("for-each-ref", "--format=%(worktreepath)", f"refs/heads/{branch}"))[:-1]
        if not (folder and await anyio.Path(folder, ".git").exists()):
            return None
        checkout = await Git.discover(folder)
    for name, operation in _OPERATIONS.items():
        if (checkout.git_dir / name).exists():
            raise Refusal(Code.CHECKOUT_IN_THE_WAY, f"It is in the middle of {operation}. Finish or abort that first.")
    if await checkout.run("ls-files", "--unmerged"):
        raise Refusal(Code.CHECKOUT_IN_THE_WAY, "It has unresolved conflicts. Resolve those first.")
    return _with_lfs(checkout)


async def require_clear(checkout: Git, old: str, new: str, *, is_uncommitted: bool) -> None:
    """Refuse if going from one commit's files to the other's would overwrite anything that git could not bring back."""
    changes = await _changes_between(checkout, old, new)
    obstacles = await anyio.to_thread.run_sync(_untracked_obstacles, checkout.root, changes)
    if not is_uncommitted:
        options = ("--porcelain", "-z", "--no-renames", "--untracked-files=no", "--ignore-submodules=all")
        folders = paths.parents_of(changes)
        for entry in await checkout.names("status", *options):
            if paths.is_under(entry[3:], changes) or entry[3:] in folders:
                obstacles.add(entry[3:])
    if obstacles:
        hint = (
            f"It would overwrite these of yours: {notable_files.listed(sorted(obstacles))}. Commit or move them first."
        )
        raise Refusal(Code.CHECKOUT_IN_THE_WAY, hint)
    # This finds what `git status` is told to overlook, such as a file that is assumed to be unchanged.
    async with _spare_index(checkout, old if is_uncommitted else None) as spare:
        try:
            await spare.run("read-tree", "--dry-run", "-m", "-u", old, new)
        except GitError as error:
            raise Refusal(Code.CHECKOUT_IN_THE_WAY, notable_files.listed([str(error)])) from None
    if not is_uncommitted and (checkout.git_dir / "index.lock").exists():
        raise Refusal(Code.CHECKOUT_IN_THE_WAY, "Another git command is at work there, or has left .git/index.lock.")


async def move(git: Git, change: RepositoryChange, lock: int) -> bool:
    """Make the change, and return whether that plainly succeeded. If not, `complete` tells how things stand."""
    if change.method is LandingMethod.UNCOMMITTED:
        async with _spare_index(git, change.old) as spare:
            has_moved = await _run_detached(spare, _MOVE_FILES, change, lock)
    elif change.changes_files:
        await git.find("update-index", "-q", "--ignore-submodules", "--refresh")
        has_moved = await _run_detached(git, _MOVE_BOTH, change, lock)
    else:
        return await _run_detached(git, _MOVE_BRANCH, change, lock)
    if has_moved:
        await _fill_in_lfs_files(git)
    return has_moved


async def complete(git: Git, change: RepositoryChange) -> bool:
    """Finish a change that was cut short, if it had begun, and return whether it has now been made."""
    git = _with_lfs(git)
    branch = f"refs/heads/{change.onto}"
    moves_branch = change.method is not LandingMethod.UNCOMMITTED
    if moves_branch:
        tip = await git.commit_of(branch)
        if tip != change.old or not change.changes_files:
            return tip is not None and await git.contains(tip, change.new)
    if await git.find("symbolic-ref", "--quiet", "HEAD") != branch:
        return False
    changes = await _changes_between(git, change.old, change.new)
    in_files = {path: sides for path, sides in changes.items() if not sides.makes_a_submodule}
    present = await _present_versions(git, list(in_files))
    # Git removes a file before it writes the new one. A file that is neither version is the user's, and stays.
    was_touched = [
        path for path, sides in in_files.items() if present.get(path) in {sides.after, None} - {sides.before}
    ]
    if not was_touched:
        return False
    await _write_files(
        git, {path: sides for path, sides in in_files.items() if present.get(path) in (sides.before, None)}
    )
    if moves_branch:
        await git.run("update-index", "-z", "--index-info", stdin=_index_entries(changes, change.new))
        await git.run("update-ref", "-m", f"solar: land {change.branch}", branch, change.new, change.old)
    await _fill_in_lfs_files(git)
    return True


async def _changes_between(git: Git, old: str, new: str) -> dict[str, _FileChange]:
    fields = await git.names("diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", old, new)
    changes = {}
    for details, path in zip(fields[::2], fields[1::2], strict=True):
        old_mode, new_mode, old_id, new_id, status = details[1:].split()
        before = None if status == "A" else f"{old_mode} {old_id}"
        changes[path] = _FileChange(before, None if status == "D" else f"{new_mode} {new_id}")
    return changes


def _untracked_obstacles(root: Path, changes: dict[str, _FileChange]) -> set[str]:
    """Return whatever lies where a file is to be written, and is not itself among the changes. It blocks."""
    going = {path for path, sides in changes.items() if sides.after is None}
    going_by_case = {path.casefold(): path for path in going}
    obstacles = set()
    written = [path for path in changes if path not in going]
    for folder in paths.parents_of(written):
        if folder not in going and os.path.lexists(root / folder) and not files.is_folder(root / folder):
            obstacles.add(folder)
    for path in written:
        sides = changes[path]
        if paths.is_under(path, going) and not files.has_no_link((root / path).parent):
            continue  # It is seen through a link that goes first.
        if files.is_folder(root / path):
            if not sides.makes_a_submodule:
                inside = (name for name, entry in files.walk(root / path) if not entry.is_dir(follow_symlinks=False))
                obstacles.update({f"{path}/{name}" for name in inside} - going)
        elif sides.before is None and os.path.lexists(root / path):
            # On a Mac, a file whose name only changes case is found under its new name too.
            renamed = going_by_case.get(path.casefold())
            if not (renamed and os.path.samestat(os.lstat(root / renamed), os.lstat(root / path))):
                obstacles.add(path)
    return obstacles


@asynccontextmanager
async def _spare_index(git: Git, commit: str | None) -> AsyncIterator[Git]:
    """Yield a `Git` with a fresh copy of the index. With a commit, the copy holds that commit's files."""
    with tempfile.TemporaryDirectory() as folder:
        with suppress(FileNotFoundError):
            shutil.copy2(git.git_dir / "index", f"{folder}/index")
        spare = git.with_variables(GIT_INDEX_FILE=f"{folder}/index")
        if commit is not None:
            await spare.run("read-tree", "--reset", commit)
        await spare.find("update-index", "-q", "--ignore-submodules", "--refresh")
        yield spare


async def _run_detached(git: Git, script: str, change: RepositoryChange, lock: int) -> bool:
    done = await anyio.run_process(
        ["/bin/sh", "-c", script, "sh", change.old, change.new, f"refs/heads/{change.onto}", change.branch],
        cwd=git.root,
        env=git.environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        check=False,
        start_new_session=True,
        pass_fds=(lock,),
    )
    return done.returncode == 0


async def _present_versions(git: Git, names: list[str]) -> dict[str, str]:
    """Return the "MODE ID" of each of these files that is in the checkout."""
    present = await anyio.to_thread.run_sync(list, (name for name in names if _is_file_or_link(git.root / name)))
    with tempfile.TemporaryDirectory() as folder:
        empty = git.with_variables(GIT_INDEX_FILE=f"{folder}/index")
        await empty.run("update-index", "--add", "--info-only", "-z", "--stdin", stdin=nul_joined(present))
        entries = (entry.partition("\t") for entry in await empty.names("ls-files", "-z", "--stage"))
        return {path: details.removesuffix(" 0") for details, _, path in entries}


def _is_file_or_link(path: Path) -> bool:
    return files.has_no_link(path.parent) and os.path.lexists(path) and not files.is_folder(path)


async def _write_files(git: Git, changes: dict[str, _FileChange]) -> None:
    obstacles = await anyio.to_thread.run_sync(_untracked_obstacles, git.root, changes)
    if obstacles:
        raise GitError(f"These are in the way: {notable_files.listed(sorted(obstacles))}.")
    for path, sides in changes.items():
        if sides.after is None and files.has_no_link((git.root / path).parent):
            with suppress(OSError):
                (git.root / path).unlink()
    written = {path: sides for path, sides in changes.items() if sides.after is not None}
    with tempfile.TemporaryDirectory() as folder:
        only_those = git.with_variables(GIT_INDEX_FILE=f"{folder}/index")
        await only_those.run("update-index", "-z", "--index-info", stdin=_index_entries(written, ""))
        await only_those.run("checkout-index", "--all", "--force")


def _index_entries(changes: dict[str, _FileChange], any_object: str) -> bytes:
    """Return the input with which `update-index --index-info` makes the changes. Mode 0 removes a path."""
    return nul_joined(sorted(f"{sides.after or f'0 {any_object}'}\t{path}" for path, sides in changes.items()))


def _with_lfs(git: Git) -> Git:
    """Let git compare the files in Git LFS with their pointers. It fetches nothing, so it writes only pointers."""
    if not git.has_lfs:
        return git
    return replace(git.with_settings(LFS_SETTINGS), cleaners=git.cleaners - {"lfs"}).with_variables(
        GIT_LFS_SKIP_SMUDGE="1"
    )


async def _fill_in_lfs_files(git: Git) -> None:
    """Replace the pointers with the content, as far as that is on this machine."""
    if git.has_lfs:
        await git.find("lfs", "checkout")
