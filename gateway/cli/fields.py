"""Command-line options made from an operation's argument schema."""

import sys
from collections.abc import Container
from typing import Any

import click

from gateway.arguments import schema_of

_METAVARS = {"integer": "N", "number": "N", "object": "JSON", "array": "JSON"}
_TITLE_CHARS = 80
# Far more than the limit on instructions, which then gets to word the refusal.
_STDIN_CHARS = 1 << 20


def options_for(arguments: type, *, without: Container[str] = ()) -> list[click.Parameter]:
    """Values stay text: the pipeline decodes and checks them, as it does for any caller."""
    return [_option(name, field) for name, field in schema_of(arguments)["properties"].items() if name not in without]


def _option(name: str, field: dict[str, Any]) -> click.Option:
    flag = "--" + name.replace("_", "-")
    if field.get("type") == "boolean":
        return click.Option([flag], is_flag=True, default=None, help=field.get("description"))
    if "enum" in field:
        return click.Option([flag], type=click.Choice(field["enum"]), help=field.get("description"))
    return click.Option([flag], metavar=_METAVARS.get(field.get("type", ""), "TEXT"), help=field.get("description"))


def with_text(given: dict[str, Any], text: str | None) -> dict[str, Any]:
    """Fill in a new task's instructions from TEXT, and its title from their first line."""
    if (text is None) == (given.get("instructions") is None):
        raise click.UsageError("Give the instructions once: as TEXT, or as - to read them from standard input.")
    instructions = read_instructions(given["instructions"] if text is None else text)
    first_line = " ".join(instructions.strip().partition("\n")[0].split())
    title = "".join(filter(str.isprintable, first_line)) or "Untitled"
    if len(title) > _TITLE_CHARS:
        title = title[: _TITLE_CHARS - 1] + "\N{HORIZONTAL ELLIPSIS}"
    return given | {"instructions": instructions, "title": title if given.get("title") is None else given["title"]}


def read_instructions(text: str) -> str:
    if text != "-":
        return text
    try:
        # Universal newlines: a script saved on Windows runs as it was meant to.
        with open(sys.stdin.fileno(), encoding="utf-8-sig", closefd=False) as stream:
            return stream.read(_STDIN_CHARS)
    except UnicodeDecodeError:
        raise click.UsageError("Standard input is not valid UTF-8.") from None
