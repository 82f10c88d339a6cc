"""Reading what can be read of a row that is damaged, or that holds a value which only a newer version knows."""

from collections.abc import Mapping
from typing import Any

import msgspec

from shared.store.tx import Record

_EMPTY: dict[object, object] = {str: "", int: 0, bool: False}


def salvage(
    record: type[Record], row: tuple[Any, ...], stand_ins: Mapping[str, object]
) -> tuple[dict[str, Any], tuple[str, ...]]:
    """Return the value of each field, and the names of the fields that could not be read.

    An unreadable field gets its value from `stand_ins`, or else an empty value of its type.
    """
    values: dict[str, Any] = {}
    unreadable = []
    for field, stored in zip(msgspec.structs.fields(record), row, strict=True):
        try:
            values[field.name] = msgspec.convert(stored, field.type, strict=False)
        except msgspec.ValidationError:
            values[field.name] = stand_ins.get(field.name, _EMPTY.get(field.type))
            unreadable.append(field.name)
    return values, tuple(unreadable)
