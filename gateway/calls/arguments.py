"""Decoding a caller's arguments against a closed schema, with hints that never repeat what was sent."""

import re
from contextlib import suppress
from functools import cache
from typing import Any, TypeAlias, TypeVar

import msgspec

from shared.base.errors import Code, Refusal

Schema: TypeAlias = dict[str, Any]
A = TypeVar("A", bound=msgspec.Struct)

_PATH = re.compile(r" - at `\$([\w.\[\]]*)`\Z")
_MISSING = re.compile(r"Object missing required field `(\w+)`")


class Arguments(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """The base of every argument schema. Defaults are left out of a call's digest."""

    @property
    def follows_up(self) -> bool:
        """Whether the call's operation id names an earlier call that it adds to, and not the call itself."""
        return False


def invalid(path: str, allowed: str) -> Refusal:
    return Refusal(Code.INVALID_ARGUMENTS, f"{path}: {allowed}")


def decode(given: object, kind: type[A], root: str = "arguments") -> A:
    try:
        return msgspec.convert(given, kind)
    except msgspec.ValidationError:
        pass
    try:
        return msgspec.convert(_unquote(given, schema_of(kind)), kind)
    except msgspec.ValidationError as error:
        raise _explain(str(error), schema_of(kind), root) from None


@cache
def schema_of(kind: type) -> Schema:
    """A plain JSON Schema: no references, since clients differ on those, and the bounds repeated in words."""
    (root,), definitions = msgspec.json.schema_components([kind], ref_template="{name}")

    def plain(node: Schema) -> Schema:
        node = dict(node)
        if "$ref" in node:
            node = {key: value for key, value in definitions[node.pop("$ref")].items() if key != "description"} | node
        # That a field may be null is said by its not being required.
        if len(choices := [choice for choice in node.get("anyOf", ()) if choice != {"type": "null"}]) == 1:
            del node["anyOf"]
            return plain(choices[0] | node)
        if "enum" in node:
            node.setdefault("type", "string")
        if "properties" in node:
            node["properties"] = {name: plain(field) for name, field in node["properties"].items()}
        if isinstance(node.get("items"), dict):
            node["items"] = plain(node["items"])
        if words := " ".join(filter(None, (node.get("description"), _bounds(node)))):
            node["description"] = words
        return {key: value for key, value in node.items() if key != "title" and value not in (None, [])}

    return plain(root)


def _bounds(node: Schema) -> str | None:
    """Codex drops the keywords for these."""
    for low, high, unit in (
        ("minimum", "maximum", ""),
        ("minLength", "maxLength", " chars"),
        ("minItems", "maxItems", " items"),
    ):
        if high in node:
            return f"({node.get(low, 0)} to {node[high]}{unit})"
    return None


def _unquote(value: object, schema: Schema) -> object:
    """Some clients send JSON text where the schema wants something else. Where it wants text, text stays text."""
    if isinstance(value, str) and schema.get("type", "string") != "string":
        with suppress(ValueError, RecursionError):
            value = msgspec.json.decode(value)
    if isinstance(value, dict) and "properties" in schema:
        return {name: _unquote(item, schema["properties"].get(name, {})) for name, item in value.items()}
    if isinstance(value, list) and "items" in schema:
        return [_unquote(item, schema["items"]) for item in value]
    return value


def _explain(complaint: str, schema: Schema, path: str) -> Refusal:
    """Follow the decoder's complaint to its place in the schema, and say what is allowed there."""
    where = _PATH.search(complaint)
    missing = _MISSING.match(complaint)
    for step in [*re.findall(r"\w+", where[1] if where else ""), *(missing.groups() if missing else ())]:
        if step.isdigit() and "items" in schema:
            schema, path = schema["items"], f"{path}[{step}]"
        elif step in schema.get("properties", ()):
            schema, path = schema["properties"][step], f"{path}.{step}"
    if "properties" in schema:
        allowed = f"an object with no keys but {', '.join(schema['properties']) or 'none'}."
    elif "enum" in schema:
        allowed = f"one of {', '.join(schema['enum'])}."
    else:
        allowed = f"{schema.get('type', 'a value')}. {schema.get('description', '')}".rstrip()
    return invalid(path.removeprefix("."), f"{'required' if missing else 'expected'} {allowed}")
