"""A command's way into the pipeline, and out to the terminal."""

import functools
import re
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Concatenate, NoReturn, ParamSpec, TypeVar

import click
import msgspec

from gateway.calls.call import Caller, Request, Role
from gateway.calls.envelope import NULL, Envelope, Error
from gateway.cli import options
from gateway.cli.caller import caller_for
from gateway.pipeline.pipeline import Pipeline, open_pipeline
from shared.base import ids, text
from shared.base.errors import Code, Refusal
from shared.base.values import present
from shared.installation.config import ConfigFile
from shared.installation.home import Home
from shared.processes.signals import ctrl_c_unwinds

T = TypeVar("T")
P = ParamSpec("P")


class CommandRefused(Exception):
    def __init__(self, envelope: Envelope) -> None:
        self.envelope = envelope


class _Foreign(Exception):
    """A result from a server that lacks what the command would show. It has been printed as it is."""


class CliSession:
    def __init__(self, home: Home, pipeline: Pipeline) -> None:
        self.home = home
        self.json = options.wants_json()
        self.exit_status = 0
        self._pipeline = pipeline
        self._last: Envelope | None = None

    async def call(self, operation: str, result: type[T], /, **arguments: object) -> T:
        """Call an operation, leaving out the arguments that are None. A refusal ends the command."""
        return await self.send(Request(operation=operation, arguments=present(arguments)), result)

    async def send(self, request: Request, result: type[T]) -> T:
        self._last = (await self._pipeline.call(request)).envelope
        if not self._last.ok:
            raise CommandRefused(self._last)
        try:
            return msgspec.json.decode(self._last.data, type=result)
        except msgspec.ValidationError:
            self.show(click.echo, text.inert(msgspec.json.format(self._last.data).decode()))
            raise _Foreign from None

    def reveal(self, name: str, secret: str, about: str) -> None:
        """Print a secret that this process made: alone on standard output, or with --json in the last call's data."""
        assert self._last is not None
        data = msgspec.json.encode(msgspec.json.decode(self._last.data) | {name: secret})
        self._last = msgspec.structs.replace(self._last, data=msgspec.Raw(data))
        if not self.json:
            click.echo(text.inert(about), err=True)
        self.show(click.echo, secret)

    def show(self, render: Callable[[T], None], data: T) -> None:
        """Print `data` for a person, or with --json the envelope of the last call."""
        if self.json:
            click.echo(msgspec.json.encode(self._last))
        else:
            render(data)


def in_session(body: Callable[Concatenate[CliSession, P], Awaitable[None]]) -> Callable[P, None]:
    """Make an async function into a command's callback."""

    async def run(home: Home, caller: Caller, *arguments: Any, **keywords: Any) -> int:
        async with open_pipeline(home, caller) as pipeline:
            session = CliSession(home, pipeline)
            with suppress(_Foreign):
                await body(session, *arguments, **keywords)
            return session.exit_status

    @functools.wraps(body)
    def callback(*arguments: P.args, **keywords: P.kwargs) -> None:
        try:
            home = Home.locate()
            # A mistake in the settings is reported at once, but never stands between a person and stopping a task.
            if click.get_current_context().command.name != "cancel":
                ConfigFile(home.config).current()
            sys.exit(options.run_async(run(home, caller_for(Role.OPERATOR, "cli"), *arguments, **keywords)))
        except Refusal as refusal:
            fail(refusal)
        except CommandRefused as refused:
            _report(refused.envelope)

    return callback


def answer(
    context: Callable[[Home], T], show: Callable[[T], None], judge: Callable[[T], Refusal | None] | None = None
) -> None:
    """For a command that is no operation, because it must work with a store that is missing or damaged.

    `judge` says whether the answer, which is shown either way, is a failure.
    """
    try:
        with ctrl_c_unwinds():
            data = context(Home.locate())
        encoded = msgspec.Raw(msgspec.json.encode(data))
    except UnicodeEncodeError:
        fail(Refusal(Code.SERVICE_VALUE_INVALID, "A path, such as that of HOME, is not UTF-8."))
    except Refusal as refusal:
        fail(refusal)
    failure = judge(data) if judge else None
    if options.wants_json():
        error = Error.of(failure) if failure else None
        schema = f"{click.get_current_context().command_path.replace(' ', '.')}.v1"
        click.echo(msgspec.json.encode(Envelope(schema, not failure, encoded, error, ids.ordered_id(), None)))
    else:
        show(data)
    if failure:
        sys.exit(failure.code.exit_status)


def fail(refusal: Refusal) -> NoReturn:
    """End the command with a refusal that no operation made."""
    _report(Envelope("solar.cli.v1", False, NULL, Error.of(refusal), ids.ordered_id(), None))


def _report(envelope: Envelope) -> NoReturn:
    error = envelope.error
    assert error is not None
    if options.wants_json():
        click.echo(msgspec.json.encode(envelope))
    else:
        hint = re.sub(r"^arguments\.(\w+):", lambda field: f"{options.flag_for(field[1])}:", error.hint)
        click.echo(text.inert(f"Error: {error.message} ({error.code})\n{hint}"), err=True)
    sys.exit(error.refusal.code.exit_status)
