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
from shared.base.money import MOST_USD

_METAVARS = {"integer": "N", "object": "JSON", "array": "JSON"}
_TITLE_CHARS = 80
# Far more than the limit on instructions, which then gets to word the refusal.
_STDIN_CHARS = 1 << 20

_EMPTY = "it is empty. Give it a value, or leave it out."
OPERATION_ID = click.Option(["--operation-id"], metavar="UUID", help="A UUIDv7 that makes this safe to repeat.")


class _Dollars(click.ParamType[float]):
    name = "USD"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        """A comma may be a decimal point or may part the thousands, so none is guessed at."""
        with suppress(ValueError):
            if 0.000001 <= (dollars := float(str(value).strip().removeprefix("$"))) <= MOST_USD:
                return dollars
        raise click.BadParameter(f"give dollars as 20 or 0.50, above 0 and at most {MOST_USD}.", ctx, param)


DOLLARS = _Dollars()


def options_for(arguments: type, *, without: Container[str] = ()) -> list[click.Parameter]:
    """Values stay text: the pipeline decodes and checks them, as it does for any caller."""
    return [_option(name, field) for name, field in schema_of(arguments)["properties"].items() if name not in without]


def _option(name: str, field: dict[str, Any]) -> click.Option:
    flag = flag_for(name)
    if name == "from_ref":
        return click.Option(["--from", flag, name], metavar="REF", help=field["description"])
    if field.get("type") == "boolean":
        # What has a default of its own is a command. Anything else is a setting, which can be switched off again.
        flags = flag if "default" in field else f"{flag}/--no-{flag[2:]}"
        return click.Option([flags], is_flag=True, default=None, help=field.get("description"))
    if field.get("type") == "array" and field["items"].get("type") != "object":
        return click.Option([flag], multiple=True, metavar="A,B", callback=_split, help=field.get("description"))
    if "enum" in field:
        return click.Option([flag, name], type=click.Choice(field["enum"]), help=field.get("description"))
    if field.get("type") == "number":
        return click.Option([flag, name], metavar="N", callback=_without_dollar_sign, help=field.get("description"))
    if isinstance(field.get("additionalProperties"), dict):
        return click.Option(
            [flag, name], multiple=True, metavar="KEY=VALUE", callback=_pairs, help=field.get("description")
        )
    return click.Option(
        [flag, name], metavar=_METAVARS.get(field.get("type", ""), "TEXT"), help=field.get("description")
    )


def _split(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> list[str] | str | None:
    """A list may be given with commas, by repeating its option, or as JSON."""
    if len(values) == 1 and values[0].startswith("["):
        return values[0]
    if len(values) > 1 and "" in values:
        raise click.BadParameter(_EMPTY)
    return [word for value in values for word in value.replace(",", " ").split()] if values else None


def _without_dollar_sign(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    """JSON, as which it is then read, also has no bare decimal point."""
    return value and re.sub(r"^\.", "0.", value.removeprefix("$"))


def _pairs(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, str] | str | None:
    """They may also be given as JSON."""
    if len(values) == 1 and values[0].startswith("{"):
        return values[0]
    if not all("=" in pair for pair in values):
        raise click.BadParameter("give each as KEY=VALUE.")
    return {key: value for key, _, value in (pair.partition("=") for pair in values)} or None


def schedule_arguments(given: dict[str, Any]) -> dict[str, Any]:
    """A date that names no zone is in the schedule's, or else in the person's own."""
    given = dict(given)
    for name in ("run_at", "starts_at"):
        if not given.get(name):
            continue
        try:
            moment = datetime.fromisoformat(given[name])
        except ValueError:
            hint = flag_for(name)
            raise click.BadParameter("give a date and a time, such as '2027-01-31 18:00'.", param_hint=hint) from None
        if moment.tzinfo is None:
            zone = zone_named(given.get("scheduled_timezone"))
            moment = moment.replace(tzinfo=zone)
            # So that it is shown back as it was typed. `starts_at` must not change a stored recurrence's zone.
            if name == "run_at":
                given["scheduled_timezone"] = zone.key
        given[name] = moment.isoformat()
    return given


def task_options(arguments: type, *, without: Container[str] = ()) -> list[click.Parameter]:
    """`options_for`, with plain options in place of the JSON that the common kinds of task would need."""

    def valued(flag: str, metavar: str, help: str, *, multiple: bool = False) -> click.Option:
        return click.Option([flag], metavar=metavar, help=help, multiple=multiple, callback=_not_empty)

    plain = [
        click.Option(["--ask"], is_flag=True, default=None, help="A read-only question about the folder."),
        valued("--review", "REF", "Review this commit."),
        valued("--base", "REF", "Review the change since this one."),
        click.Option(["--working-tree"], is_flag=True, default=None, help="Review the uncommitted work."),
        valued("--write", "PATH", "Let it write here, and nowhere else.", multiple=True),
        valued("--resource", "NAME", "Something that one task uses at a time.", multiple=True),
    ]
    if "schedule" not in without:
        plain += [
            valued("--cron", "EXPRESSION", "Run it again and again, such as '0 9 * * 1-5'."),
            valued("--run-at", "TIME", "Run it then, such as '2027-01-31 09:00'."),
            valued("--scheduled-timezone", "ZONE", "For those two, such as Europe/Madrid. By default, this machine's."),
        ]
    return [
        *plain,
        *(option for option in options_for(arguments, without=without) if option.name not in ("ask", "review")),
    ]


def _not_empty(context: click.Context, option: click.Parameter, value: str | tuple[str, ...] | None) -> object:
    """As from a variable that is not set. To pass over it would run the task sooner, or with more access."""
    if "" in (value if isinstance(value, tuple) else (value,)):
        raise click.BadParameter(_EMPTY)
    return value


def task_arguments(given: dict[str, Any]) -> dict[str, Any]:
    """Turn the values of `task_options` into an operation's arguments."""
    given = dict(given)
    review = {"commit": given.pop("review"), "base": given.pop("base"), "working_tree": given.pop("working_tree")}
    if any(review.values()):
        given["review"] = {name: value for name, value in review.items() if value}
    given["ask"] = {} if given["ask"] else None
    scopes, resources = [str(Path(scope).absolute()) for scope in given.pop("write")], given.pop("resource")
    if scopes or resources:
        if given["access_policy"] is not None:
            raise click.UsageError("--access-policy excludes --write and --resource.")
        reads = not scopes and (given["ask"] is not None or "review" in given)
        if not (reads or scopes or given["worktree"]):
            raise click.UsageError("With --resource, say what it touches too: --write PATH, --worktree or --ask.")
        given["access_policy"] = {"mode": "read" if reads else "write", "scopes": scopes, "resources": resources}
    if when := {name: value for name in ("cron", "run_at", "scheduled_timezone") if (value := given.pop(name, None))}:
        if given["schedule"] is not None:
            raise click.UsageError("--schedule excludes --cron, --run-at and --scheduled-timezone.")
        given["schedule"] = schedule_arguments(when)
    if given["folder"]:
        given["folder"] = str(Path(given["folder"]).absolute())
    if given.get("instructions") is not None:
        given["instructions"] = _read_instructions(given["instructions"])
    return given


def new_task(given: dict[str, Any], text: str | None) -> dict[str, Any]:
    """`task_arguments`, with the instructions from TEXT, and a title from their first line."""
    if (text is None) == (given.get("instructions") is None):
        raise click.UsageError("Give the instructions once: as TEXT, or as - to read them from standard input.")
    # Only a revision has inherited values, which an empty option can clear.
    if not given.get("revises_task_id") and (empty := [name for name, value in given.items() if value in ("", [])]):
        raise click.BadParameter(_EMPTY, param_hint=flag_for(empty[0]))
    given = task_arguments(given if text is None else given | {"instructions": text})
    first_line = " ".join(given["instructions"].strip().partition("\n")[0].split())
    title = "".join(filter(str.isprintable, first_line)).strip() or "Untitled"
    if len(title) > _TITLE_CHARS:
        title = title[: _TITLE_CHARS - 1] + "\N{HORIZONTAL ELLIPSIS}"
    return given if given["title"] is not None else given | {"title": title}


def stdin_holds_data() -> bool:
    with suppress(OSError):
        return not os.isatty(0) and any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    return False


def _read_instructions(text: str) -> str:
    """With Unix line ends, so that a script saved on Windows runs as it was meant to."""
    if text != "-":
        return text.replace("\r\n", "\n").removesuffix("\r")
    try:
        with open(0, encoding="utf-8-sig", closefd=False) as stream:
            return stream.read(_STDIN_CHARS)
    except UnicodeDecodeError:
        raise click.UsageError("Standard input is not valid UTF-8.") from None
