"""The difference between two commits: its size, its files and their patches."""

import os
import re
from itertools import groupby

from msgspec import Struct

from shared.git.commands import PLAIN_DIFF, Git

LINK_MODE = "120000"
SUBMODULE_MODE = "160000"

# The prefixes and the order are fixed, because the user's settings could change them.
_DIFF = (
    *PLAIN_DIFF,
    "--find-renames",
    "--ignore-submodules=none",
    "--src-prefix=a/",
    "--dst-prefix=b/",
    f"-O{os.devnull}",
)
_STATUSES = {"A": "added", "D": "deleted", "R": "renamed"}
_FILE_HEADING = re.compile(rb"^(?=diff --git )", re.MULTILINE)


class DiffSize(Struct, frozen=True):
    files: int
    insertions: int
    deletions: int

    def in_words(self) -> str:
        return f"+{self.insertions} -{self.deletions}"


class ChangedFile(Struct, frozen=True):
    path: str
    # It is added, deleted, renamed or modified.
    status: str
    # The path before a rename.
    old_path: str | None
    mode: str

    @property
    def paths(self) -> tuple[str, ...]:
        return (self.old_path, self.path) if self.old_path else (self.path,)


async def changed_files(git: Git, base: str, tip: str) -> list[ChangedFile]:
    fields = iter(await git.names(*_DIFF, "--raw", "-z", base, tip, "--"))
    changed = []
    # Each change is ":OLD_MODE NEW_MODE OLD_ID NEW_ID STATUS", followed by its path, or by two for a rename.
    for details in fields:
        _, mode, _, _, status = details.split()
        old_path = next(fields) if status.startswith("R") else None
        changed.append(ChangedFile(next(fields), _STATUSES.get(status[0], "modified"), old_path, mode))
    return changed


async def paths_with_changed_lines(git: Git, base: str, tip: str, pattern: str) -> list[str]:
    """Return the files in which a line that matches a POSIX extended regular expression is added or deleted."""
    return await git.names(*_DIFF, "--name-only", "-z", "--diff-filter=d", f"-G{pattern}", base, tip, "--")


async def binary_paths(git: Git, base: str, tip: str) -> list[str]:
    """Return the files whose new content no patch shows."""
    entries = await git.names(*PLAIN_DIFF, "--numstat", "-z", "--no-renames", "--diff-filter=d", base, tip, "--")
    return [entry.removeprefix("-\t-\t") for entry in entries if entry.startswith("-\t-\t")]


async def size(git: Git, base: str, tip: str) -> DiffSize:
    return size_in(await git.text(*_DIFF, "--shortstat", base, tip, "--"))


async def stat(git: Git, base: str, tip: str, most_files: int) -> str:
    """Return git's own table of the first files, which ends with the totals."""
    return await git.text(*_DIFF, "--stat=100", f"--stat-count={most_files}", base, tip, "--")


def size_in(stat_text: str) -> DiffSize:
    """Read the totals from the last line of git's statistics."""
    totals = stat_text.rpartition("\n")[2]
    counts = {word: int(number) for number, word in re.findall(r"(\d+) (file|insertion|deletion)", totals)}
    return DiffSize(counts.get("file", 0), counts.get("insertion", 0), counts.get("deletion", 0))


async def line_counts(git: Git, base: str, tip: str, files: list[ChangedFile]) -> dict[str, tuple[int, int]]:
    """Return the lines that are added to and deleted from each of the files. A binary file is left out."""
    fields = iter(await _literally(git).names(*_DIFF, "--numstat", "-z", base, tip, "--", *_paths_of(files)))
    counts = {}
    for entry in fields:
        added, deleted, path = entry.split("\t", 2)
        if not path:
            _, path = next(fields), next(fields)
        if added != "-":
            counts[path] = int(added), int(deleted)
    return counts


async def patches(git: Git, base: str, tip: str, files: list[ChangedFile], most_bytes: int) -> tuple[list[bytes], bool]:
    """Return the patch of each file in turn, as far as `most_bytes` reach, and whether the last one is cut short."""
    output = await _literally(git).head(most_bytes + 1, *_DIFF, base, tip, "--", *_paths_of(files))
    pieces = _FILE_HEADING.split(output)[1:]
    # A file that becomes a link has two pieces under the same heading.
    joined = [b"".join(same) for _, same in groupby(pieces, lambda piece: piece.partition(b"\n")[0])]
    return joined, len(output) > most_bytes


def _paths_of(files: list[ChangedFile]) -> list[str]:
    return [path for file in files for path in file.paths]


def _literally(git: Git) -> Git:
    return git.with_variables(GIT_LITERAL_PATHSPECS="1")
