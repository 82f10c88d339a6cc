"""Writing and removing files safely."""

import os
import stat
import subprocess
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from shared.base.limits import HELPER_SECONDS


def replace(path: Path, content: bytes, *, like: os.stat_result | None = None) -> None:
    """Give a file new content: all of it, durably, or none. It is private, or has the mode and owner of `like`."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        replace_in(folder, path.name, content, like=like)
    finally:
        os.close(folder)


def replace_in(folder: int, name: str, content: bytes, *, like: os.stat_result | None = None) -> None:
    """`replace`, in a folder that is already open. No link is followed."""
    draft = f".{name}.{os.urandom(4).hex()}"
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file:
            if like is not None:
                with suppress(PermissionError):
                    os.fchown(file.fileno(), like.st_uid, like.st_gid)
                os.fchmod(file.fileno(), stat.S_IMODE(like.st_mode))
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        os.fsync(folder)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)


def open_untrusted(path: Path | str, *, folder: int | None = None) -> BinaryIO:
    """Open a file that a run could have replaced. A link is refused, and a pipe is not waited for."""
    return os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb")


def remove_tree(root: Path) -> None:
    """Remove what a run could write in, even if it made parts of it read-only, or deeper than Python can recurse."""
    remove, unlock = ("rm", "-rf", "--"), ("chmod", "-R", "u+rwx")
    for command in (remove, unlock, remove):
        if not os.path.lexists(root):
            return
        with suppress(subprocess.TimeoutExpired):
            subprocess.run(
                [*command, root.absolute()],
                stdin=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={"PATH": f"{os.defpath}:{os.environ.get('PATH', '')}"},
                timeout=HELPER_SECONDS,
                check=False,
            )


def walk(root: Path, enters: Callable[[str], bool] = lambda path: True) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Everything under a folder, with its relative path, parents first. No link is followed.

    A folder that cannot be listed is passed over. One that `enters` refuses is itself still given.
    """
    pending = [""]
    while pending:
        prefix = pending.pop()
        try:
            with os.scandir(f"{root}/{prefix}") as listing:
                entries = list(listing)
        except OSError:
            continue
        for entry in entries:
            path = prefix + entry.name
            yield path, entry
            if entry.is_dir(follow_symlinks=False) and enters(path):
                pending.append(f"{path}/")


def open_up(root: Path, enters: Callable[[str], bool] = lambda path: True) -> list[tuple[str, os.DirEntry[str]]]:
    """`walk`, for a folder in which a run may have taken away the owner's own access to folders."""

    def unlock(path: str) -> bool:
        with suppress(OSError):
            if not os.access(root / path, os.R_OK | os.W_OK | os.X_OK):
                (root / path).chmod(stat.S_IRWXU)
        return enters(path)

    unlock("")
    return list(walk(root, unlock))


def time_on_disk(folder: Path) -> int:
    """Now, in nanoseconds, by the coarser clock that stamps files."""
    os.utime(folder)
    return folder.stat().st_ctime_ns


def is_folder(path: Path) -> bool:
    """A link to one is none."""
    return path.is_dir() and not path.is_symlink()


def has_no_link(path: Path) -> bool:
    """Whether the path leads where it says, for as much of it as exists."""
    return os.path.realpath(path) == str(path)
