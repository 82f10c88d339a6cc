"""`solar uninstall`."""

import sys

import click

from gateway.cli import consent, options, render, session
from gateway.cli.nesting import refuse_in_a_run
from gateway.cli.options import SolarCommand
from gateway.setup.uninstall import steps, wording
from gateway.setup.uninstall.steps import Uninstalled
from shared.base.errors import Code, Refusal
from shared.installation.home import Home


@click.command(cls=SolarCommand)
@click.option("--delete-data", is_flag=True, help="Also delete SOLAR_HOME: tasks, results, settings and secrets.")
@click.option("--yes", is_flag=True, help="Do not ask first.")
@options.dry_run_option
def uninstall(delete_data: bool, yes: bool, dry_run: bool) -> None:
    """Remove the worker's service, Solar's entry in each client, and the tasks' copies.

    Work that has not landed is listed, and stays on its branch. Your data stays too, unless you add --delete-data.
    It asks first, and is safe to repeat.
    """

    def work(home: Home) -> Uninstalled:
        if not dry_run:
            refuse_in_a_run(home, needs_store=False)
        planned = steps.plan(home, delete_data=delete_data, is_preview=dry_run)
        if dry_run:
            return planned
        if planned.changes_anything and not yes:
            _ask(planned)
        # The data is deleted only if the person was told that it would be.
        return steps.carry_out(home, delete_data=planned.data == "deleted")

    def failure_of(result: Uninstalled) -> Refusal | None:
        has_failed_client = any(change.problem for change in result.clients)
        has_unwanted_data = delete_data and result.data == "kept"
        return Refusal(Code.UNINSTALL_INCOMPLETE) if has_failed_client or has_unwanted_data else None

    session.run_standalone(work, lambda result: render.write(wording.describe(result)), failure_of)


def _ask(planned: Uninstalled) -> None:
    if not sys.stdin.isatty():
        raise Refusal(Code.TERMINAL_REQUIRED, "Type this command in a terminal, or add --yes. --dry-run shows it all.")
    if not options.run_async(consent.confirm(wording.describe(planned).rstrip("\n"), "Uninstall Solar?")):
        raise Refusal(Code.APPROVAL_DECLINED, "Nothing was changed.")
