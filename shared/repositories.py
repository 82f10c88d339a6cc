"""Which git repository a folder lies in. The answer is read from the disk, because starting git takes too long."""

import os
from contextlib import suppress
from pathlib import Path

from shared import paths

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
                return os.fsdecode(file.read(_MAX_POINTER_BYTES)).rstrip("\r\n")
    return ""
