"""Looking at the user's checkout when a task is stored: its commits, and its uncommitted work."""

import json
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import anyio

from shared import paths, snapshots, text
from shared.errors import Code, Refusal
from shared.git import NOT_OWNED, PLAIN_DIFF, Git, GitError, NotOwned
from shared.home import Home
from shared.limits import MIB

_SNAPSHOT_FILES = 50_000
_SNAPSHOT_BYTES = 256 * MIB


async def repository_around(folder: str, otherwise: Refusal) -> Git:
    try:
        git = await Git.around(folder)
    except NotOwned:
        raise Refusal(otherwise.code, NOT_OWNED) from None
    except GitError:
        raise otherwise from None
    if paths.is_within(paths.user_home(), str(git.root)):
        raise Refusal(otherwise.code, "A repository whose top is the home folder, or above it, counts as none.")
    if not is_text(str(git.root)):
        raise otherwise
    return git


async def require_fetched(git: Git, code: Code, commit: str, base: str | None = None) -> None:
    """A partial clone fetches files as it needs them, which takes the user's network and logins. No run has those."""
    if not git.is_partial:
        return
    head = await git.commit_of("HEAD")
    for other in filter(None, (head, base)):
        if await git.find(*PLAIN_DIFF, "--shortstat", other, commit, "--") is None:
            remedy = f"Fetch them with `git diff --shortstat {other} {commit}`, then try again."
            raise Refusal(code, f"The repository is a partial clone that lacks some of the files. {remedy}")


async def snapshot(repository: Git, parent: str, home: Home, code: Code) -> str:
    """Store the uncommitted work under `SOLAR_HOME` as a commit, and return it. With none, return `parent`."""
    try:
        tracked = set(await repository.names("ls-files", "-z"))

        def is_wanted(path: str) -> bool:
            return path in tracked or not _is_never_stored(path)

        await _require_small(repository, [*filter(is_wanted, await snapshots.uncommitted(repository))], code)
        home.snapshots.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home.snapshots) as draft:
            git = repository.with_objects_in(Path(draft))
            tree, left_out = await snapshots.take(git, is_wanted)
            omissions = list(dict.fromkeys(text.storable(_why_left_out(path, tracked)) for path in left_out))
            if not omissions and tree == await git.tree_of(parent):
                return parent
            commit = await git.commit(tree, [parent], snapshots.HEADING + json.dumps(omissions))
            if not home.snapshot(commit).exists():
                os.rename(draft, home.snapshot(commit))  # noqa: PTH104
    except GitError:
        raise Refusal(code, "Git could not read all of the uncommitted work.") from None
    return commit


async def uncommitted_paths(git: Git) -> list[str]:
    """What `git status` lists, but for untracked secrets and packages."""
    options = ("--porcelain", "-z", "--no-renames", "--untracked-files=normal", "--ignore-submodules=dirty")
    with suppress(GitError):
        entries = await git.names("status", *options)
        return [entry[3:] for entry in entries if not (entry.startswith("??") and _is_never_stored(entry[3:]))]
    return []


def is_text(path: str) -> bool:
    return text.storable(path) == path


def _is_never_stored(untracked_path: str) -> bool:
    is_package = not paths.PACKAGE_FOLDERS.isdisjoint(untracked_path.split("/"))
    return is_package or paths.hidden_part(untracked_path) is not None


async def _require_small(git: Git, changed: list[str], code: Code) -> None:
    files = [git.root / path for path in set(changed) - await snapshots.in_need_of_a_filter(git, changed)]
    if len(files) > _SNAPSHOT_FILES or await anyio.to_thread.run_sync(_size_of, files) > _SNAPSHOT_BYTES:
        most = f"{_SNAPSHOT_FILES:,} files or {_SNAPSHOT_BYTES // MIB} MiB"
        raise Refusal(code, f"More than {most} is uncommitted. Add what is no source to .gitignore.")


def _size_of(files: list[Path]) -> int:
    total = 0
    for path in files:
        with suppress(OSError):
            total += path.lstat().st_size
    return total


def _why_left_out(path: str, tracked: set[str]) -> str:
    if path not in tracked and _is_never_stored(path):
        return paths.hidden_part(path) or "packages that are not ignored"
    return f"{path[:-1]} (nested repository)" if path.endswith("/") else f"{path} (needs a git filter)"
