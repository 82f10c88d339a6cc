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

    # Their folder in a home; a variable that moves it, and where it then is inside that.
    folder: str
    moved_by: tuple[str, str]
    # Inside that. `id` is the conversation's.
    pattern: str
    # Where its subagents' may be. `beside` is the folder of its own, and `day` any day of the run.
    subagents_pattern: str
    # The call that one entry records for that conversation, if any, and whether the call had ended by then.
    call_in: Callable[[Any, str], tuple[ModelCall, bool] | None]
    # The service tier that an entry sets for the calls after it, if it sets one. The usual tier is empty.
    tier_in: Callable[[Any], str | None] = lambda entry: None
    # If not, the CLI can be pointed at the copy.
    must_be_put_back: bool = True

    def root(self, private_home: Path | None, variables: dict[str, str]) -> Path:
        """The user's own folder may be a link. One in a private home must not become one."""
        if private_home is not None:
            return private_home / self.folder
        variable, inside = self.moved_by if self.moved_by[0] in variables else ("HOME", self.folder)
        return Path(variables.get(variable, ""), inside).resolve()

    def find(self, root: Path, conversation_id: str) -> Path | None:
        if not is_plain_id(conversation_id):
            return None
        found = (path for path in root.glob(self.pattern.format(id=conversation_id)) if _is_plain(path, root))
        return max(found, key=lambda path: path.stat().st_mtime_ns, default=None)

    def of_subagents(self, root: Path, own: Path, conversation_id: str, since: Instant) -> list[Path]:
        """Those that were written to since then. Whatever the CLI's time zone, its days are among these."""
        days = map(to_datetime, range(since - DAY, clock.now() + 2 * DAY, DAY))
        beside = glob.escape(str(own.parent.relative_to(root)))
        patterns = {self.subagents_pattern.format(id=conversation_id, beside=beside, day=day) for day in days}
        found = (path for pattern in patterns for path in root.glob(pattern) if _is_plain(path, root))
        return [path for path in found if path.stat().st_mtime_ns // 1000 >= since - SECOND]

    def keep(self, root: Path, conversation_id: str, keeping: Path) -> None:
        # A full disk costs a later follow-up, but not this run's result.
        with suppress(OSError):
            if transcript := self.find(root, conversation_id):
                (copy := keeping / transcript.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(transcript, copy)


def put_back(copy: Path, target: Path) -> Path:
    """A transcript that the user has gone on with is left as it is."""
    content, present = copy.read_bytes(), target.read_bytes() if target.exists() else b""
    if content != present and content.startswith(present):
        files.replace(target, content)
    return target


def fork(transcript: Path, conversation_id: str, folder: Path) -> tuple[str, Path]:
    """The same conversation under a new id, so that going on with it leaves the earlier one as it was."""
    new_id = ids.ordered_id()
    target = folder / transcript.name.replace(conversation_id, new_id)
    files.replace(target, transcript.read_bytes().replace(f'"{conversation_id}"'.encode(), f'"{new_id}"'.encode()))
    return new_id, target


def is_plain_id(conversation_id: str) -> bool:
    """An id comes from the agent's side, and goes on a command line and into a file pattern."""
    return re.fullmatch(r"\w[\w-]*", conversation_id, re.ASCII) is not None


def _is_plain(path: Path, root: Path) -> bool:
    return path.is_file() and path.resolve() == root / path.relative_to(root)
