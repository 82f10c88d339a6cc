"""What an agent finds in its private home, beside its login. Both functions block."""

import stat
from pathlib import Path

from shared import files
from worker.providers.base import Provider, Setting


def clear(home: Path, provider: Provider) -> None:
    """Remove whatever stands at the CLI's own names, since a repository's `setup` command may have put it there.

    Call it when nothing runs in the home, and before a transcript or a login is put there.
    """
    home.chmod(stat.S_IRWXU)
    for name in provider.home_names:
        path = home / name
        if path.is_symlink() or not path.is_dir():
            path.unlink(missing_ok=True)
        else:
            path.chmod(stat.S_IRWXU)
            files.remove_tree(path)


def furnish(home: Path, provider: Provider, setting: Setting, users_variables: dict[str, str]) -> None:
    """Write the CLI's settings into a private home that has been cleared."""
    for path, content in provider.home_files(setting, users_variables).items():
        (home / path).parent.mkdir(parents=True, exist_ok=True)
        (home / path).write_bytes(content)
