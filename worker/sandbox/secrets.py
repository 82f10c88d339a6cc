"""Finding the secrets, agent settings and repositories inside the folders that a run is shown."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from shared import paths
from worker.failure import Failure
from worker.sandbox import git_config

# Other people's packages hold no secret of the user's, and most of a project's files.
_NOT_SEARCHED = frozenset({"node_modules", "site-packages", "__pycache__"})
# Where one git folder keeps others.
_SEARCHED_IN_GIT = frozenset({"modules", "worktrees"})
# Each is a mount, and a mount costs more the more there are.
_MOST_HIDDEN = 1000


class Found(NamedTuple):
    """All paths are real."""

    hidden: list[str]
    # Each git config, and what may be read in its place.
    configs: dict[str, bytes]
    # Each `.git`, be it a folder or a file.
    repositories: list[str]


def find(roots: Iterable[str]) -> Found:
    pending = list(shown := set(roots))
    hidden: set[str] = set()
    configs: set[str] = set()
    repositories: set[str] = set()
    while pending:
        folder = pending.pop()
        try:
            with os.scandir(folder) as listing:
                entries = {entry.name: entry for entry in listing}
            is_git = folder.endswith("/.git") or _is_git_folder(entries)
            for name, entry in entries.items():
                if name == ".git":
                    repositories.add(os.path.realpath(entry.path))
                if paths.is_hidden_name(name) or (is_git and name == "git-crypt"):
                    hidden.add(os.path.realpath(entry.path))
                elif is_git and name.startswith("config"):
                    configs.add(entry.path)
                elif entry.is_dir(follow_symlinks=False) and entry.path not in shown:
                    is_searched = name in _SEARCHED_IN_GIT if is_git else name not in _NOT_SEARCHED
                    pending += [entry.path] if is_searched else []
        except PermissionError:
            hidden.add(folder)  # What cannot be listed may still be opened by name.
        except (FileNotFoundError, NotADirectoryError):
            pass
        if len(hidden) + len(configs) > _MOST_HIDDEN:
            message = (
                f"Its folder holds more than {_MOST_HIDDEN} secrets and agent settings to hide. Give a narrower one."
            )
            raise Failure("folder_too_wide", message)

    def inside(found: Iterable[str]) -> list[str]:
        within = (path for path in set(found) - shown if any(paths.is_within(path, root) for root in shown))
        return sorted(filter(os.path.exists, within))

    harmless = git_config.harmless(configs)
    return Found(
        inside(hidden),
        {path: harmless[path] for path in inside(harmless)},
        sorted(filter(os.path.exists, repositories)),
    )


def _is_git_folder(entries: dict[str, os.DirEntry[str]]) -> bool:
    """By its content, since a bare repository's, a submodule's or a worktree's can have any name."""
    return "HEAD" in entries and (entries.keys() >= {"objects", "refs"} or entries.keys() >= {"commondir", "gitdir"})
