"""Writing and removing files safely."""

import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO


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
    """Remove a folder that a run could write in, even if it made parts of it read-only."""
    for parent, folders, _ in os.walk(root):
        for folder in folders:
            with suppress(OSError):
                if not (path := Path(parent, folder)).is_symlink():
                    path.chmod(0o700)
    shutil.rmtree(root, ignore_errors=True)
