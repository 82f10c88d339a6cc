"""Reading a task's settings, which a newer version of Solar may have written.

This version understands a spec when it could write it back and lose nothing. That one test finds an unknown field at
any depth, and an unknown value such as a priority, whichever types later versions add to the spec.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Struct

from shared.base.values import as_json
from shared.installation.providers import RECORDS
from shared.tasks.spec import Spec

_decode = msgspec.json.Decoder(Spec).decode
# These values are shown in place of required fields that cannot be read.
_PLACEHOLDERS: dict[str, Any] = {"provider": "unknown", "folder": "", "priority": "normal", "timeout_seconds": 0}


class StoredSpec(Struct, frozen=True):
    known: Spec
    # The paths of the settings that `known` lacks, such as `schedule.jitter`.
    unknown: tuple[str, ...] = ()


# Each change to a task makes a new `Task` record, which would otherwise decode the same settings again.
@lru_cache(maxsize=32)
def read(spec_json: str) -> StoredSpec:
    with suppress(msgspec.DecodeError):
        spec = _decode(spec_json)
        if as_json(spec) == spec_json:
            return StoredSpec(spec, _unknown_providers(spec))
    try:
        stored = msgspec.json.decode(spec_json, type=dict[str, Any])
    except msgspec.DecodeError:
        stored = {}
    return _read_field_by_field(stored)


def _read_field_by_field(stored: dict[str, Any]) -> StoredSpec:
    fields: dict[str, Any] = {}
    for field in msgspec.structs.fields(Spec):
        with suppress(KeyError, msgspec.ValidationError):
            fields[field.name] = msgspec.convert(stored[field.name], field.type)
    unreadable = [name for name in _PLACEHOLDERS if name not in fields]
    # A provider's name is worth showing, though this version cannot start it.
    if isinstance(stored.get("provider"), str):
        fields["provider"] = stored["provider"]
    spec = Spec(**(_PLACEHOLDERS | fields))
    lost = _lost_paths(stored, msgspec.json.decode(as_json(spec)))
    return StoredSpec(spec, tuple(dict.fromkeys([*unreadable, *_unknown_providers(spec), *lost])))


def _unknown_providers(spec: Spec) -> tuple[str, ...]:
    """A provider that is neither built in here nor described by the spec is built into a newer version."""
    known = {*RECORDS, *(entry.name for entry in spec.acp_agents)}
    return tuple(path for path, names in spec.named_providers.items() if not known.issuperset(names))


def _lost_paths(stored: dict[str, Any], kept: dict[str, Any]) -> Iterator[str]:
    """Yield the dotted paths of the stored settings that are missing or different in `kept`."""
    for name, value in stored.items():
        if isinstance(value, dict) and isinstance(kept.get(name), dict):
            yield from (f"{name}.{path}" for path in _lost_paths(value, kept[name]))
        elif name not in kept or kept[name] != value:
            yield name
