"""Which git repository a folder lies in. The answer is read from the disk, because starting git takes too long."""

import os
from contextlib import suppress
from pathlib import Path

from shared.base import paths, text

_LINK_PREFIX = "gitdir: "
# A file that names a folder holds one path, so there is no reason to read more of it.
_MAX_POINTER_BYTES = 8192


def root_around(folder: str, user_home: str) -> str | None:
    """Return the top folder of the checkout that contains this real path, or None.

    The home folder and its parents never count as a checkout.
    """
    for candidate in (Path(folder), *Path(folder).parents):
        if paths.is_within(user_home.casefold(), str(candidate).casefold()):
            return None
        if _git_dir_of(candidate):
            return str(candidate)
    return None


def identity_around(folder: str, user_home: str) -> str | None:
    """Identify the repository that contains this folder, by the git folder that all its worktrees share."""
    if not os.path.isdir(folder):  # noqa: PTH112 (Path.is_dir may raise)
        return None
    root = root_around(folder, user_home)
    git_dir = _git_dir_of(Path(root)) if root else None
    if git_dir is None:
        return None
    return text.storable(os.path.realpath(git_dir / _read_pointer(git_dir / "commondir")))


def checkouts_of(repository: str) -> list[str]:
    """Return the folders where the repository with this identity may have its main checkout and linked worktrees."""
    git_dir = Path(repository)
    # A submodule's git folder lies inside the git folder of its superproject.
    outermost = next((folder for folder in reversed(git_dir.parents) if folder.name == ".git"), git_dir)
    links = (pointer.parent / _read_pointer(pointer) for pointer in git_dir.glob("worktrees/*/gitdir"))
    return [str(outermost.parent), *(os.path.normpath(link.parent) for link in links)]


def _git_dir_of(root: Path) -> Path | None:
    """Return a checkout's git folder. In a linked worktree or a submodule, `.git` is a file that points to it."""
    git_dir = root / ".git"
    pointer = _read_pointer(git_dir)
    if pointer.startswith(_LINK_PREFIX):
        git_dir = root / pointer.removeprefix(_LINK_PREFIX)
    return git_dir if os.path.lexists(git_dir / "HEAD") else None


def _read_pointer(path: Path) -> str:
    """Return the text of a small file, or an empty string if it cannot be read. A named pipe is never opened."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                line = file.read(_MAX_POINTER_BYTES).partition(b"\0")[0]
            return os.fsdecode(line).rstrip("\r\n")
    return ""
