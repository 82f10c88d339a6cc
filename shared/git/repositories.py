"""Which git repository a folder lies in. The answer is read from the disk, because starting git takes too long."""

import os
from contextlib import suppress
from pathlib import Path

from shared.base import paths, text

_LINK_PREFIX = "gitdir: "
# A file that names a folder holds one path, so there is no reason to read more of it.
_MAX_POINTER_BYTES = 8192


def root_around(folder: str, user_home: str) -> str | None:
    """The top folder of the checkout that holds this real path. The home folder and its parents count as none."""
    for candidate in (Path(folder), *Path(folder).parents):
        if paths.is_within(user_home.casefold(), str(candidate).casefold()):
            return None
        if _git_dir_of(candidate):
            return str(candidate)
    return None


def identity_around(folder: str, user_home: str) -> str | None:
    """Name the repository that holds this folder, by the git folder that all its linked worktrees have in common."""
    root = root_around(folder, user_home) if os.path.isdir(folder) else None  # noqa: PTH112 (Path's may raise)
    git_dir = _git_dir_of(Path(root)) if root else None
    if git_dir is None:
        return None
    return text.storable(os.path.realpath(git_dir / _read_pointer(git_dir / "commondir")))


def checkouts_of(repository: str) -> list[str]:
    """Where the repository with this identity has its checkouts, or may have: its own and its linked worktrees."""
    git_dir = Path(repository)
    # A submodule's git folder lies in that of its superproject.
    outermost = next((folder for folder in reversed(git_dir.parents) if folder.name == ".git"), git_dir)
    links = (pointer.parent / _read_pointer(pointer) for pointer in git_dir.glob("worktrees/*/gitdir"))
    return [str(outermost.parent), *(os.path.normpath(link.parent) for link in links)]


def _git_dir_of(root: Path) -> Path | None:
    """Where git keeps this checkout's state. In a linked worktree or a submodule, `.git` is a file that says where."""
    git_dir = root / ".git"
    pointer = _read_pointer(git_dir)
    if pointer.startswith(_LINK_PREFIX):
        git_dir = root / pointer.removeprefix(_LINK_PREFIX)
    return git_dir if os.path.lexists(git_dir / "HEAD") else None


def _read_pointer(path: Path) -> str:
    """The text of a small file, or nothing if there is no such file. A named pipe is never opened."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                line = file.read(_MAX_POINTER_BYTES).partition(b"\0")[0]
            return os.fsdecode(line).rstrip("\r\n")
    return ""
