"""The file in which a run's proxy notes each call, so that recovery knows them all if the worker dies."""

from contextlib import suppress
from pathlib import Path

import msgspec

from shared.base import files
from shared.tasks.endings import ModelCall


def create(path: Path) -> None:
    """That the file exists tells recovery to go by it and not by transcripts, so its name is made durable.

    It blocks.
    """
    path.touch()
    files.sync_folder(path.parent)


def append(path: Path, calls: list[ModelCall]) -> None:
    """The store has each call soon after it ends, so a line is not synced, and a full disk stops nothing."""
    with suppress(OSError), path.open("ab") as file:
        file.write(b"".join(msgspec.json.encode(call) + b"\n" for call in calls))


def read(path: Path) -> list[ModelCall] | None:
    """Return the latest word on each call, or None if the run did not go through the proxy."""
    if not path.exists():
        return None
    calls = {}
    for line in path.read_bytes().splitlines():
        # A crash may have cut the last line short.
        with suppress(msgspec.DecodeError):
            call = msgspec.json.decode(line, type=ModelCall)
            calls[call.id] = call
    return list(calls.values())
