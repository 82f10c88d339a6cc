"""Files that tell the next worker how to finish with a copy.

They are written with `json` instead of msgspec's encoder, because a path in them may not be valid UTF-8.
"""

import json
from pathlib import Path
from typing import TypeVar

import msgspec

T = TypeVar("T")


def write(path: Path, value: object) -> None:
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps(msgspec.to_builtins(value)))
    draft.replace(path)


def read(path: Path, kind: type[T]) -> T | None:
    try:
        return msgspec.convert(json.loads(path.read_bytes()), kind)
    except FileNotFoundError:
        return None
