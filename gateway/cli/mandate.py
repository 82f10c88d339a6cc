"""`solar mandate`: the written mandates of a workspace."""

import sys

import click

from gateway.calls.call import Request
from gateway.cli import consent, render
from gateway.cli.options import SolarGroup
from gateway.cli.session import CliSession, in_session
from gateway.operations.mandates import Delegations, MandateResumed
from shared.base.errors import Code, Refusal


@click.group(cls=SolarGroup)
def mandate() -> None:
    """Show the written mandates, or resume one that failures stopped."""


@mandate.command("list")
@in_session
async def list_mandates(session: CliSession) -> None:
    """Show each mandate in this workspace's sun/delegations, and the skills that are registered."""
    session.show(_show, await session.call("mandate.list", Delegations))


@mandate.command()
@click.argument("name")
@in_session
async def resume(session: CliSession, name: str) -> None:
    """Let the mandate NAME be used again after three failures in a row. It asks, and only on a terminal."""
    if not sys.stdin.isatty():
        raise Refusal(Code.TERMINAL_REQUIRED)
    request = Request(operation="mandate.resume", arguments={"name": name}, show_form=consent.show_form)
    session.show(lambda _: render.line("Resumed."), await session.send(request, MandateResumed))


def _show(found: Delegations) -> None:
    if found.mandates:
        rows = (
            (
                it.name,
                it.mode,
                it.expires_at,
                it.runs_today,
                it.problem or f"allows {', '.join(it.actions) or 'nothing'}",
            )
            for it in found.mandates
        )
        render.table(("name", "mode", "expires", "runs today", "standing"), rows)
    elif found.readable:
        render.line(f"There is no mandate in {found.root}.")
    if found.skills:
        skills = ((it.skill, it.mandate, ", ".join(it.actions)) for it in found.skills)
        render.table(("skill", "mandate", "actions"), skills, title="Action skills")
    for problem in found.problems:
        render.line(f"\n{problem}")
