"""Command-line options made from an operation's argument schema."""

import re
from collections.abc import Container
from contextlib import suppress
from typing import Any

import click

from gateway.calls.arguments import schema_of
from gateway.cli import times
from gateway.cli.options import flag_for
from gateway.operations.tasks.zones import zone_named
from shared.base.money import MAX_USD

_METAVARS = {"integer": "N", "object": "JSON", "array": "JSON"}

EMPTY_VALUE_MESSAGE = "it is empty. Give it a value, or leave it out."
OPERATION_ID = click.Option(["--operation-id"], metavar="UUID", help="A UUIDv7 that makes this safe to repeat.")


class _Dollars(click.ParamType[float]):
    name = "USD"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        """Parse an amount. A comma is refused, because it could be a decimal point or a thousands separator."""
        with suppress(ValueError):
            dollars = float(str(value).strip().removeprefix("$"))
            if 0.000001 <= dollars <= MAX_USD:
                return dollars
        raise click.BadParameter(f"give dollars as 20 or 0.50, above 0 and at most {MAX_USD}.", ctx, param)


DOLLARS = _Dollars()


def options_for(arguments: type, *, without: Container[str] = ()) -> list[click.Parameter]:
    """Return an option for each field of the Struct `arguments`.

    The values stay text. The pipeline decodes and checks them, as it does for any caller.
    """
    return [_option(name, field) for name, field in schema_of(arguments)["properties"].items() if name not in without]


def _option(name: str, field: dict[str, Any]) -> click.Option:
    flag = flag_for(name)
    if name == "from_ref":
        return click.Option(["--from", flag, name], metavar="REF", help=field["description"])
    if name == "only_if":
        return click.Option([flag, name], metavar="CMD", help=field["description"])
    if name == "since":
        help_text = "Only from this time on, such as yesterday, '2h ago' or 2027-01-31."
        return click.Option([flag], metavar="TIME", callback=_parse_past_time, help=help_text)
    if field.get("type") == "boolean":
        # A boolean with a default asks for an action. One without is a setting, so a --no- flag can switch it off.
        flags = flag if "default" in field else f"{flag}/--no-{flag[2:]}"
        return click.Option([flags], is_flag=True, default=None, help=field.get("description"))
    if field.get("type") == "array" and field["items"].get("type") != "object":
        return click.Option([flag], multiple=True, metavar="A,B", callback=_parse_list, help=field.get("description"))
    if "enum" in field:
        return click.Option([flag, name], type=click.Choice(field["enum"]), help=field.get("description"))
    if field.get("type") == "number":
        return click.Option([flag, name], metavar="N", callback=_normalize_number, help=field.get("description"))
    if isinstance(field.get("additionalProperties"), dict):
        return click.Option(
            [flag, name], multiple=True, metavar="KEY=VALUE", callback=_parse_pairs, help=field.get("description")
        )
    return click.Option(
        [flag, name], metavar=_METAVARS.get(field.get("type", ""), "TEXT"), help=field.get("description")
    )


def _parse_list(
    context: click.Context, option: click.Parameter, occurrences: tuple[str, ...]
) -> list[str] | str | None:
    """Parse a list that is given with commas or by repeating its option. A JSON array is passed on as text."""
    if not occurrences:
        return None
    if len(occurrences) == 1 and occurrences[0].startswith("["):
        return occurrences[0]
    if len(occurrences) > 1 and "" in occurrences:
        raise click.BadParameter(EMPTY_VALUE_MESSAGE)
    return " ".join(occurrences).replace(",", " ").split()


def _parse_past_time(context: click.Context, option: click.Parameter, typed: str | None) -> str | None:
    if typed is None:
        return None
    return times.parse(typed, option.opts[0], zone_named(None), is_future=False).isoformat()


def _normalize_number(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    """Make a number valid JSON, which is how it is decoded: drop a dollar sign, and turn `.5` into `0.5`."""
    if not value:
        return value
    return re.sub(r"^\.", "0.", value.removeprefix("$"))


def _parse_pairs(
    context: click.Context, option: click.Parameter, occurrences: tuple[str, ...]
) -> dict[str, str] | str | None:
    """Parse repeated KEY=VALUE options. A JSON object is passed on as text."""
    if len(occurrences) == 1 and occurrences[0].startswith("{"):
        return occurrences[0]
    pairs = {}
    for pair in occurrences:
        key, equals_sign, value = pair.partition("=")
        if not equals_sign:
            raise click.BadParameter("give each as KEY=VALUE.")
        pairs[key] = value
    return pairs or None
