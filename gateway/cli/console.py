"""`solar console`."""

import os
import socket
import sys
from contextlib import ExitStack

import click
from msgspec import Struct

from gateway.calls.call import Role
from gateway.cli import nesting, options, render
from gateway.cli.caller import caller_for
from gateway.cli.options import SolarCommand
from gateway.cli.session import fail, run_standalone
from gateway.console import launching, server
from gateway.console.access import ADDRESS, ConsoleAccess
from shared.base.errors import Code, Refusal
from shared.installation.home import Home


class ConsoleLink(Struct):
    url: str
    read_only: bool


@click.command(cls=SolarCommand)
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="Default: any that is free.")
@click.option("--no-open", is_flag=True, help="Only print the link.")
def console(port: int, no_open: bool) -> None:
    """Serve the web console on this machine, and print a link that signs one browser in.

    Started in a terminal, it can approve and change tasks, and opens the browser if there is a display. Otherwise it is
    read-only.
    """
    options.log_to_stderr()
    try:
        home = Home.locate()
        caller = caller_for(Role.OPERATOR, "console")
        # Whoever reads the link can approve, so standard output must be a terminal too, and not a program's pipe.
        can_act = not _is_in_a_run(home) and sys.stdin.isatty() and sys.stdout.isatty()
        with _listen(port) as listener, ExitStack() as stack:
            access = ConsoleAccess(listener.getsockname()[1], can_act=can_act)
            link = ConsoleLink(url=access.sign_in_url, read_only=not can_act)

            def announce() -> None:
                run_standalone(lambda _: link, _show)
                if can_act and not no_open and launching.has_display():
                    stack.enter_context(launching.opened_in_browser(link.url))

            options.run_async(server.serve(home, caller, listener, access, announce))
    except Refusal as refusal:
        fail(refusal)


def _is_in_a_run(home: Home) -> bool:
    """Return whether a running task started this process.

    This is checked at start-up, because the console could outlive the run, and its origin could not then be traced.
    """
    try:
        nesting.refuse_in_a_run(home, needs_store=True)
    except Refusal as refusal:
        if refusal.code is Code.NESTED_CALLER:
            return True
        raise
    return False


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((ADDRESS, port))
    except OSError as error:
        raise click.UsageError(f"--port: {os.strerror(error.errno or 0)}. Choose another, or leave it out.") from None


def _show(link: ConsoleLink) -> None:
    render.line(link.url)
    render.line("This link signs one browser in, once. Ctrl-C stops the console.", to_stderr=True)
    if link.read_only:
        render.line("It is read-only, because it was not started by a person at a terminal.", to_stderr=True)
