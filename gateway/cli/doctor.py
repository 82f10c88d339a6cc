"""`solar doctor`."""

import sys
from functools import partial

import click

from gateway.calls.call import Role
from gateway.cli import options, render, session
from gateway.cli.caller import caller_for
from gateway.cli.options import SolarCommand
from gateway.setup.doctor import checks, rehearsal, server
from gateway.setup.doctor.checks import DoctorReport
from shared.base.errors import Code, Refusal
from shared.installation.home import Home


@click.command(cls=SolarCommand)
@click.option(
    "--rehearse", is_flag=True, help="Also have the worker take each agent through a small task, with a scripted model."
)
@click.option("--mcp", is_flag=True, help="Also start the server as a client would, list its tools and read.")
@click.option("--executable", metavar="PATH", help="With --mcp: the `solar` to start. Default: this one.")
@click.option(
    "--profile", type=click.Choice(options.PROFILES), help="With --mcp: the profile to serve. Default: agent."
)
def doctor(rehearse: bool, mcp: bool, executable: str | None, profile: str | None) -> None:
    """Check the settings, store, worker, agents, budget, clients and skills, and say how to fix what is wrong.

    It calls no real model, and costs nothing. It exits 1 if there is a problem, and 0 if there are only warnings.
    """
    if not mcp and (executable or profile):
        raise click.UsageError("--executable and --profile go with --mcp.")
    extra_checks = [partial(server.mcp, executable=executable, profile=profile or "agent")] if mcp else []
    session.run_standalone(lambda home: examine(home, *extra_checks, rehearse=rehearse), show_report, refusal_for)


def examine(home: Home, *extra_checks: checks.Check, rehearse: bool, is_strict: bool = True) -> DoctorReport:
    """Run the checks. `is_strict` says whether a rehearsal must pass even the steps that Solar can do without."""
    all_checks = [*checks.CHECKS, *extra_checks]
    if rehearse:
        all_checks.append(partial(rehearsal.rehearsal, is_strict=is_strict))
        if sys.stderr.isatty() and not options.wants_json():
            render.line("Rehearsing each agent against a scripted model. It costs nothing.", to_stderr=True)
    caller = caller_for(Role.OPERATOR, "cli")
    return options.run_async(checks.run_checks(home, caller, all_checks, leaves_logins_alone=rehearse))


def refusal_for(report: DoctorReport) -> Refusal | None:
    return None if report.status == "ok" else Refusal(Code.CHECKS_FAILED)


def show_report(report: DoctorReport) -> None:
    rows = []
    for finding in report.checks:
        detail = f"{finding.detail}\nFix: {finding.fix}" if finding.fix else finding.detail
        rows.append((finding.check, finding.state, detail))
    render.table(("", "", ""), rows)
    # Commands stand apart from the table, which would indent and fold them, so that they can be pasted.
    for commands in dict.fromkeys(finding.commands for finding in report.checks if finding.commands):
        render.line(f"\n{commands}")
