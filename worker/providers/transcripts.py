"""Carrying an agent's transcript from one run's home to the next. Everything here blocks.

A confined run can write anything in its home, so only the one file is taken, and never through a link.
"""

import glob
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct

from shared.base import clock, files, ids
from shared.base.clock import DAY, SECOND, Instant, to_datetime
from shared.tasks.endings import ModelCall


class Transcripts(Struct, frozen=True):
    """How one CLI stores its conversations."""

    # The transcripts' folder, relative to a home folder.
    folder: str
    # An environment variable that moves that folder, and the folder's path relative to the variable's value.
    moved_by: tuple[str, str]
    # The glob for a conversation's transcript, inside that folder. `{id}` is the conversation's id.
    pattern: str
    # The glob for its subagents' transcripts. `{beside}` is the main transcript's folder, and `{day}` a day of the run.
    subagents_pattern: str
    # Returns the call that an entry records for the given conversation, if any, and whether the call had ended by then.
    call_in: Callable[[Any, str], tuple[ModelCall, bool] | None]
    # Returns the service tier that an entry sets for the calls after it, if it sets one. The usual tier is "".
    tier_in: Callable[[Any], str | None] = lambda entry: None
    # Whether a transcript must be in the CLI's own folder to be resumed. If not, the CLI is pointed at the kept copy.
    must_be_put_back: bool = True

    def root(self, private_home: Path | None, variables: dict[str, str]) -> Path:
        """Return the transcripts' folder. A link is resolved in the user's own home, but never in a private one."""
        if private_home is not None:
            return private_home / self.folder
        variable, inside = self.moved_by if self.moved_by[0] in variables else ("HOME", self.folder)
        return Path(variables.get(variable, ""), inside).resolve()

    def find(self, root: Path, conversation_id: str) -> Path | None:
        """Return the conversation's transcript. If several files match, return the newest."""
        if not is_plain_id(conversation_id):
            return None
        paths = (
            path for path in root.glob(self.pattern.format(id=conversation_id)) if _is_file_without_links(path, root)
        )
        return max(paths, key=lambda path: path.stat().st_mtime_ns, default=None)

    def find_subagent_files(
        self, root: Path, main_transcript: Path, conversation_id: str, since: Instant
    ) -> list[Path]:
        """Return the files that may be the transcripts of the conversation's subagents, and have changed since then."""
        # The range has a day to spare at each end, since the CLI may be in any time zone.
        days = map(to_datetime, range(since - DAY, clock.now() + 2 * DAY, DAY))
        beside = glob.escape(str(main_transcript.parent.relative_to(root)))
        patterns = {self.subagents_pattern.format(id=conversation_id, beside=beside, day=day) for day in days}
        paths = (path for pattern in patterns for path in root.glob(pattern) if _is_file_without_links(path, root))
        return [path for path in paths if path.stat().st_mtime_ns // 1000 >= since - SECOND]

    def keep(self, root: Path, conversation_id: str, destination: Path) -> None:
        """Copy the conversation's transcript into `destination`, so that a later run can resume it."""
        # A full disk costs a later follow-up, but not this run's result.
        with suppress(OSError):
            transcript = self.find(root, conversation_id)
            if transcript:
                copy = destination / transcript.relative_to(root)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(transcript, copy)


def put_back(copy: Path, target: Path) -> Path:
    """Restore a kept transcript to the CLI's folder, unless the user has continued the conversation there."""
    content = copy.read_bytes()
    present = target.read_bytes() if target.exists() else b""
    if content != present and content.startswith(present):
        files.replace(target, content)
    return target


def fork(transcript: Path, conversation_id: str, folder: Path) -> tuple[str, Path]:
    """Copy a conversation under a new id, so that resuming it leaves the original as it was. Return the id and path."""
    new_id = ids.ordered_id()
    target = folder / transcript.name.replace(conversation_id, new_id)
    files.replace(target, transcript.read_bytes().replace(f'"{conversation_id}"'.encode(), f'"{new_id}"'.encode()))
    return new_id, target


def is_plain_id(conversation_id: str) -> bool:
    """Return whether an id is safe on a command line and in a glob. It comes from the agent, so it is not trusted."""
    return re.fullmatch(r"\w[\w-]*", conversation_id, re.ASCII) is not None


def _is_file_without_links(path: Path, root: Path) -> bool:
    return path.is_file() and path.resolve() == root / path.relative_to(root)
