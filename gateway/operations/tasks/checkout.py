"""Reading the user's checkout when a task is stored: its commits, and its uncommitted work."""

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
# The file mode that git's index gives a submodule.
_SUBMODULE_MODE = "160000"


async def find_repository(folder: str, if_none: Refusal) -> Git:
    """Return the repository that holds the folder, or raise `if_none`. Any other refusal takes its code from that."""
    try:
        git = await Git.discover(folder)
    except NotOwned:
        raise Refusal(if_none.code, NOT_OWNED) from None
    except GitError:
        raise if_none from None
    if paths.is_within(paths.user_home(), str(git.root)):
        raise Refusal(if_none.code, "A repository whose top is the home folder, or above it, counts as none.")
    if not is_utf8(str(git.root)):
        raise if_none
    return git


async def require_fetched(git: Git, code: Code, commit: str, base: str | None = None) -> None:
    """Refuse a commit whose files a partial clone has yet to fetch.

    A partial clone fetches files as it needs them. That takes the user's network and logins, which no run has.
    """
    if not git.is_partial:
        return
    head = await git.commit_of("HEAD")
    for other in filter(None, (head, base)):
        if await git.find(*PLAIN_DIFF, "--shortstat", other, commit, "--") is None:
            remedy = f"Fetch them with `git diff --shortstat {other} {commit}`, then try again."
            raise Refusal(code, f"The repository is a partial clone that lacks some of the files. {remedy}")


async def take_snapshot(repository: Git, parent: str, home: Home, code: Code) -> tuple[str, list[str]]:
    """Store the uncommitted work as a commit on `parent`, under `SOLAR_HOME`. A refusal has the given code.

    Return the commit, and a description of each path that it leaves out. With nothing uncommitted, return `parent`.
    """
    try:
        tracked = set(await repository.names("ls-files", "-z"))

        def omitted_part(path: str) -> str | None:
            return None if path in tracked else _private_part(path, repository, home)

        changed = [path for path in await snapshots.uncommitted(repository) if not omitted_part(path)]
        await _require_within_limits(repository, changed, code)
        home.snapshots.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home.snapshots) as objects_folder:
            git = repository.with_objects_in(Path(objects_folder))
            tree, left_out = await snapshots.take(git, lambda path: not omitted_part(path))
            descriptions = [omitted_part(path) or _describe_left_out(path) for path in left_out]
            descriptions += [f"{path} (in a submodule)" for path in await _uncommitted_in_submodules(repository, home)]
            omissions = list(dict.fromkeys(map(text.storable, descriptions)))
            if not omissions and tree == await git.tree_of(parent):
                return parent, []
            commit = await git.commit(tree, [parent], snapshots.HEADING + json.dumps(omissions))
            if not home.snapshot(commit).exists():
                os.rename(objects_folder, home.snapshot(commit))  # noqa: PTH104
    except GitError:
        raise Refusal(code, "Git could not read all of the uncommitted work.") from None
    return commit, omissions


async def uncommitted_paths(git: Git, home: Home) -> list[str]:
    """Return the paths that `git status` lists, except untracked secrets and packages."""
    options = ("--porcelain", "-z", "--no-renames", "--untracked-files=normal", "--ignore-submodules=dirty")
    with suppress(GitError):
        uncommitted = []
        for entry in await git.names("status", *options):
            is_untracked = entry.startswith("??")
            path = entry[3:]
            if not (is_untracked and _private_part(path, git, home)):
                uncommitted.append(path)
        return uncommitted + await _uncommitted_in_submodules(git, home)
    return []


async def _uncommitted_in_submodules(git: Git, home: Home) -> list[str]:
    """Return the uncommitted paths inside submodules.

    Git is not allowed to look into submodules by itself, because it would run their filters.
    """
    uncommitted: list[str] = []
    if (git.root / ".gitmodules").exists():
        for entry in await git.names("ls-files", "-z", "--stage"):
            path = entry.partition("\t")[2]
            if entry.startswith(_SUBMODULE_MODE) and (git.root / path / ".git").exists():
                submodule = await Git.discover(git.root / path)
                if submodule.root != git.root:
                    uncommitted += [f"{path}/{name}" for name in await uncommitted_paths(submodule, home)]
    return uncommitted


def is_utf8(path: str) -> bool:
    return text.storable(path) == path


def _private_part(untracked_path: str, git: Git, home: Home) -> str | None:
    """Return the part of the path that names a secret, a folder of packages or Solar's own data, if any does."""
    if (git.root / untracked_path).is_relative_to(home.root):
        return paths.relative(str(home.root), str(git.root))
    parts = untracked_path.split("/")
    for depth, name in enumerate(parts, 1):
        if name in paths.PACKAGE_FOLDERS:
            return "/".join(parts[:depth])
    return paths.hidden_part(untracked_path)


async def _require_within_limits(git: Git, changed: list[str], code: Code) -> None:
    stored = set(changed) - await snapshots.paths_needing_filter(git, changed)
    if (
        len(stored) > _MAX_SNAPSHOT_FILES
        or await anyio.to_thread.run_sync(_total_size, git, stored, code) > _MAX_SNAPSHOT_BYTES
    ):
        limit = f"{_MAX_SNAPSHOT_FILES:,} files or {_MAX_SNAPSHOT_BYTES // MIB} MiB"
        raise Refusal(code, f"More than {limit} is uncommitted. Add what is no source to .gitignore.")


def _total_size(git: Git, names: set[str], code: Code) -> int:
    """Return the files' total size in bytes. Refuse if the user cannot read one of them."""
    total = 0
    for name in names:
        with suppress(OSError):
            total += (git.root / name).lstat().st_size
            if not os.access(git.root / name, os.R_OK, follow_symlinks=False):
                raise Refusal(
                    code, f"You cannot read the uncommitted file {text.reveal_invisible(text.on_one_line(name))}."
                )
    return total


def _describe_left_out(path: str) -> str:
    return f"{path[:-1]} (nested repository)" if path.endswith("/") else f"{path} (needs a git filter)"


async def branch_named(git: Git, ref: str) -> str | None:
    """Return the full name of the local or remote branch that a ref stands for, if it stands for one."""
    full_name = await git.find("rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", ref)
    if full_name and full_name.startswith(("refs/heads/", "refs/remotes/")) and "\ufffd" not in full_name:
        return full_name
    return None
