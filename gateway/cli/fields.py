"""Command-line options made from an operation's argument schema."""

import fcntl
import os
import re
import termios
from collections.abc import Container
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from gateway.calls.arguments import schema_of
from gateway.cli.options import flag_for
from gateway.operations.tasks.zones import zone_named
from shared.base.money import MAX_USD

_METAVARS = {"integer": "N", "object": "JSON", "array": "JSON"}
_TITLE_CHARS = 80
# This is far above the limit on instructions, so input that is too long is refused with that limit's own message.
_STDIN_CHARS = 1 << 20

_EMPTY_VALUE_MESSAGE = "it is empty. Give it a value, or leave it out."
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
        raise click.BadParameter(_EMPTY_VALUE_MESSAGE)
    return " ".join(occurrences).replace(",", " ").split()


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


def schedule_arguments(values: dict[str, Any]) -> dict[str, Any]:
    """Return the values with `run_at` and `starts_at` as full ISO times.

    A time that names no zone is taken to be in the schedule's zone, or else in this machine's.
    """
    values = dict(values)
    for name in ("run_at", "starts_at"):
        if not values.get(name):
            continue
        try:
            moment = datetime.fromisoformat(values[name])
        except ValueError:
            hint = flag_for(name)
            raise click.BadParameter("give a date and a time, such as '2027-01-31 18:00'.", param_hint=hint) from None
        if moment.tzinfo is None:
            zone = zone_named(values.get("scheduled_timezone"))
            moment = moment.replace(tzinfo=zone)
            # The zone is stored so that `run_at` is shown later as it was typed. For `starts_at` it is not, because
            # that would change the zone of a stored recurrence.
            if name == "run_at":
                values["scheduled_timezone"] = zone.key
        values[name] = moment.isoformat()
    return values


def task_options(arguments: type, *, without: Container[str] = ()) -> list[click.Parameter]:
    """Return the options of `options_for`, with shorthands that spare the common kinds of task from writing JSON."""

    def text_option(flag: str, metavar: str, help: str, *, multiple: bool = False) -> click.Option:
        return click.Option([flag], metavar=metavar, help=help, multiple=multiple, callback=_refuse_empty)

    shorthands = [
        click.Option(["--ask"], is_flag=True, default=None, help="A read-only question about the folder."),
        text_option("--review", "REF", "Review this commit."),
        text_option("--base", "REF", "Review the change since this one."),
        click.Option(["--working-tree"], is_flag=True, default=None, help="Review the uncommitted work."),
        text_option("--write", "PATH", "Let it write here, and nowhere else.", multiple=True),
        text_option("--resource", "NAME", "Something that one task uses at a time.", multiple=True),
    ]
    if "schedule" not in without:
        shorthands += [
            text_option("--cron", "EXPRESSION", "Run it again and again, such as '0 9 * * 1-5'."),
            text_option("--run-at", "TIME", "Run it then, such as '2027-01-31 09:00'."),
            text_option(
                "--scheduled-timezone", "ZONE", "For those two, such as Europe/Madrid. By default, this machine's."
            ),
        ]
    generated = [option for option in options_for(arguments, without=without) if option.name not in ("ask", "review")]
    return [*shorthands, *generated]


def _refuse_empty(context: click.Context, option: click.Parameter, value: str | tuple[str, ...] | None) -> object:
    """Refuse an empty value, such as an unset shell variable gives.

    Ignoring the option instead would run the task sooner, or with more access, than was meant.
    """
    occurrences = value if isinstance(value, tuple) else (value,)
    if "" in occurrences:
        raise click.BadParameter(_EMPTY_VALUE_MESSAGE)
    return value


def task_arguments(values: dict[str, Any]) -> dict[str, Any]:
    """Turn the values of `task_options` into an operation's arguments."""
    values = dict(values)
    review = {"commit": values.pop("review"), "base": values.pop("base"), "working_tree": values.pop("working_tree")}
    if any(review.values()):
        values["review"] = {name: value for name, value in review.items() if value}
    values["ask"] = {} if values["ask"] else None
    _merge_access_options(values)
    _merge_schedule_options(values)
    if values["folder"]:
        values["folder"] = str(Path(values["folder"]).absolute())
    if values.get("instructions") is not None:
        values["instructions"] = _read_instructions(values["instructions"])
    return values


def _merge_access_options(values: dict[str, Any]) -> None:
    """Replace the values of --write and --resource with an `access_policy`."""
    scopes = [str(Path(scope).absolute()) for scope in values.pop("write")]
    resources = values.pop("resource")
    if not (scopes or resources):
        return
    if values["access_policy"] is not None:
        raise click.UsageError("--access-policy excludes --write and --resource.")
    is_read_only = not scopes and (values["ask"] is not None or "review" in values)
    if not (is_read_only or scopes or values["worktree"]):
        raise click.UsageError("With --resource, say what it touches too: --write PATH, --worktree or --ask.")
    values["access_policy"] = {"mode": "read" if is_read_only else "write", "scopes": scopes, "resources": resources}


def _merge_schedule_options(values: dict[str, Any]) -> None:
    """Replace the values of --cron, --run-at and --scheduled-timezone with a `schedule`."""
    schedule = {}
    for name in ("cron", "run_at", "scheduled_timezone"):
        value = values.pop(name, None)
        if value:
            schedule[name] = value
    if not schedule:
        return
    if values["schedule"] is not None:
        raise click.UsageError("--schedule excludes --cron, --run-at and --scheduled-timezone.")
    values["schedule"] = schedule_arguments(schedule)


def new_task_arguments(values: dict[str, Any], text: str | None) -> dict[str, Any]:
    """Return the arguments for a new task. `text` is its instructions, and their first line is the default title."""
    if (text is None) == (values.get("instructions") is None):
        raise click.UsageError("Give the instructions once: as TEXT, or as - to read them from standard input.")
    # Only a revision has inherited values, which an empty option can clear.
    if not values.get("revises_task_id"):
        for name, value in values.items():
            if value in ("", []):
                raise click.BadParameter(_EMPTY_VALUE_MESSAGE, param_hint=flag_for(name))
    if text is not None:
        values = values | {"instructions": text}
    arguments = task_arguments(values)
    if arguments["title"] is None:
        arguments["title"] = _default_title(arguments["instructions"])
    return arguments


def _default_title(instructions: str) -> str:
    first_line = instructions.strip().partition("\n")[0]
    single_spaced = " ".join(first_line.split())
    title = "".join(filter(str.isprintable, single_spaced)).strip() or "Untitled"
    if len(title) > _TITLE_CHARS:
        title = title[: _TITLE_CHARS - 1] + "\N{HORIZONTAL ELLIPSIS}"
    return title


def stdin_holds_data() -> bool:
    """Return whether standard input is a pipe or a file in which bytes are waiting to be read."""
    with suppress(OSError):
        return not os.isatty(0) and any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    return False


def _read_instructions(text: str) -> str:
    """Return `text`, or standard input if `text` is `-`.

    Line ends become Unix ones, so that a script that was saved on Windows runs as it was meant to.
    """
    if text != "-":
        return text.replace("\r\n", "\n").removesuffix("\r")
    try:
        with open(0, encoding="utf-8-sig", closefd=False) as stream:
            return stream.read(_STDIN_CHARS)
    except UnicodeDecodeError:
        raise click.UsageError("Standard input is not valid UTF-8.") from None
