"""Reading the files of a project and of its tools. One that is absent or cannot be parsed counts as empty."""

import configparser
import json
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from shared.base.limits import MIB

_FILE_BYTES = 4 * MIB


def text_of(path: Path) -> str:
    with suppress(OSError):
        if path.is_file() and path.stat().st_size <= _FILE_BYTES:
            return path.read_text("utf-8-sig", "replace")
    return ""


def toml_of(path: Path) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        return tomllib.loads(text_of(path))
    return {}


def json_of(path: Path) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text_of(path))
    return {}


def ini_of(path: Path, *, has_sections: bool = True) -> dict[str, dict[str, str]]:
    """Return each section's settings. A file that has no sections gets one called `global`."""
    parser = configparser.ConfigParser(interpolation=None, strict=False, allow_no_value=True, delimiters=("=",))
    with suppress(configparser.Error):
        parser.read_string(text_of(path) if has_sections else f"[global]\n{text_of(path)}")
    return {name: dict(parser[name]) for name in parser.sections()}


def at(settings: Any, *keys: str) -> Any:
    """Return the value under a path of keys, or None if there is none."""
    for key in keys:
        settings = settings.get(key) if isinstance(settings, dict) else None
    return settings
