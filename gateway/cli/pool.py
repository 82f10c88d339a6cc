"""`solar pool`: showing and changing the pool's policy."""

import sys
from typing import Any

import click

from gateway.calls.arguments import decode
from gateway.calls.call import Request
from gateway.cli import consent, fields, render
from gateway.cli.options import SolarCommand
from gateway.cli.session import CliSession, in_session
from gateway.operations.pool import PolicyProposed, ProposePolicy
from shared.base.errors import Code, Refusal
from shared.base.values import without_none
from shared.tasks.queueing.policy import Policy


@click.command(cls=SolarCommand, params=fields.options_for(ProposePolicy))
@in_session
async def pool(session: CliSession, /, **values: Any) -> None:
    """Show the pool's policy. With options, propose a new one and apply it; you are asked about each step."""
    arguments: dict[str, object] = without_none(values)
    if arguments:
        if not sys.stdin.isatty():
            # Report a mistake in the options now, so that the person does not move to a terminal only to meet it.
            decode(arguments, ProposePolicy)
            raise Refusal(Code.TERMINAL_REQUIRED)
        proposed = await session.send(
            Request(operation="async_execution.propose", arguments=arguments, show_form=consent.show_form),
            PolicyProposed,
        )
        arguments = {"revision": proposed.revision, "proposal_digest": proposed.proposal_digest}
        await session.send(
            Request(operation="async_execution.apply", arguments=arguments, show_form=consent.show_form), dict
        )
    session.show(_show, await session.call("async_execution.get", Policy))


def _show(policy: Policy) -> None:
    provider_limits = ", ".join(f"{name} {limit}" for name, limit in policy.provider_capacity.items())
    render.fields(
        {
            "revision": policy.revision,
            "global capacity": policy.global_capacity,
            "provider limits": provider_limits or "none",
            "exclusive wait": f"{policy.exclusive_wait_seconds} s",
            "reader profiles": ", ".join(policy.enabled_reader_profiles) or "none",
        }
    )
