"""Written mandates: the YAML files in a workspace's `sun/delegations`."""

from pathlib import Path

import msgspec
from msgspec import Struct

from shared.limits import KIB

_FILE_BYTES = 64 * KIB


class _Mandate(Struct):
    name: str | None = None
    mode: str | None = None
    valid_from: str | None = None
    expires_at: str | None = None


class _File(Struct):
    delegation: _Mandate


class Summary(_Mandate, kw_only=True):
    file: str
    # Why the file could not be read.
    problem: str | None = None


def summaries(root: Path) -> list[Summary]:
    return [_summary(path) for path in sorted(root.glob("*.y*ml")) if path.is_file()]


def _summary(path: Path) -> Summary:
    import yaml

    try:
        if path.stat().st_size > _FILE_BYTES:
            return Summary(file=path.name, problem=f"It is larger than {_FILE_BYTES // KIB} KiB.")
        # This loader builds nothing but text, lists and maps, so a date stays as it was written.
        mandate = msgspec.convert(yaml.load(path.read_bytes(), yaml.BaseLoader), _File).delegation
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        return Summary(file=path.name, problem=f"It is not valid YAML at line {line}.")
    except (OSError, yaml.YAMLError, msgspec.ValidationError, RecursionError) as error:
        return Summary(file=path.name, problem=str(error))
    return Summary(file=path.name, **msgspec.structs.asdict(mandate) | {"name": mandate.name or path.stem})
