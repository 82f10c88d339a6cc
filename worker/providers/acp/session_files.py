"""Carrying the files in which an ACP agent keeps a session from one private home to the next. All of this blocks.

The protocol does not say where those are, so they are found by a pattern, and kept together in one archive. A run can
write anything in its home, so only regular files are taken, never through a link, and only up to a limit.
"""

import os
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path

from shared.base.limits import MIB
from worker.providers.home_files import MOST_FILES, MOST_NAMES, File
from worker.providers.transcripts import Transcripts, is_plain_id

_MOST_BYTES = 128 * MIB
_CACHES = frozenset({".cache", ".npm", ".cargo", ".gradle", ".m2", "node_modules"})


class SessionFiles(Transcripts, frozen=True):
    """`pattern` matches a whole path in the home, and its `*` matches slashes too."""

    @classmethod
    def matching(cls, pattern: str) -> "SessionFiles":
        return cls("", ("HOME", ""), pattern, "", call_in=lambda entry, session_id: None, must_be_put_back=False)

    def find(self, root: Path, conversation_id: str) -> Path | None:
        """Return the archive that `keep` wrote into this folder."""
        archive = root / f"{conversation_id}.zip"
        return archive if is_plain_id(conversation_id) and archive.is_file() else None

    def keep(self, root: Path, conversation_id: str, destination: Path) -> None:
        if not is_plain_id(conversation_id):
            return
        pattern = self.pattern.format(id=conversation_id)
        # A full disk costs a later follow-up, but not this run's result.
        with suppress(OSError, UnicodeError):
            names = [name for name in islice(_paths_in(root), MOST_NAMES) if fnmatchcase(name, pattern)]
            names = [name for name in names if (root / name).is_file() and not (root / name).is_symlink()]
            if 0 < len(names) <= MOST_FILES and sum((root / name).stat().st_size for name in names) <= _MOST_BYTES:
                destination.mkdir(parents=True, exist_ok=True)
                unfinished = destination / "unfinished"
                with zipfile.ZipFile(unfinished, "w", strict_timestamps=False) as archive:
                    for name in names:
                        archive.write(root / name, name)
                unfinished.replace(destination / f"{conversation_id}.zip")


def unpack(path: Path) -> dict[str, File]:
    """Return the files of a kept session, by their paths in a home."""
    with zipfile.ZipFile(path) as archive:
        return {name: File(archive.read(name)) for name in archive.namelist()}


def _paths_in(home: Path) -> Iterator[str]:
    for folder, subfolders, names in os.walk(home):
        subfolders[:] = [name for name in subfolders if name not in _CACHES]
        for name in (*subfolders, *names):
            yield str(Path(folder, name).relative_to(home))
