"""Small conversions of plain values, which every layer needs."""

from collections.abc import Mapping
from typing import TypeVar

import msgspec

V = TypeVar("V")


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def without_none(values: Mapping[str, V | None]) -> dict[str, V]:
    """Return the entries whose value is not None."""
    return {name: value for name, value in values.items() if value is not None}
