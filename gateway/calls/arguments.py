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
        """Whether the operation id names an earlier call that this call adds to, instead of naming this call."""
        return False


def invalid(path: str, allowed: str) -> Refusal:
    """Return the refusal for the argument at `path`. `allowed` says what that argument may be."""
    return Refusal(Code.INVALID_ARGUMENTS, f"{path}: {allowed}")


def decode(raw: object, kind: type[A], root: str = "arguments") -> A:
    """Convert JSON values to `kind`, or refuse. In a hint, the path of an argument starts with `root`."""
    try:
        return msgspec.convert(raw, kind)
    except msgspec.ValidationError:
        pass
    try:
        return msgspec.convert(_unquote(raw, schema_of(kind)), kind)
    except msgspec.ValidationError as error:
        raise _explain(str(error), schema_of(kind), root) from None


@cache
def schema_of(kind: type) -> Schema:
    """Return a JSON Schema with its bounds repeated in words, and with no references, which clients treat unevenly."""
    (root,), definitions = msgspec.json.schema_components([kind], ref_template="{name}")

    def simplify(node: Schema) -> Schema:
        node = dict(node)
        if "$ref" in node:
            definition = definitions[node.pop("$ref")]
            node = {key: value for key, value in definition.items() if key != "description"} | node
        # A field that may be null is simply not required, so the null choice is dropped.
        choices = [choice for choice in node.get("anyOf", ()) if choice != {"type": "null"}]
        if len(choices) == 1:
            del node["anyOf"]
            return simplify(choices[0] | node)
        if "enum" in node:
            node.setdefault("type", "string")
        if "properties" in node:
            node["properties"] = {name: simplify(field) for name, field in node["properties"].items()}
        if isinstance(node.get("items"), dict):
            node["items"] = simplify(node["items"])
        description = " ".join(filter(None, (node.get("description"), _describe_bounds(node))))
        if description:
            node["description"] = description
        return {key: value for key, value in node.items() if key != "title" and value not in (None, [])}

    return simplify(root)


def _describe_bounds(node: Schema) -> str | None:
    """Return a node's bounds in words, because Codex drops the schema keywords that state them."""
    for low, high, unit in (
        ("minimum", "maximum", ""),
        ("minLength", "maxLength", " chars"),
        ("minItems", "maxItems", " items"),
    ):
        if high in node:
            return f"({node.get(low, 0)} to {node[high]}{unit})"
    return None


def _unquote(value: object, schema: Schema) -> object:
    """Decode each string that stands where the schema wants another type. Some clients send values as JSON text."""
    if isinstance(value, str) and schema.get("type", "string") != "string":
        with suppress(ValueError, RecursionError):
            value = msgspec.json.decode(value)
    if isinstance(value, bool) and "properties" in schema and not schema.get("required"):
        # For an object of options, such as `ask`, true stands for its defaults.
        return {} if value else None
    if isinstance(value, dict) and "properties" in schema:
        return {name: _unquote(item, schema["properties"].get(name, {})) for name, item in value.items()}
    if isinstance(value, list) and "items" in schema:
        return [_unquote(item, schema["items"]) for item in value]
    return value


def _explain(error_message: str, schema: Schema, path: str) -> Refusal:
    """Follow the path in msgspec's error message through the schema, and say what is allowed there."""
    location = _PATH.search(error_message)
    steps = re.findall(r"\w+", location[1]) if location else []
    missing_field = _MISSING.match(error_message)
    if missing_field:
        steps.append(missing_field[1])
    for step in steps:
        if step.isdigit() and "items" in schema:
            schema = schema["items"]
            path = f"{path}[{step}]"
        elif step in schema.get("properties", ()):
            schema = schema["properties"][step]
            path = f"{path}.{step}"
    if "properties" in schema:
        allowed = f"an object with no keys but {', '.join(schema['properties']) or 'none'}."
    elif "enum" in schema:
        allowed = f"one of {', '.join(schema['enum'])}."
    else:
        allowed = f"{schema.get('type', 'a value')}. {schema.get('description', '')}".rstrip()
    verb = "required" if missing_field else "expected"
    return invalid(path.removeprefix("."), f"{verb} {allowed}")
