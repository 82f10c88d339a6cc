"""The installation's secrets file, read on each use so that a rotated value applies at once."""

import io
import shlex
from pathlib import Path

from shared.errors import Code, Refusal


def read(path: Path) -> dict[str, str]:
    from dotenv.parser import parse_stream

    try:
        if path.stat().st_mode & 0o077:
            raise Refusal(Code.CONFIG_INVALID, f"Others can read the secrets. Run: chmod 600 {shlex.quote(str(path))}")
        bindings = list(parse_stream(io.StringIO(path.read_text("utf-8-sig"))))
    except FileNotFoundError:
        return {}
    except UnicodeDecodeError:
        # The error holds the file's bytes, so it is not passed on.
        raise Refusal(Code.CONFIG_INVALID, f"{path}: save it as UTF-8.") from None
    except OSError as error:
        raise Refusal(Code.CONFIG_INVALID, f"{path}: {error.strerror}.") from error
    for binding in bindings:
        if binding.error or (binding.key and (binding.value is None or "\0" in binding.value)):
            raise Refusal(Code.CONFIG_INVALID, f"{path}, line {binding.original.line}: expected NAME=value.")
    return {binding.key: binding.value for binding in bindings if binding.key and binding.value}
