"""Telling whether a file has been written, without reading it."""

import os
from pathlib import Path
from typing import TypeAlias

# A file's inode, size, modification time and change time. Any write changes at least one of them.
Stamp: TypeAlias = tuple[int, int, int, int]


def from_stat(status: os.stat_result) -> Stamp:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def read(path: Path) -> Stamp | None:
    try:
        return from_stat(path.lstat())
    except (FileNotFoundError, NotADirectoryError):
        return None
