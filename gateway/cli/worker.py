"""`solar worker`. The worker is a separate program, which these commands start or hand to a service manager."""

import os
import sys
from typing import get_args

import click

from gateway.cli import options, render, session
from gateway.cli.nesting import refuse_in_a_run
from gateway.cli.options import SolarGroup
from gateway.service.start_worker import DRAIN_SECONDS
from gateway.setup.service import control, wording
from gateway.setup.service.control import ServiceChange, ServiceStatus, Unit
from gateway.setup.service.inspection import NATIVE
from gateway.setup.service.manager import System
from shared.installation.home import Home
from shared.installation.invocation import worker_command


@click.group(cls=SolarGroup)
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
@options.dry_run_option
def install(dry_run: bool) -> None:
    """Keep the worker running, as a systemd or launchd service.

    It gets this shell's PATH and proxy settings, so repeat this when they change. The worker is restarted only then.
    """

    def work(home: Home) -> ServiceChange:
        if not dry_run:
            refuse_in_a_run(home, needs_store=True)
        return control.install(home, dry_run=dry_run)

    session.run_standalone(work, lambda change: render.write(wording.describe_install(change, Home.locate())))


@worker.command()
@options.dry_run_option
def uninstall(dry_run: bool) -> None:
    """Stop and remove the service. Tasks and settings stay."""

    def work(home: Home) -> ServiceChange:
        if not dry_run:
            refuse_in_a_run(home, needs_store=False)  # A broken store is no reason to keep its service.
        return control.uninstall(home, dry_run=dry_run)

    session.run_standalone(work, lambda change: render.write(wording.describe_uninstall(change)))


@worker.command()
def status() -> None:
    """Show how the service stands, and whether any worker runs."""
    session.run_standalone(control.status, _show_status)


@worker.command("print")
@click.option("--system", type=click.Choice(get_args(System)), default=NATIVE, show_default=True)
def print_unit(system: System) -> None:
    """Print the unit that `install` would write."""
    session.run_standalone(lambda home: control.unit(home, system), _show_unit)


def _show_status(service_status: ServiceStatus) -> None:
    render.fields(wording.status_rows(service_status))
    render.write(wording.notes(service_status))


def _show_unit(unit: Unit) -> None:
    render.write(unit.content)
    render.write(wording.describe_private_variables(unit), to_stderr=True)
