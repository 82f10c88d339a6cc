"""Noticing that Solar's files were replaced under this process: by an installer, or by git in a checkout.

The worker checks before every claim, so a check must be cheap. Installers and git create each file anew, which changes
its folder, so a check is one `stat` for each folder. Python also changes a folder when it writes bytecode there, so
once a folder has changed, the files themselves are compared.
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
    """Remembers Solar's files as they were when this object was created."""

    def __init__(self) -> None:
        folders, _ = _walk()
        # The file that holds the version is watched too, to notice an upgrade that overwrites files in place.
        self._watched = [*folders, _LIBRARIES, shared.__file__]
        self._stamps = [_stamp(path) for path in self._watched]
        self._fingerprint = fingerprint()
        self._have_changed = False

    def have_changed(self) -> bool:
        """Return whether the files have changed.

        The answer stays True even if they change back, since a module may have been imported from them in the meantime.
        """
        if not self._have_changed:
            stamps = [_stamp(path) for path in self._watched]
            if stamps != self._stamps:
                self._stamps = stamps
                self._have_changed = fingerprint() != self._fingerprint
        return self._have_changed


def fingerprint() -> object:
    """Return a value that changes whenever a source file of Solar, or the version of an installed library, does."""
    _, files = _walk()
    libraries = {path.name for path in Path(_LIBRARIES).glob("*.dist-info")}
    return {path: _stamp(path) for path in files}, libraries


def _walk() -> tuple[list[str], list[str]]:
    """Return the folders and the source files of the packages that the worker imports."""
    folders = []
    files = []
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
