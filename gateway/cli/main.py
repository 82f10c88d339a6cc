"""The entry point. A command's module is loaded only when that command is run."""

import gc
import importlib
import os
import sys
from typing import Any

import click

from gateway.cli.options import SolarCommand, SolarGroup
from shared import __version__
from shared.base.errors import Code, Refusal

# Each command's name maps to its module and its summary. The summaries are here so that `--help` imports no command.
_COMMANDS = {
    "setup": ("setup", "Register with your clients, install the worker, and check it all."),
    "init": ("init", "Work out this project's setup and check, try them, and write .solar.toml."),
    "do": ("do", "Queue a code change, to be made on a branch of its own and checked."),
    "inbox": ("inbox", "Show what needs you. This is what `solar` alone does."),
    "run": ("run", "Run one task now, in the foreground."),
    "task": ("task", "Read, answer, land and change tasks."),
    "status": ("status", "Show health, what waits, what runs and what finished lately."),
    "console": ("console", "See what ran, what waits and what it cost, in a browser."),
    "doctor": ("doctor", "Check the installation, and say how to fix what is wrong."),
    "approve": ("consent", "Read what waits for your consent, and give it."),
    "deny": ("consent", "Refuse something that waits for your consent."),
    "trust": ("trust", "Let sealed worktree tasks run in this repository without asking."),
    "approvals": ("consent", "List the approvals that could still be spent."),
    "revoke": ("consent", "Take back an approval that has not been spent."),
    "mandate": ("mandate", "Show the written mandates, or resume one that failures stopped."),
    "notify": ("notify", "Try the channels on which Solar sends you notices."),
    "telegram": ("telegram", "Get notices, and give consent, on your phone."),
    "audit": ("status", "List what was allowed and refused."),
    "budget": ("budget", "Show and set what may be spent."),
    "costs": ("costs", "Show what was spent."),
    "prices": ("prices", "Show list prices, or set your own."),
    "serve": ("serve", "Serve this ledger to a team."),
    "key": ("keys", "Make, rotate and revoke a project's keys."),
    "team": ("team", "List the team, and invite people to it."),
    "login": ("login", "Store a login or a key for the server at --api-url."),
    "logout": ("login", "Forget what `login` stored."),
    "worker": ("worker", "Run queued tasks in the background."),
    "pool": ("pool", "Show or change how many tasks run at once."),
    "backup": ("backup", "Copy the store, even while it is in use."),
    "restore": ("backup", "Put a backup in the store's place."),
    "resume": ("backup", "Let tasks run again after a restore or a usage limit."),
    "migrate": ("backup", "Bring the store to this version's format, after a backup."),
    "copy-store": ("backup", "Copy the embedded store into PostgreSQL."),
    "uninstall": ("uninstall", "Remove the service, the client entries and the copies."),
    "mcp": ("mcp", "Serve MCP on standard input and output, or register with a client."),
    "mcp-config": ("descriptions", "Print the command with which any MCP client starts Solar."),
    "completion": ("completion", "Print the script that completes commands in your shell."),
    "agent-context": ("descriptions", "Print how an agent should use the budget."),
}


class _RootGroup(SolarGroup):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module_name, _ = _COMMANDS[cmd_name]
        module = importlib.import_module(f"gateway.cli.{module_name}")
        command: SolarCommand = getattr(module, cmd_name.replace("-", "_"))
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] in ("diff", "reply", "land", "discard") and not ctx.resilient_parsing:
            raise click.UsageError(f"That is `{ctx.command_path} task {args[0]}`.", ctx)
        if args[0] == "run" and not ctx.resilient_parsing:
            from gateway.cli import runner_process

            ctx.meta[runner_process.CONTEXT_KEY] = ctx.with_resource(runner_process.started())
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Refusal as refusal:
            from gateway.cli.session import fail

            fail(refusal)
        except click.UsageError as error:
            # The usage error may have kept `--json` from being parsed.
            if ctx.meta.get("solar.json") or "--json" in sys.argv:
                from gateway.cli.session import fail

                ctx.meta["solar.json"] = True
                fail(Refusal(Code.INVALID_ARGUMENTS, error.format_message()))
            raise

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])


@click.group(cls=_RootGroup, invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="solar", message="%(prog)s %(version)s")
@click.pass_context
def solar(context: click.Context) -> None:
    """Hand work to other agents, and walk away."""
    if context.invoked_subcommand is None:
        from gateway.cli.inbox import inbox

        context.invoke(inbox)


def _fill_closed_standard_descriptors() -> None:
    """Open /dev/null on any of descriptors 0 to 2 that is closed, or the next file to be opened would take it."""
    descriptor = os.open(os.devnull, os.O_RDWR)
    while descriptor <= 2:
        os.set_inheritable(descriptor, True)
        descriptor = os.open(os.devnull, os.O_RDWR)
    os.close(descriptor)


def main() -> None:
    # Importing makes many objects and frees few. `options.run_async` enables the collector again.
    gc.disable()
    _fill_closed_standard_descriptors()
    try:
        " ".join(sys.argv[1:]).encode()
    except UnicodeEncodeError:
        click.echo("Error: an argument is not valid UTF-8.", err=True)
        sys.exit(2)
    try:
        solar(prog_name="solar")
    except OSError as error:
        click.echo(f"Error: {error}", err=True)
        os._exit(1)  # A normal exit would try again to flush the output that could not be written.
