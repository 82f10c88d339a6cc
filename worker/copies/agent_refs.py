"""Reading where an agent left its branches, without running git in a repository whose settings the agent controls."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from shared.base import files, ids
from shared.base.limits import MIB

_FILE_BYTES = 64 * MIB


class AgentRefs(NamedTuple):
    """The object ids in the agent's refs. The agent wrote them, so each may name any kind of object, or none."""

    head: str | None
    # The commits that are being merged into HEAD, if a merge is under way.
    merging: list[str]
    branches: dict[str, str]
    stashes: list[str]


def read(git_dir: Path) -> AgentRefs:
    branches = _read_branches(git_dir)
    head_text = _read_text(git_dir / "HEAD")
    if ids.is_git_object_id(head_text):
        head: str | None = head_text
    else:
        head = branches.get(head_text.removeprefix("ref: refs/heads/"))
    # Each line of a reflog starts with the old id and the new id.
    stash_log = _read_text(git_dir / "logs/refs/stash").splitlines()
    stashes = [line.split(" ", 2)[1] for line in stash_log if " " in line]
    merging = _read_text(git_dir / "MERGE_HEAD").splitlines()
    return AgentRefs(head=head, merging=_valid_ids(merging), branches=branches, stashes=_valid_ids(stashes))


def _read_branches(git_dir: Path) -> dict[str, str]:
    """Return the object id of each branch. As in git, a branch's own file overrides its line in `packed-refs`."""
    branches = {}
    for line in _read_text(git_dir / "packed-refs").splitlines():
        object_id, _, name = line.partition(" refs/heads/")
        if name:
            branches[name] = object_id
    heads = git_dir / "refs/heads"
    if files.has_no_link(heads):
        for name, entry in files.walk(heads):
            branches[name] = _read_text(Path(entry))
    return {name: object_id for name, object_id in branches.items() if ids.is_git_object_id(object_id)}


def _valid_ids(candidates: list[str]) -> list[str]:
    return [candidate for candidate in candidates if ids.is_git_object_id(candidate)]


def _read_text(path: Path) -> str:
    """Return the file's text, or an empty string if it is missing, unreadable or reached through a link."""
    with suppress(OSError):
        if files.has_no_link(path.parent) and path.is_file():
            with files.open_untrusted(path) as file:
                return os.fsdecode(file.read(min(_FILE_BYTES, path.stat().st_size))).strip()
    return ""
