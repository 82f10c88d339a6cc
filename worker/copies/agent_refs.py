"""Reading where an agent left its branches, without running git in a repository whose settings the agent controls."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from shared import files
from shared.limits import MIB

_OBJECT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_FILE_BYTES = 64 * MIB


class AgentRefs(NamedTuple):
    """Each id may name anything, or nothing."""

    head: str | None
    # The other side of a merge that is under way.
    merging: list[str]
    # Branches and the stash, by their full names.
    named: dict[str, str]


def read(git_dir: Path) -> AgentRefs:
    named = {}
    for line in _text_of(git_dir / "packed-refs").splitlines():
        object_id, _, name = line.partition(" ")
        if name.startswith("refs/heads/") or name == "refs/stash":
            named[name] = object_id
    if files.has_no_link(heads := git_dir / "refs/heads"):
        named |= {f"refs/heads/{path}": _text_of(Path(entry)) for path, entry in files.walk(heads)}
    if stash := _text_of(git_dir / "refs/stash"):
        named["refs/stash"] = stash
    named = {name: value for name, value in named.items() if _OBJECT_ID.fullmatch(value)}
    head = _text_of(git_dir / "HEAD")
    merging = [line for line in _text_of(git_dir / "MERGE_HEAD").splitlines() if _OBJECT_ID.fullmatch(line)]
    return AgentRefs(head if _OBJECT_ID.fullmatch(head) else named.get(head.removeprefix("ref: ")), merging, named)


def _text_of(path: Path) -> str:
    with suppress(OSError):
        if files.has_no_link(path.parent) and path.is_file():
            with files.open_untrusted(path) as file:
                return os.fsdecode(file.read(min(_FILE_BYTES, path.stat().st_size))).strip()
    return ""
