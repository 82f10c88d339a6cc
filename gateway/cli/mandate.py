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


def _show(delegations: Delegations) -> None:
    if delegations.mandates:
        rows = []
        for item in delegations.mandates:
            actions = ", ".join(item.actions) or "nothing"
            standing = item.problem or f"allows {actions}"
            rows.append((item.name, item.mode, item.expires_at, item.runs_today, standing))
        render.table(("name", "mode", "expires", "runs today", "standing"), rows)
    elif delegations.readable:
        render.line(f"There is no mandate in {delegations.root}.")
    if delegations.skills:
        skills = ((skill.skill, skill.mandate, ", ".join(skill.actions)) for skill in delegations.skills)
        render.table(("skill", "mandate", "actions"), skills, title="Action skills")
    for problem in delegations.problems:
        render.line(f"\n{problem}")
