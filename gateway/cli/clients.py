"""`solar mcp print`, `install` and `uninstall`."""

from collections.abc import Callable

import click
from msgspec import Struct

from gateway.cli import options, render, session
from gateway.cli.nesting import refuse_in_a_run
from gateway.cli.options import SolarCommand
from gateway.setup.clients import known, registration, wording
from gateway.setup.clients.known import CLIENTS, Client
from gateway.setup.clients.registration import RegistrationChange
from gateway.setup.clients.syntax import Uneditable
from shared.base.errors import Code, Refusal
from shared.installation.home import Home


class Snippet(Struct):
    client: str
    path: str
    content: str


class Snippets(Struct):
    clients: list[Snippet]


class RegistrationChanges(Struct):
    dry_run: bool
    clients: list[RegistrationChange]

    def refusal(self) -> Refusal | None:
        return Refusal(Code.REGISTRATION_FAILED) if any(change.problem for change in self.clients) else None

    def show(self) -> None:
        render.write(wording.describe_changes(self.clients, dry_run=self.dry_run))


def pinned_workspace() -> str | None:
    """Return the workspace that a client's entry should pin, if any.

    An entry can pin only the workspace and the store, so --project and --api-url are refused.
    """
    if click.get_current_context().meta.keys() & {"solar.project", "solar.api_url"}:
        raise click.UsageError("An entry pins no ledger. Set that in config.toml, or see `mcp-config`.")
    return options.pinned_workspace()


def _parse_clients(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> list[Client] | None:
    if not values:
        return None
    names = " ".join(values).replace(",", " ").lower().split()
    if not names or any(name not in CLIENTS for name in names):
        raise click.BadParameter(f"choose among {', '.join(CLIENTS)}.")
    return [CLIENTS[name] for name in dict.fromkeys(names)]


clients_option = click.option(
    "--clients", metavar="A,B", multiple=True, callback=_parse_clients, help=f"Any of {', '.join(CLIENTS)}."
)


@click.command("print", cls=SolarCommand)
@clients_option
@click.option("--dry-run", is_flag=True, hidden=True, expose_value=False)
def print_entries(clients: list[Client] | None) -> None:
    """Print the entry that `install` would write, for every client or those named."""

    def work(home: Home) -> Snippets:
        workspace = pinned_workspace()
        try:
            return Snippets(
                [
                    Snippet(client.name, str(client.locate()), registration.snippet(client, home, workspace))
                    for client in clients or CLIENTS.values()
                ]
            )
        except Uneditable as error:
            raise Refusal(Code.REGISTRATION_FAILED, str(error)) from None

    def show(snippets: Snippets) -> None:
        for snippet in snippets.clients:
            # A single client's heading goes to standard error, so that its entry can be redirected into a file.
            render.line(f"# {snippet.client}: {snippet.path}", to_stderr=len(snippets.clients) == 1)
            render.write(snippet.content)

    session.run_standalone(work, show)


@click.command(cls=SolarCommand)
@clients_option
@options.dry_run_option
def install(clients: list[Client] | None, dry_run: bool) -> None:
    """Register Solar with the clients that are installed, or those named.

    It then works on whichever folder a client starts it in, unless --workspace pins one.
    """
    _change_registrations(
        clients or known.present_clients(),
        lambda client, home: registration.install(client, home, pinned_workspace(), dry_run=dry_run),
        dry_run,
    )


@click.command(cls=SolarCommand)
@clients_option
@options.dry_run_option
def uninstall(clients: list[Client] | None, dry_run: bool) -> None:
    """Remove Solar's entry from every client, or those named. Nothing else in their settings changes."""
    _change_registrations(
        clients or [*CLIENTS.values()],
        lambda client, home: registration.uninstall(client, home, dry_run=dry_run),
        dry_run,
    )


def _change_registrations(
    clients: list[Client], change: Callable[[Client, Home], RegistrationChange], dry_run: bool
) -> None:
    def work(home: Home) -> RegistrationChanges:
        if not dry_run:
            refuse_in_a_run(home, needs_store=False)
        return RegistrationChanges(dry_run, [change(client, home) for client in clients])

    session.run_standalone(work, RegistrationChanges.show, RegistrationChanges.refusal)


COMMANDS = {command.name: command for command in (print_entries, install, uninstall)}
