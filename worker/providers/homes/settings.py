"""Reading the few keys that Solar takes from a CLI's settings."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec

from worker.base.failure import Failure

Settings = TypeVar("Settings")

# Strings come first, so that what looks like a comment inside one is kept.
_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\])*"?)|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)


def from_json(content: str, kind: type[Settings]) -> Settings:
    """It may hold comments. Raises ValueError."""
    plain = _STRING_OR_COMMENT.sub(lambda match: match[1] or " " * len(match[0]), content)
    try:
        return msgspec.json.decode(plain, type=kind)
    except RecursionError:
        raise ValueError("It is nested too deeply") from None


def from_toml(content: str, kind: type[Settings]) -> Settings:
    """Raises ValueError."""
    try:
        return msgspec.toml.decode(content, type=kind)
    except RecursionError:
        raise ValueError("It is nested too deeply") from None


def load(path: Path, parse: Callable[[str, type[Settings]], Settings], kind: type[Settings]) -> Settings:
    """A file of the user's. To pass over a broken one would be to run, unasked, on a model that may cost more."""
    try:
        content = path.read_text("utf-8-sig")
        return parse(content, kind) if content.strip() else kind()
    except (FileNotFoundError, NotADirectoryError):
        return kind()
    except UnicodeDecodeError:
        raise Failure("provider_settings_invalid", f"{path} is not UTF-8. Save it as UTF-8.") from None
    except (OSError, ValueError) as error:
        raise Failure("provider_settings_invalid", f"{path} cannot be read: {error}") from None
