"""Noticing that Solar's files were replaced under this process: by an installer, or by git in a checkout.

The worker looks before every claim, so a look must be cheap. Installers and git make each file anew, which changes its
folder, so a look is one `stat` for each folder. Only when a folder has changed are the files themselves compared, since
Python also writes its bytecode there.
"""

import os
import sysconfig
from pathlib import Path

import shared

_ROOT = Path(shared.__file__).parents[1]
_PACKAGES = ("shared", "worker")
_LIBRARIES = sysconfig.get_path("purelib")

_Stamp = tuple[int, int, int] | None


class InstalledFiles:
    """The files as they were when this was made."""

    def __init__(self) -> None:
        folders, _ = _walk()
        # The version's own file is among these, so that an upgrade which overwrites files in place is noticed too.
        self._watched = [*folders, _LIBRARIES, shared.__file__]
        self._stamps = [_stamp(path) for path in self._watched]
        self._fingerprint = fingerprint()
        self._have_changed = False

    def have_changed(self) -> bool:
        """Once they have, this stays true: a module may have been imported from the other files meanwhile."""
        if not self._have_changed:
            stamps = [_stamp(path) for path in self._watched]
            if stamps != self._stamps:
                self._stamps = stamps
                self._have_changed = fingerprint() != self._fingerprint
        return self._have_changed


def fingerprint() -> object:
    """Stands for Solar's source files, and for the versions of the libraries beside it."""
    _, files = _walk()
    libraries = {path.name for path in Path(_LIBRARIES).glob("*.dist-info")}
    return {path: _stamp(path) for path in files}, libraries


def _walk() -> tuple[list[str], list[str]]:
    folders, files = [], []
    for package in _PACKAGES:
        for folder, subfolders, names in os.walk(_ROOT / package):
            subfolders[:] = [name for name in subfolders if name != "__pycache__"]
            folders.append(folder)
            files += [f"{folder}/{name}" for name in names if name.endswith((".py", ".sql"))]
    return folders, files


def _stamp(path: str) -> _Stamp:
    try:
        status = os.stat(path)  # noqa: PTH116 (making a Path costs more than the call)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size
