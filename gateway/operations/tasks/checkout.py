"""Looking at the user's checkout when a task is stored: its commits, and its uncommitted work."""

import json
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import anyio

from shared.base import paths, text
from shared.base.errors import Code, Refusal
from shared.base.limits import MIB
from shared.git import snapshots
from shared.git.commands import NOT_OWNED, PLAIN_DIFF, Git, GitError, NotOwned
from shared.installation.home import Home

_MAX_SNAPSHOT_FILES = 50_000
_MAX_SNAPSHOT_BYTES = 256 * MIB


async def find_repository(folder: str, otherwise: Refusal) -> Git:
    try:
        git = await Git.around(folder)
    except NotOwned:
        raise Refusal(otherwise.code, NOT_OWNED) from None
    except GitError:
        raise otherwise from None
    if paths.is_within(paths.user_home(), str(git.root)):
        raise Refusal(otherwise.code, "A repository whose top is the home folder, or above it, counts as none.")
    if not is_utf8(str(git.root)):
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


async def take_snapshot(repository: Git, parent: str, home: Home, code: Code) -> tuple[str, list[str]]:
    """Store the uncommitted work under `SOLAR_HOME` as a commit. Returns that, or else `parent`, and what it lacks."""
    try:
        tracked = set(await repository.names("ls-files", "-z"))

        def omitted_part(path: str) -> str | None:
            return None if path in tracked else _private_part(path, repository, home)

        changed = [path for path in await snapshots.uncommitted(repository) if not omitted_part(path)]
        await _require_within_limits(repository, changed, code)
        home.snapshots.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home.snapshots) as draft:
            git = repository.with_objects_in(Path(draft))
            tree, left_out = await snapshots.take(git, lambda path: not omitted_part(path))
            lines = [omitted_part(path) or _describe_left_out(path) for path in left_out]
            lines += [f"{path} (in a submodule)" for path in await _uncommitted_in_submodules(repository, home)]
            omissions = list(dict.fromkeys(map(text.storable, lines)))
            if not omissions and tree == await git.tree_of(parent):
                return parent, []
            commit = await git.commit(tree, [parent], snapshots.HEADING + json.dumps(omissions))
            if not home.snapshot(commit).exists():
                os.rename(draft, home.snapshot(commit))  # noqa: PTH104
    except GitError:
        raise Refusal(code, "Git could not read all of the uncommitted work.") from None
    return commit, omissions


async def uncommitted_paths(git: Git, home: Home) -> list[str]:
    """What `git status` lists, but for untracked secrets and packages."""
    options = ("--porcelain", "-z", "--no-renames", "--untracked-files=normal", "--ignore-submodules=dirty")
    with suppress(GitError):
        entries = await git.names("status", *options)
        listed = [
            entry[3:] for entry in entries if not (entry.startswith("??") and _private_part(entry[3:], git, home))
        ]
        return listed + await _uncommitted_in_submodules(git, home)
    return []


async def _uncommitted_in_submodules(git: Git, home: Home) -> list[str]:
    """Git is not left to look into them by itself, since it would run their filters."""
    found: list[str] = []
    if (git.root / ".gitmodules").exists():
        for entry in await git.names("ls-files", "-z", "--stage"):
            path = entry.partition("\t")[2]
            if entry.startswith("160000") and (git.root / path / ".git").exists():
                inner = await Git.around(git.root / path)
                if inner.root != git.root:
                    found += [f"{path}/{name}" for name in await uncommitted_paths(inner, home)]
    return found


def is_utf8(path: str) -> bool:
    return text.storable(path) == path


def _private_part(untracked_path: str, git: Git, home: Home) -> str | None:
    """The secret, the folder of packages or the folder of Solar's own data that a path lies in."""
    if (git.root / untracked_path).is_relative_to(home.root):
        return paths.relative(str(home.root), str(git.root))
    parts = untracked_path.split("/")
    packages = ("/".join(parts[:depth]) for depth, name in enumerate(parts, 1) if name in paths.PACKAGE_FOLDERS)
    return next(packages, None) or paths.hidden_part(untracked_path)


async def _require_within_limits(git: Git, changed: list[str], code: Code) -> None:
    stored = set(changed) - await snapshots.in_need_of_a_filter(git, changed)
    if (
        len(stored) > _MAX_SNAPSHOT_FILES
        or await anyio.to_thread.run_sync(_total_size, git, stored, code) > _MAX_SNAPSHOT_BYTES
    ):
        most = f"{_MAX_SNAPSHOT_FILES:,} files or {_MAX_SNAPSHOT_BYTES // MIB} MiB"
        raise Refusal(code, f"More than {most} is uncommitted. Add what is no source to .gitignore.")


def _total_size(git: Git, names: set[str], code: Code) -> int:
    total = 0
    for name in names:
        with suppress(OSError):
            total += (git.root / name).lstat().st_size
            if not os.access(git.root / name, os.R_OK, follow_symlinks=False):
                raise Refusal(code, f"You cannot read the uncommitted file {text.visible(text.on_one_line(name))}.")
    return total


def _describe_left_out(path: str) -> str:
    return f"{path[:-1]} (nested repository)" if path.endswith("/") else f"{path} (needs a git filter)"
