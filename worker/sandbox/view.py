"""What a confined run sees of the machine, whichever sandbox enforces it."""

import os
from enum import IntEnum
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from shared import paths
from worker.scratch import Scratch


class Access(IntEnum):
    """Of two rules for one path, the higher wins."""

    READ = 1
    WRITE = 2
    # These two only ever take access away.
    LOCKED = 3
    REPLACED = 4
    HIDDEN = 5


# A rule for a folder, and one for something in it that the first overrides.
_NO_CHANGE = {(Access.WRITE, Access.READ), (Access.HIDDEN, Access.LOCKED), (Access.HIDDEN, Access.REPLACED)}


class View(Struct, frozen=True):
    """Beside the system's programs, nothing exists but what is listed here. All paths are real."""

    folder: str
    scratch: Scratch
    readable: tuple[str, ...] = ()
    writable: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    # The links by which a program is reached, and the real files that they lead to.
    links: dict[str, str] = {}
    # Read-only, even inside what is writable.
    locked: tuple[str, ...] = ()
    # Files, and what is read in their place.
    replaced: dict[str, bytes] = {}

    def rules(self, system: tuple[str, ...]) -> list[tuple[str, Access]]:
        """In the order in which to apply them: a rule for a deeper path overrides those before it."""
        access: dict[str, Access] = {}
        listed = ((*system, *self.readable), self.writable, self.locked, tuple(self.replaced), self.hidden)
        for level, group in zip(Access, listed, strict=True):
            access |= dict.fromkeys(group, level)
        rules: dict[str, Access] = {}
        for path in sorted(access, key=lambda path: path.rstrip("/").count("/")):
            inherited = next(
                (rules[name] for parent in Path(path).parents if (name := str(parent)) in rules), Access.HIDDEN
            )
            if inherited is not access[path] and (inherited, access[path]) not in _NO_CHANGE:
                rules[path] = access[path]
        return list(rules.items())


class Sandbox(Protocol):
    # Whether an agent CLI can start a sandbox of its own inside this one.
    nests: bool
    # What to do if it does not work.
    remedy: str

    def home(self, scratch: Scratch) -> str:
        """Where the run's private home appears inside."""

    def tmp(self, scratch: Scratch) -> str: ...

    def wrap(self, view: View, argv: list[str]) -> list[str]:
        """The command that runs `argv` confined to `view`. Raises FileNotFoundError if the sandbox is not installed."""


def is_shown(path: str, rules: list[tuple[str, Access]]) -> bool:
    return (
        next((access for folder, access in reversed(rules) if paths.is_within(path, folder)), Access.HIDDEN)
        != Access.HIDDEN
    )


def links_along(path: str) -> dict[str, str]:
    """Every link that is followed on the way to `path`, by its real place. With these, the same name works inside."""
    links: dict[str, str] = {}
    for step in (*reversed(Path(path).parents), Path(path)):
        place = step.parent.resolve() / step.name
        if place.is_symlink():
            links[str(place)] = os.path.realpath(place)
    return links
