"""Telling whether a file has been written, without reading it."""

import os
from pathlib import Path
from typing import TypeAlias

# A file's inode, size and times, of which any write changes one.
Stamp: TypeAlias = tuple[int, int, int, int]


def of(status: os.stat_result) -> Stamp:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def at(path: Path) -> Stamp | None:
    try:
        return of(path.lstat())
    except (FileNotFoundError, NotADirectoryError):
        return None
