"""The options that describe a task, their groups in the help, and how their values become arguments."""

import fcntl
import os
import termios
from collections.abc import Container
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from gateway.calls.call import Request
from gateway.cli import consent, times
from gateway.cli.fields import EMPTY_VALUE_MESSAGE, options_for
from gateway.cli.options import SolarCommand, flag_for
from gateway.operations.tasks.zones import zone_named
from shared.base.text import headline
from shared.installation.providers import RECORDS
from shared.tasks.spec import split_agent

# This is far above the limit on instructions, so input that is too long is refused with that limit's own message.
_STDIN_CHARS = 1 << 20
_GROUPS = {
    "Common options": (
        "wait",
        "queue",
        "provider",
        "model",
        "fallback",
        "title",
        "check",
        "budget_usd",
        "timeout_seconds",
    ),
    "Its worktree": ("worktree", "from_ref", "include_uncommitted", "setup", "fix_rounds", "rivals"),
    "What it may do": ("ask", "write", "hosts", "web_search", "folder", "resource", "access_policy"),
    "When it runs": (
        "run_at",
        "cron",
        "scheduled_timezone",
        "only_if",
        "depends_on",
        "priority",
        "retries",
        "schedule",
    ),
    "Reviews": ("review", "base", "working_tree", "review_batch"),
    "Labels for the agent": ("object", "scope", "effect", "planet", "agent", "responsibility"),
}


class TaskCommand(SolarCommand):
    """A command whose help has the options of a task in groups, with the common ones first."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        records = {option.name: option.get_help_record(ctx) for option in options}
        for heading, names in (*_GROUPS.items(), ("Other options", tuple(records))):
            in_group = [record for name in names if (record := records.pop(name, None))]
            if in_group:
                with formatter.section(heading):
                    formatter.write_dl(in_group)


def schedule_arguments(values: dict[str, Any]) -> dict[str, Any]:
    """Return the values with `run_at` and `starts_at` as full ISO times.

    A time that names no zone is taken to be in the schedule's zone, or else in this machine's.
    """
    values = dict(values)
    for name in ("run_at", "starts_at"):
        if not values.get(name):
            continue
        zone = zone_named(values.get("scheduled_timezone"))
        moment = times.parse(values[name], flag_for(name), zone, is_future=True)
        # The zone is stored so that `run_at` is shown later as it was typed. For `starts_at` it is not, because that
        # would change the zone of a stored recurrence.
        if name == "run_at" and moment.tzinfo is zone:
            values["scheduled_timezone"] = zone.key
        values[name] = moment.isoformat()
    return values


def options(arguments: type, *, without: Container[str] = ()) -> list[click.Parameter]:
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
            text_option("--run-at", "TIME", "Run it then, such as 'in 20m' or '2027-01-31 09:00'."),
            text_option(
                "--scheduled-timezone", "ZONE", "For those two, such as Europe/Madrid. By default, this machine's."
            ),
        ]
    generated = [option for option in options_for(arguments, without=without) if option.name not in ("ask", "review")]
    if "rivals" not in without:
        help_text = f"One of {', '.join(RECORDS)}, or an ACP agent. Several, as claude,codex:MODEL, are rivals."
        provider = click.Option(
            ["--provider"], metavar="NAME", help=help_text, multiple=True, callback=_join_with_commas
        )
        generated = [provider if option.name == "provider" else option for option in generated]
    return [*shorthands, *generated]


def _refuse_empty(context: click.Context, option: click.Parameter, value: str | tuple[str, ...] | None) -> object:
    """Refuse an empty value, such as an unset shell variable gives.

    Ignoring the option instead would run the task sooner, or with more access, than was meant.
    """
    occurrences = value if isinstance(value, tuple) else (value,)
    if "" in occurrences:
        raise click.BadParameter(EMPTY_VALUE_MESSAGE)
    return value


def _join_with_commas(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> str | None:
    return ",".join(values) if values else None


def arguments_from(values: dict[str, Any]) -> dict[str, Any]:
    """Turn the values of `options` into an operation's arguments."""
    values = dict(values)
    review = {"commit": values.pop("review"), "base": values.pop("base"), "working_tree": values.pop("working_tree")}
    if any(review.values()):
        values["review"] = {name: value for name, value in review.items() if value}
    values["ask"] = {} if values["ask"] else None
    if "," in (values["provider"] or "") and not values.get("rivals"):
        values["rivals"] = values.pop("provider").replace(",", " ").split()
    elif ":" in (values["provider"] or "") and values["model"] is None:
        values["provider"], values["model"] = split_agent(values["provider"])
    _merge_access_options(values)
    _merge_schedule_options(values)
    if values["folder"]:
        values["folder"] = str(Path(values["folder"]).absolute())
    if values.get("instructions") is not None:
        values["instructions"] = read_text(values["instructions"])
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
                raise click.BadParameter(EMPTY_VALUE_MESSAGE, param_hint=flag_for(name))
    if text is not None:
        values = values | {"instructions": text}
    arguments = arguments_from(values)
    if arguments["title"] is None:
        arguments["title"] = headline(arguments["instructions"])
    return arguments


def stdin_holds_data() -> bool:
    """Return whether standard input is a pipe or a file in which bytes are waiting to be read."""
    with suppress(OSError):
        return not os.isatty(0) and any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    return False


def read_text(text: str) -> str:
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


def request(operation: str, values: dict[str, Any], operation_id: str | None) -> Request:
    # An empty option clears a field.
    arguments = {name: None if value == "" else value for name, value in values.items() if value is not None}
    return Request(operation=operation, arguments=arguments, operation_id=operation_id, show_form=consent.show_form)
