"""Reading where an agent left its branches, without running git in a repository whose settings the agent controls."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from shared.base import files
from shared.base.limits import MIB

_OBJECT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_FILE_BYTES = 64 * MIB


class AgentRefs(NamedTuple):
    """Each id may name anything, or nothing."""

    head: str | None
    # The other side of a merge that is under way.
    merging: list[str]
    branches: dict[str, str]
    stashes: list[str]


def read(git_dir: Path) -> AgentRefs:
    packed = (line.partition(" refs/heads/") for line in _text_of(git_dir / "packed-refs").splitlines())
    branches = {name: object_id for object_id, _, name in packed if name}
    if files.has_no_link(heads := git_dir / "refs/heads"):
        branches |= {name: _text_of(Path(entry)) for name, entry in files.walk(heads)}
    branches = {name: object_id for name, object_id in branches.items() if _OBJECT_ID.fullmatch(object_id)}
    head = _text_of(git_dir / "HEAD")
    stashed = (line.split(" ", 2)[1] for line in _text_of(git_dir / "logs/refs/stash").splitlines() if " " in line)
    return AgentRefs(
        head if _OBJECT_ID.fullmatch(head) else branches.get(head.removeprefix("ref: refs/heads/")),
        [*filter(_OBJECT_ID.fullmatch, _text_of(git_dir / "MERGE_HEAD").splitlines())],
        branches,
        [*filter(_OBJECT_ID.fullmatch, stashed)],
    )


def _text_of(path: Path) -> str:
    with suppress(OSError):
        if files.has_no_link(path.parent) and path.is_file():
            with files.open_untrusted(path) as file:
                return os.fsdecode(file.read(min(_FILE_BYTES, path.stat().st_size))).strip()
    return ""
