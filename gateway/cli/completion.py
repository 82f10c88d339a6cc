"""`solar completion`."""

import click
from click.shell_completion import get_completion_class

from gateway.cli.options import SolarCommand


@click.command(cls=SolarCommand)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script with which a shell completes Solar's commands and options.

    \b
    In ~/.bashrc:                   eval "$(solar completion bash)"
    In ~/.zshrc, after compinit:    eval "$(solar completion zsh)"
    In ~/.config/fish/config.fish:  solar completion fish | source
    """
    completer = get_completion_class(shell)
    assert completer is not None
    click.echo(completer(context.find_root().command, {}, "solar", "_SOLAR_COMPLETE").source())
