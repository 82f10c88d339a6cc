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
    """Replace a file's content atomically and durably. The file is private, or has the mode and owner of `like`."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        replace_in(folder, path.name, content, like=like)
    finally:
        os.close(folder)


def replace_in(folder: int, name: str, content: bytes, *, like: os.stat_result | None = None) -> None:
    """Do what `replace` does, in the folder with this open descriptor. No link is followed."""
    draft = f".{name}.{os.urandom(4).hex()}"
    try:
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
        with os.fdopen(descriptor, "wb") as file:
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


def sync_folder(path: Path) -> None:
    """Make the names in a folder durable. Syncing a file does not do that for its name."""
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def open_untrusted(path: Path | str, *, folder: int | None = None) -> BinaryIO:
    """Open a file that a run could have replaced. A link is refused, and a pipe is not waited for."""
    return os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb")


def remove_tree(root: Path) -> None:
    """Remove a folder that a run could write in, even if it is partly read-only or too deep for Python to recurse."""
    remove = ("rm", "-rf", "--")
    unlock = ("chmod", "-R", "u+rwx")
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


def walk(root: Path, should_enter: Callable[[str], bool] = lambda path: True) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield everything under a folder, with its relative path, parents first. No link is followed.

    A folder that cannot be listed is skipped. A folder for which `should_enter` is false is yielded, but its contents
    are not.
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
            if entry.is_dir(follow_symlinks=False) and should_enter(path):
                pending.append(f"{path}/")


def unlock_and_walk(
    root: Path, should_enter: Callable[[str], bool] = lambda path: True
) -> list[tuple[str, os.DirEntry[str]]]:
    """List what `walk` would yield, restoring the owner's access to any folder that a run has locked."""

    def unlock(path: str) -> bool:
        with suppress(OSError):
            if not os.access(root / path, os.R_OK | os.W_OK | os.X_OK):
                (root / path).chmod(stat.S_IRWXU)
        return should_enter(path)

    unlock("")
    return list(walk(root, unlock))


def time_on_disk(folder: Path) -> int:
    """Return the current time in nanoseconds, by the coarser clock that the file system stamps files with."""
    os.utime(folder)
    return folder.stat().st_ctime_ns


def is_folder(path: Path) -> bool:
    """Return whether the path is a real folder. A link to a folder does not count."""
    return path.is_dir() and not path.is_symlink()


def has_no_link(path: Path) -> bool:
    """Return whether the path is its own real path, so that no existing part of it is a symbolic link."""
    return os.path.realpath(path) == str(path)
