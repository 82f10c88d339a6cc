"""Finding the secrets and agent settings inside the folders that a run is shown."""

import os
from collections.abc import Iterable

from shared import paths
from worker.failure import Failure

# Other people's packages hold no secret of the user's, and most of a project's files.
_NOT_SEARCHED = frozenset({".git", "node_modules", "site-packages", "__pycache__"})
# Each is a mount, and a mount costs more the more there are.
_MOST_HIDDEN = 1000


def find(roots: Iterable[str]) -> list[str]:
    """The real paths to hide."""
    pending = list(shown := set(roots))
    found: set[str] = set()
    while pending:
        folder = pending.pop()
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if paths.is_hidden_name(entry.name):
                        found.add(os.path.realpath(entry.path))
                    elif entry.name == ".git":
                        found.add(os.path.realpath(f"{entry.path}/config"))  # A remote's URL may hold a token.
                    elif entry.name not in _NOT_SEARCHED and entry.is_dir(follow_symlinks=False):
                        pending += [] if entry.path in shown else [entry.path]
        except PermissionError:
            found.add(folder)  # What cannot be listed may still be opened by name.
        except (FileNotFoundError, NotADirectoryError):
            pass
        if len(found) > _MOST_HIDDEN:
            message = (
                f"Its folder holds more than {_MOST_HIDDEN} secrets and agent settings to hide. Give a narrower one."
            )
            raise Failure("folder_too_wide", message)
    inside = (path for path in found - shown if any(paths.is_within(path, root) for root in shown))
    return sorted(filter(os.path.exists, inside))
