"""The upper folder of an overlay: it takes a run's writes, and records what is hidden or deleted below it."""

import os
import stat
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from shared.base import paths


def make(layer: Path, hidden: Iterable[str] = ()) -> Path:
    """Create a layer with a whiteout for each hidden path, which stays hidden even if the user replaces the file."""
    layer.mkdir(parents=True)
    for path in hidden:
        (layer / path).parent.mkdir(parents=True, exist_ok=True)
        os.mknod(layer / path, stat.S_IFCHR, 0)
    return layer


def can_cover(folder: Path, layer: Path) -> bool:
    """Return whether an overlay can be laid over the folder.

    The kernel refuses a folder that holds a mount or the layer itself, and cannot change another owner's files.
    """
    if layer.is_relative_to(folder) or folder.stat().st_uid != os.getuid():
        return False
    mount_points = (partition.mountpoint for partition in psutil.disk_partitions(all=True))
    return not any(point != str(folder) and paths.is_within(point, str(folder)) for point in mount_points)


def hides_what_is_below(entry: os.DirEntry[str]) -> bool:
    """Return whether an entry of a layer is a whiteout, or a folder that the run removed and made again."""
    if entry.is_dir(follow_symlinks=False):
        with suppress(OSError):
            return sys.platform == "linux" and os.getxattr(entry, "user.overlay.opaque") == b"y"
        return False
    return stat.S_ISCHR(entry.stat(follow_symlinks=False).st_mode)
