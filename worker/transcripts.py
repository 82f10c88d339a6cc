"""Carrying an agent's transcript from one run's home to the next. Everything here blocks.

A confined run can write anything in its home, so only the one file is taken, and never through a link.
"""

import re
import shutil
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from shared import files, ids


class Transcripts(Struct, frozen=True):
    """How one CLI stores its conversations."""

    # The CLI's own folder in a home, and a variable that moves it.
    folder: str
    folder_variable: str | None
    # Inside that. `id` is the conversation's.
    pattern: str
    # If not, the CLI can be pointed at the copy.
    must_be_put_back: bool = True

    def root(self, home: Path, variables: dict[str, str]) -> Path:
        return Path(variables[self.folder_variable]) if self.folder_variable in variables else home / self.folder

    def find(self, root: Path, conversation_id: str) -> Path | None:
        if not is_plain_id(conversation_id):
            return None
        found = (path for path in root.glob(self.pattern.format(id=conversation_id)) if _is_plain(path, root))
        return max(found, key=lambda path: path.stat().st_mtime_ns, default=None)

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
