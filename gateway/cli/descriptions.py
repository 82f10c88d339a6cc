"""`solar mcp-config` and `solar agent-context`. Neither opens a file, a credential or a connection."""

import os
import shutil
import sys
from pathlib import Path

import click
import msgspec

from gateway.cli import options, render
from gateway.cli.options import SolarCommand
from shared.base.errors import Refusal
from shared.installation.home import Home
from shared.spend import remote


@click.command("mcp-config", cls=SolarCommand)
@click.option("--executable", metavar="PATH", help="The solar command to start. By default, this one.")
@click.option("--profile", type=click.Choice(options.PROFILES), default="read", show_default=True)
def mcp_config(executable: str | None, profile: str) -> None:
    """Print the command and arguments with which an MCP client starts the server, as JSON."""
    wanted = executable or Path(sys.executable).with_name("solar")
    program = shutil.which(os.path.expanduser(wanted))  # noqa: PTH111 (Path would drop a leading ./)
    if program is None:
        raise click.BadParameter("there is no such program.", param_hint="--executable")
    arguments = []
    project = options.project()
    if project:
        arguments += ["--project", project]
    api_url = options.api_url()
    if api_url:
        arguments += ["--api-url", _validated_api_url(api_url)]
    descriptor: dict[str, object] = {
        "schema": "solar.mcp-config.v1",
        "command": str(Path(program).absolute()),
        "args": [*arguments, "mcp", "--profile", profile],
    }
    # Some clients pass on almost none of their environment.
    if os.environ.get("SOLAR_HOME"):
        descriptor["env"] = {"SOLAR_HOME": str(Home.locate().root)}
    click.echo(msgspec.json.format(msgspec.json.encode(descriptor), indent=-1 if options.wants_json() else 2))


def _validated_api_url(url: str) -> str:
    try:
        return remote.canonical_url(url)
    except Refusal as refusal:
        raise click.BadParameter(refusal.hint, param_hint="--api-url") from None


@click.command("agent-context", cls=SolarCommand)
def agent_context() -> None:
    """Print how an agent should use the budget, as Markdown. The tools are described in the same words."""
    from gateway.calls.call import Role
    from gateway.operations import registry
    from gateway.operations.spend.tools import ADVICE, WRITERS

    sections = []
    for name in ("budget_status", *sorted(WRITERS), "budget_release"):
        operation = registry.find(name, Role.CLIENT)
        if operation:
            sections.append(f"## {name}\n\n{operation.description}")
    how_to_call = (
        "Each is an operation of solar_execute. All but budget_release are tools of `solar mcp --profile guardrails`. "
        "In a shell, see `solar budget --help`: a denied check exits with status 4."
    )
    markdown = "\n\n".join(["# Spending with Solar", ADVICE, how_to_call, *sections])
    if options.wants_json():
        data = {"schema": "solar.agent-context.v1", "ok": True, "data": {"markdown": markdown}, "error": None}
        click.echo(msgspec.json.encode(data))
    else:
        render.line(markdown)
