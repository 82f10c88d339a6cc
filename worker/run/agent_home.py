"""Preparing the files in an agent's private home, other than its login. Both functions block."""

import os
import stat
from pathlib import Path

from shared.base import files, text
from worker.providers.base import Provider, RunSettings
from worker.providers.home_files import ReadAllowance

_LEFT_OUT_LISTED = 10


def clear(home: Path, provider: Provider) -> None:
    """Remove anything at the paths that the CLI uses, because a repository's `setup` command may have put it there.

    Call it when nothing runs in the home, and before a transcript or a login is put there.
    """
    home.chmod(stat.S_IRWXU)
    for name in provider.home_names:
        _make_way(home, home / name)


def populate(home: Path, provider: Provider, settings: RunSettings, users_variables: dict[str, str]) -> None:
    """Write the CLI's settings, and the user's and the project's set-up, into a private home that has been cleared."""
    size_allowance = ReadAllowance()
    for name, file in provider.home_files(settings, users_variables, size_allowance).items():
        path = home / name
        _make_way(home, path)
        mode = 0o700 if file.is_executable else 0o600
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, mode), "wb") as stream:
            stream.write(file.content)
    if size_allowance.left_out:
        names = ", ".join(text.truncate_list(size_allowance.left_out, _LEFT_OUT_LISTED))
        provider.output.remark(f"The agent's set-up is too large, so it lacks these: {names}\n")


def _make_way(home: Path, path: Path) -> None:
    """Remove what is at a path, and make the folders above it. `setup` could have left a link in place of any."""
    for folder in reversed(path.relative_to(home).parents[:-1]):
        if (home / folder).is_symlink() or not (home / folder).is_dir():
            _remove(home / folder)
            (home / folder).mkdir(mode=stat.S_IRWXU)
    _remove(path)


def _remove(path: Path) -> None:
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
    else:
        path.chmod(stat.S_IRWXU)
        files.remove_tree(path)
