"""`solar team`."""

from typing import get_args

import click

from gateway.cli import render
from gateway.cli.options import SolarGroup
from gateway.cli.session import CliSession, in_session
from gateway.operations.spend.team import InvitationItem, InvitationList, MemberItem, MemberList, MemberRemoved
from shared.spend.team import digest_of, new_secret
from shared.spend.team.members import Role

_ROLE = click.Choice(get_args(Role))


@click.group(cls=SolarGroup, invoke_without_command=True)
@click.pass_context
def team(context: click.Context) -> None:
    """The people who can sign in to `solar serve`."""
    if context.invoked_subcommand is None:
        context.invoke(list_members)


@team.command("list")
@in_session
async def list_members(session: CliSession) -> None:
    """List the members."""
    session.show(_show, await session.call("list_team_members", MemberList))


def _show(listing: MemberList) -> None:
    rows = (
        (member.email or "(this machine)", member.role, member.joined_at, member.name) for member in listing.members
    )
    render.table(("email", "role", "joined", "name"), rows)


@team.command()
@in_session
async def invites(session: CliSession) -> None:
    """List the invitations that nobody has accepted."""

    def show(listing: InvitationList) -> None:
        rows = ((item.invited_email, item.invited_role, item.expires_at) for item in listing.invitations)
        render.table(("email", "role", "expires"), rows)

    session.show(show, await session.call("list_team_invites", InvitationList))


@team.command()
@click.argument("email")
@click.option("--role", type=_ROLE, default="member", show_default=True)
@in_session
async def invite(session: CliSession, email: str, role: Role) -> None:
    """Print a token with which one person can join, within seven days. Solar sends no email: pass it on yourself."""
    token = new_secret("si_")
    invitation = await session.call(
        "team.invite", InvitationItem, email=email.strip(), role=role, digest=digest_of(token)
    )
    session.reveal_secret(
        "token", token, f"With this, {invitation.invited_email} can join once: solar --api-url URL login --join"
    )


@team.command("set-role")
@click.argument("email")
@click.argument("role", type=_ROLE)
@in_session
async def set_role(session: CliSession, email: str, role: Role) -> None:
    """Change a member's role."""
    member = await session.call("team.set_role", MemberItem, email=email.strip(), role=role)
    session.show(_show, MemberList([member]))


@team.command()
@click.argument("email")
@in_session
async def remove(session: CliSession, email: str) -> None:
    """Remove a member, or withdraw an invitation."""
    removed = await session.call("team.remove", MemberRemoved, email=email.strip())
    session.show(lambda _: render.line(f"Removed {removed.email}. Rotate any key that they know."), removed)
