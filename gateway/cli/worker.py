"""`solar worker`. The worker is another program: this only starts it, or has a service manager do so."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar, get_args

import click
import msgspec

from gateway import gate
from gateway.cli import options, render, session
from gateway.cli.options import Group
from gateway.envelope import Envelope
from gateway.service import control, private
from gateway.service.control import Change, Status, Unit
from gateway.service.inspection import NATIVE
from gateway.service.manager import System
from gateway.service.start_worker import DRAIN_SECONDS
from gateway.service.start_worker import worker_command as worker_command
from shared import ids
from shared.errors import Code, Refusal
from shared.home import Home
from shared.store import open_store

T = TypeVar("T")

_DONE = {
    "write": "Wrote",
    "enable": "Enabled",
    "start": "Started",
    "restart": "Restarted",
    "stop": "Stopped",
    "remove": "Removed",
}
_dry_run = click.option("--dry-run", is_flag=True, help="Say what would be done, and change nothing.")


@click.group(cls=Group)
def worker() -> None:
    """Run queued tasks in the background."""


@worker.command()
@click.option(
    "--drain-seconds",
    type=click.IntRange(min=0),
    default=DRAIN_SECONDS,
    show_default=True,
    help="After SIGTERM or Ctrl-C, how long runs get to finish before they are stopped.",
)
def run(drain_seconds: int) -> None:
    """Run the worker in the foreground. One serves every workspace."""
    os.execv(sys.executable, worker_command("serve", f"--drain-seconds={drain_seconds}"))


@worker.command()
@_dry_run
def install(dry_run: bool) -> None:
    """Keep the worker running, as a systemd or launchd service.

    It gets this shell's PATH and proxy settings, so repeat this when they change. The worker is restarted only then.
    """

    def act(home: Home) -> Change:
        # This also refuses a store that the worker could not open.
        if not dry_run and _is_in_a_run(home):
            raise Refusal(Code.NESTED_CALLER)
        return control.install(home, dry_run=dry_run)

    _answer(act, _show_installed)


@worker.command()
@_dry_run
def uninstall(dry_run: bool) -> None:
    """Stop and remove the service. Tasks and settings stay."""

    def act(home: Home) -> Change:
        is_in_a_run = False
        with suppress(Refusal):  # A broken store is no reason to keep its service.
            is_in_a_run = not dry_run and _is_in_a_run(home)
        if is_in_a_run:
            raise Refusal(Code.NESTED_CALLER)
        return control.uninstall(home, dry_run=dry_run)

    _answer(act, _show_uninstalled)


@worker.command()
def status() -> None:
    """Show how the service stands, and whether any worker runs."""
    _answer(control.status, _show_status)


@worker.command("print")
@click.option("--system", type=click.Choice(get_args(System)), default=NATIVE, show_default=True)
def print_unit(system: System) -> None:
    """Print the unit that `install` would write."""
    _answer(lambda home: control.unit(home, system), _show_unit)


def _answer(act: Callable[[Home], T], show: Callable[[T], None]) -> None:
    """These commands are no operations: they must work with no store, and create none by looking."""
    try:
        data = act(Home.locate())
    except Refusal as refusal:
        session.fail(refusal)
    if options.wants_json():
        schema = f"solar.worker.{click.get_current_context().info_name}.v1"
        encoded = msgspec.Raw(msgspec.json.encode(data))
        click.echo(msgspec.json.encode(Envelope(schema, True, encoded, None, ids.ordered_id(), None)))
    else:
        show(data)


def _is_in_a_run(home: Home) -> bool:
    async def look() -> bool | Refusal:
        async with open_store(home) as store:
            try:
                return await gate.descends_from_a_run(store)
            except Refusal as refusal:
                return refusal  # Raised from here, it would come out wrapped in a group.

    found = os.path.exists(home.database) and options.run_async(look())  # noqa: PTH110 (Path.exists may raise)
    if isinstance(found, Refusal):
        raise found
    return found


def _show_steps(change: Change, otherwise: str) -> None:
    for step in change.steps:
        subject = change.status.path if step in ("write", "remove") else change.status.name
        render.line(f"{f'Would {step}' if change.dry_run else _DONE[step]} {subject}")
    if not change.steps:
        render.line(otherwise)


def _show_installed(change: Change) -> None:
    assert change.unit is not None
    _show_steps(change, f"{change.status.name} is up to date and running.")
    if "write" in change.steps and (names := change.unit.private_variables):
        render.line(f"Kept out of the unit, in {private.path(Home.locate())}: {', '.join(names)}")
    if names := change.forgotten_variables:
        render.line(f"Not set in this shell, and so no longer for the service: {', '.join(names)}")
    if not change.dry_run:
        render.line(f"Its log: {change.status.logs}")
    elif "write" in change.steps:
        render.write(f"\n{change.unit.content}")
    if not (change.dry_run and change.status.available):
        _show_notes(change.status)


def _show_uninstalled(change: Change) -> None:
    _show_steps(change, "No service is installed for this SOLAR_HOME.")
    if change.status.worker_running and not change.status.running:
        render.line("A worker started by hand is still running.")


def _show_status(found: Status) -> None:
    def said(fact: bool, *, is_known: bool = True) -> str:
        return ("yes" if fact else "no") if is_known else "unknown"

    is_known = found.available or not found.installed
    is_by_hand = found.worker_running and is_known and not found.running
    render.fields(
        {
            "worker": "running, started by hand"
            if is_by_hand
            else "running"
            if found.worker_running
            else "not running",
            "service": f"{found.name} ({found.system})",
            "installed": said(found.installed),
            "enabled": said(found.enabled, is_known=is_known),
            "running": f"yes, pid {found.pid}" if found.running else said(False, is_known=is_known),
        }
        | ({"out_of_date": said(found.out_of_date), "file": found.path, "log": found.logs} if found.installed else {})
    )
    _show_notes(found)


def _show_notes(found: Status) -> None:
    if found.notes:
        render.line("\n".join(["", *found.notes]))


def _show_unit(unit: Unit) -> None:
    render.write(unit.content)
    if unit.private_variables:
        names = ", ".join(unit.private_variables)
        render.line(f"Left out, as they may be secret: {names}. `worker install` saves them apart.", to_stderr=True)
