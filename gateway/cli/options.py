"""The options that every command takes, before or after its name."""

import gc
import os
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, TypeVar

import click

from shared.base.errors import Code, Refusal
from shared.installation.variables import API_URL
from shared.processes.signals import ctrl_c_ends_the_process

T = TypeVar("T")

PROFILES = ("agent", "read", "guardrails")


def flag_for(argument: str) -> str:
    """Return the command-line flag for an operation's argument, such as `--run-at` for `run_at`."""
    return "--" + argument.rstrip("_").replace("_", "-")


def _store_in_context(context: click.Context, option: click.Parameter, value: object) -> None:
    if value:
        context.meta[f"solar.{option.name}"] = value


def _export_url(context: click.Context, option: click.Parameter, value: str | None) -> None:
    """Put --api-url in the environment.

    A worker that this command starts must agree with it about which server the environment's API key is for.
    """
    if value is not None:
        os.environ[API_URL] = value


def _common_options() -> list[click.Option]:
    def option(name: str, callback: Callable[..., None] = _store_in_context, **settings: Any) -> click.Option:
        return click.Option([name], expose_value=False, callback=callback, **settings)

    return [
        option("--json", is_flag=True, help="Print the envelope as JSON."),
        option(
            "--format",
            type=click.Choice(["table", "json", "csv"]),
            help="json is the same as --json. csv is for `costs`.",
        ),
        option("--no-color", is_flag=True, help="Print no colours."),
        option("--workspace", metavar="FOLDER", help="Default: SOLAR_WORKSPACE, else the current folder."),
        option("--project", metavar="NAME", help="For spend. Default: SOLAR_PROJECT_ID, else default_project."),
        option(
            "--api-url",
            metavar="URL",
            callback=_export_url,
            help="A remote ledger for spend. Default: SOLAR_API_URL, else api_url.",
        ),
    ]


class SolarCommand(click.Command):
    """A command that also takes the common options, such as --json and --project."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.params += _common_options()

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            if error.message.startswith("Got unexpected extra argument") and ctx.params.get("text"):
                raise click.UsageError("TEXT is one argument, so put quotes around it.", ctx) from None
            raise

    def invoke(self, ctx: click.Context) -> Any:
        if wants_csv() and self.name != "costs" and not isinstance(self, click.Group):
            raise click.UsageError("Only `costs` prints CSV. For anything else, use --json.", ctx)
        return super().invoke(ctx)


class SolarGroup(SolarCommand, click.Group):
    command_class = SolarCommand


dry_run_option = click.option("--dry-run", is_flag=True, help="Say what would be done, and change nothing.")


def _option_value(name: str) -> Any:
    return click.get_current_context().meta.get(f"solar.{name}")


def wants_json() -> bool:
    return bool(_option_value("json") or _option_value("format") == "json")


def wants_csv() -> bool:
    return bool(_option_value("format") == "csv")


def project() -> str | None:
    return _option_value("project") or os.environ.get("SOLAR_PROJECT_ID") or None


def api_url() -> str | None:
    return os.environ.get(API_URL) or None


def wants_color() -> bool:
    return not (_option_value("no_color") or os.environ.get("NO_COLOR"))


def named_workspace() -> str | None:
    """Return the folder that --workspace or SOLAR_WORKSPACE names, as it was written."""
    return _option_value("workspace") or os.environ.get("SOLAR_WORKSPACE") or None


def workspace() -> str:
    """Return the resolved path of the workspace, which must be a folder whose path is valid UTF-8."""
    try:
        folder = Path(named_workspace() or ".").expanduser().resolve()
        if folder.is_dir():
            return str(folder).encode().decode()
    except (OSError, RuntimeError, UnicodeError):
        pass
    raise Refusal(Code.WORKSPACE_UNRESOLVED)


def pinned_workspace() -> str | None:
    """Return the workspace only if it was given on the command line."""
    return workspace() if _option_value("workspace") else None


def log_to_stderr() -> None:
    """Log warnings to standard error. A server needs this, because it has no caller to report its problems to."""
    import logging

    logging.basicConfig(level=logging.WARNING, format="solar: %(message)s")


def run_async(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on uvloop, after enabling the garbage collector that `main` disabled for the imports."""
    from shared.base.concurrency import run_on_uvloop

    gc.freeze()
    # A call makes some hundreds of objects, so at the default threshold nearly every call would start a collection.
    gc.set_threshold(20_000)
    gc.enable()
    with ctrl_c_ends_the_process():
        result = run_on_uvloop(work)
    gc.freeze()  # This spares the collection at exit the modules that the work imported.
    return result
