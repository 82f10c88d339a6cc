"""Reading the few keys that Solar takes from a CLI's settings."""

import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec

from worker.base.failure import Failure

Settings = TypeVar("Settings")

# The pattern matches strings first, so that what looks like a comment inside a string is kept.
_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\])*"?)|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)


def from_json(content: str, kind: type[Settings]) -> Settings:
    """Parse JSON that may hold comments. Raise ValueError if it is not valid."""
    plain = _STRING_OR_COMMENT.sub(lambda match: match[1] or " " * len(match[0]), content)
    try:
        return msgspec.json.decode(plain, type=kind)
    except RecursionError:
        raise ValueError("It is nested too deeply") from None


def from_toml(content: str, kind: type[Settings]) -> Settings:
    """Parse TOML. Raise ValueError if it is not valid."""
    try:
        return msgspec.toml.decode(content, type=kind)
    except RecursionError:
        raise ValueError("It is nested too deeply") from None


def load(path: Path, parse: Callable[[str, type[Settings]], Settings], kind: type[Settings]) -> Settings:
    """Load one of the user's settings files. A missing or blank file gives the defaults.

    A broken file fails the run, because ignoring it could switch the run to a model that costs more.
    """
    try:
        content = path.read_text("utf-8-sig")
        return parse(content, kind) if content.strip() else kind()
    except (FileNotFoundError, NotADirectoryError):
        return kind()
    except UnicodeDecodeError:
        raise Failure("provider_settings_invalid", f"{path} is not UTF-8. Save it as UTF-8.") from None
    except (OSError, ValueError) as error:
        raise Failure("provider_settings_invalid", f"{path} cannot be read: {error}") from None


def from_dotenv(content: str, kind: type[dict[str, str]]) -> dict[str, str]:
    from dotenv import dotenv_values

    values = dotenv_values(stream=io.StringIO(content), interpolate=False)
    return {name: value for name, value in values.items() if value}
