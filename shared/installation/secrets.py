"""The installation's secrets file, read on each use so that a rotated value applies at once."""

import io
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from shared.base import files
from shared.base.errors import Code, Refusal

if TYPE_CHECKING:
    from dotenv.parser import Binding


def read(path: Path) -> dict[str, str]:
    """Return the names that have a value. If a name is set twice, the last line counts."""
    latest = {binding.key: binding.value for binding in _bindings(path)}
    return {name: value for name, value in latest.items() if name and value}


def update(path: Path, values: Mapping[str, str | None]) -> None:
    """Set each name to its value, or remove the name if its value is None. The values must need no quoting.

    The file's other lines are kept. If `path` is a link, its target is changed and the link stays.
    """
    kept = "".join(binding.original.string for binding in _bindings(path) if binding.key not in values)
    assignments = [f"{name}={value}" for name, value in values.items() if value is not None]
    lines = [kept.rstrip("\n"), *assignments]
    try:
        files.replace(path.resolve(), "".join(f"{line}\n" for line in lines if line).encode())
    except OSError as error:
        raise Refusal(Code.STATE_UNAVAILABLE, f"{path}: {error.strerror}.") from error


def _bindings(path: Path) -> "list[Binding]":
    """Parse the file. Refuse it if other users can read it or if a line is malformed."""
    try:
        if path.stat().st_mode & 0o077:
            raise Refusal(Code.CONFIG_INVALID, f"Others can read the secrets. Run: chmod 600 {shlex.quote(str(path))}")
        content = path.read_text("utf-8-sig")
    except FileNotFoundError:
        return []
    except UnicodeDecodeError:
        # The error holds the file's bytes, so it is not passed on.
        raise Refusal(Code.CONFIG_INVALID, f"{path}: save it as UTF-8.") from None
    except OSError as error:
        raise Refusal(Code.CONFIG_INVALID, f"{path}: {error.strerror}.") from error
    from dotenv.parser import parse_stream

    bindings = list(parse_stream(io.StringIO(content)))
    for binding in bindings:
        has_bad_value = binding.value is None or "\0" in binding.value
        if binding.error or (binding.key and has_bad_value):
            raise Refusal(Code.CONFIG_INVALID, f"{path}, line {binding.original.line}: expected NAME=value.")
    return bindings
