"""`solar trust`."""

import sys
from typing import Any

import click

from gateway.calls.call import Request
from gateway.cli import consent, fields, render
from gateway.cli.options import SolarCommand
from gateway.cli.session import CliSession, in_session
from gateway.operations.trust import RepositoryTrusted, TrustRepository, TrustRevoked
from shared.base.errors import Code, Refusal
from shared.base.values import without_none
from shared.installation.invocation import solar


@click.command(cls=SolarCommand, params=fields.options_for(TrustRepository))
@click.option("--revoke", is_flag=True, help="End the trust in this repository.")
@in_session
async def trust(session: CliSession, /, revoke: bool, **values: Any) -> None:
    """Let sealed worktree tasks run in this repository without asking you each time.

    It shows what that covers, and asks on the terminal.
    """
    arguments = without_none(values)
    if revoke:
        if arguments:
            raise click.UsageError("--revoke takes no other option.")
        session.show(_show_revoked, await session.call("workspace.revoke_trust", TrustRevoked))
        return
    if not sys.stdin.isatty():
        raise Refusal(Code.TERMINAL_REQUIRED)
    request = Request(operation="workspace.trust", arguments=arguments, show_form=consent.show_form)
    session.show(_show_trusted, await session.send(request, RepositoryTrusted))


def _show_trusted(trusted: RepositoryTrusted) -> None:
    render.line(f"{trusted.repository} is trusted. Hand over a change with `{solar()} do TEXT`.")
    if trusted.check is None:
        render.line(f"It has no check, so that work would be unchecked. `{solar()} init` sets one up.")


def _show_revoked(revoked: TrustRevoked) -> None:
    render.line(f"{revoked.repository} is no longer trusted. A run that has already begun goes on.")
