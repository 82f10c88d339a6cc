"""`solar mcp`."""

import sys

import click

from gateway.calls.call import Role
from gateway.cli import options
from gateway.cli.caller import caller_for
from gateway.cli.options import SolarGroup
from shared.base.errors import Refusal
from shared.installation.home import Home


class _McpGroup(SolarGroup):
    """A group that imports the commands that register a client only when one is used, so the server never does."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return ["print", "install", "uninstall"]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        from gateway.cli.clients import COMMANDS

        return COMMANDS.get(cmd_name)


@click.group(cls=_McpGroup, invoke_without_command=True)
@click.option("--profile", type=click.Choice(options.PROFILES), default="agent", help="Which tools to serve.")
def mcp(profile: str) -> None:
    """Serve MCP on standard input and output. It starts no worker."""
    if click.get_current_context().invoked_subcommand:
        if profile != "agent":
            raise click.UsageError("This registers the agent profile. `mcp-config` prints an entry for another.")
        return
    from gateway.mcp import server

    options.log_to_stderr()
    try:
        caller = caller_for(Role.CLIENT, "mcp")
        options.run_async(server.serve(Home.locate(), caller, profile))
    except Refusal as refusal:
        click.echo(f"Error: {refusal}", err=True)
        sys.exit(refusal.code.exit_status)
