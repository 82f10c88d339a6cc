"""`solar mcp`."""

import logging
import sys

import click

from gateway.cli import options
from gateway.cli.options import Command
from shared.errors import Refusal
from shared.home import Home


@click.command(cls=Command)
@click.option(
    "--profile", type=click.Choice(["agent"]), default="agent", expose_value=False, help="Which tools to serve."
)
def mcp() -> None:
    """Serve MCP on standard input and output. It starts no worker."""
    from gateway.mcp import server

    logging.basicConfig(level=logging.WARNING, format="solar: %(message)s")
    try:
        workspace = options.workspace()
        options.run_async(server.serve(Home.locate(), workspace))
    except Refusal as refusal:
        click.echo(f"Error: {refusal}", err=True)
        sys.exit(refusal.code.exit_status)
