"""How a command calls operations, prints its result and chooses its exit status.

Most commands are async functions under `@in_session`. The decorator finds Solar's home, opens a pipeline as the
operator, and passes the function a `CliSession`. The function calls operations with `call` or `send`, which decode the
data of each reply, and prints with `show`. It sets `exit_status` if a call succeeded but its outcome counts as a
failure, as a denied budget check does.

Output has two forms. A person sees whatever the render function that is passed to `show` prints. With --json, `show`
ignores its arguments and prints the envelope of the most recent call. A command must therefore call `show` straight
after the call whose result it reports.

Commands seldom handle errors. When an operation refuses, `send` raises `CommandRefused`, and a command raises `Refusal`
for a problem that it finds itself. Either exception closes the pipeline and reaches the decorator, which prints the
error and exits with the status of the error's code.

Some commands, such as `doctor` and `restore`, must work when the store is missing or damaged, so they cannot depend on
a pipeline. They use `run_standalone`, which builds an envelope of the same shape around the result of a plain function.
"""

import functools
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Concatenate, NoReturn, ParamSpec, TypeVar

import click
import msgspec

from gateway.calls.call import Caller, Request, Role
from gateway.calls.envelope import NULL, Envelope, Error
from gateway.cli import error_wording, options
from gateway.cli.caller import caller_for
from gateway.pipeline.pipeline import Pipeline, open_pipeline
from shared.base import ids, text
from shared.base.errors import Code, Refusal
from shared.base.values import without_none
from shared.installation.config import ConfigFile
from shared.installation.home import Home
from shared.processes.signals import ctrl_c_unwinds

T = TypeVar("T")
P = ParamSpec("P")


class CommandRefused(Exception):
    """An operation that the command called has refused. The envelope holds the error."""

    def __init__(self, envelope: Envelope) -> None:
        self.envelope = envelope


class _UnexpectedResult(Exception):
    """A server's result lacks fields that the command needs. The raw result has already been printed."""


class CliSession:
    """One command's open pipeline, together with the last reply that it received and its exit status."""

    def __init__(self, home: Home, pipeline: Pipeline) -> None:
        self.home = home
        self.wants_json = options.wants_json()
        self.exit_status = 0
        self._pipeline = pipeline
        self._last_envelope: Envelope | None = None

    async def call(self, operation: str, result_type: type[T], /, **arguments: object) -> T:
        """Call an operation, leaving out the arguments that are None. A refusal ends the command."""
        return await self.send(Request(operation=operation, arguments=without_none(arguments)), result_type)

    async def send(self, request: Request, result_type: type[T]) -> T:
        """Send a whole request, and decode the data of its reply. A refusal ends the command."""
        reply = await self._pipeline.call(request)
        envelope = reply.envelope
        self._last_envelope = envelope
        if not envelope.ok:
            raise CommandRefused(await self._withdraw_approval(request, envelope))
        try:
            return msgspec.json.decode(envelope.data, type=result_type)
        except msgspec.ValidationError:
            raw_result = msgspec.json.format(envelope.data).decode()
            self.show(click.echo, text.terminal_safe(raw_result))
            raise _UnexpectedResult from None

    async def _withdraw_approval(self, request: Request, envelope: Envelope) -> Envelope:
        """Withdraw a pending approval that nobody will spend, and return the refusal that says so."""
        assert envelope.error is not None
        code = envelope.error.refusal.code
        if code is Code.APPROVAL_DECLINED and request.show_form and request.operation != "task.authorize_run":
            # A client's form may be declined unseen, so its approval stays pending. A no on the terminal is final.
            refusal = Refusal(Code.APPROVAL_DECLINED, "Nothing was changed.")
        elif code is Code.APPROVAL_REQUIRED and request.operation == "task.run_now":
            # A git hook or a CI job does not come back to repeat its call.
            hint = "It runs on your consent, so an extra run needs that too. A hook needs a low-risk or trusted task."
            refusal = Refusal(Code.TERMINAL_REQUIRED, hint)
        else:
            return envelope
        if envelope.recovery is None:
            return envelope
        await self._pipeline.call(Request(operation="approval.revoke", arguments={"id": envelope.recovery.approval_id}))
        return msgspec.structs.replace(envelope, error=Error.from_refusal(refusal))

    def reveal_secret(self, name: str, secret: str, explanation: str) -> None:
        """Print a secret that this process generated.

        The secret is alone on standard output, and the explanation goes to standard error. With --json, the secret is
        added to the last call's data under `name`.
        """
        self.add_to_data(name, secret)
        if not self.wants_json:
            click.echo(text.terminal_safe(explanation), err=True)
        self.show(click.echo, secret)

    def add_to_data(self, name: str, value: object) -> None:
        """Add a field to the data that --json will print for the last call."""
        assert self._last_envelope is not None
        data = msgspec.json.encode(msgspec.json.decode(self._last_envelope.data) | {name: value})
        self._last_envelope = msgspec.structs.replace(self._last_envelope, data=msgspec.Raw(data))

    def show(self, render: Callable[[T], None], data: T) -> None:
        """Print `data` for a person, or with --json the envelope of the last call."""
        if self.wants_json:
            click.echo(msgspec.json.encode(self._last_envelope))
        else:
            render(data)


def in_session(body: Callable[Concatenate[CliSession, P], Awaitable[None]]) -> Callable[P, None]:
    """Turn an async function that takes a `CliSession` into a click callback."""

    async def run(home: Home, caller: Caller, *arguments: Any, **keywords: Any) -> int:
        async with open_pipeline(home, caller) as pipeline:
            session = CliSession(home, pipeline)
            with suppress(_UnexpectedResult):
                await body(session, *arguments, **keywords)
            return session.exit_status

    @functools.wraps(body)
    def callback(*arguments: P.args, **keywords: P.kwargs) -> None:
        try:
            home = Home.locate()
            # A mistake in the settings is reported at once, except that it must never prevent cancelling a task.
            if click.get_current_context().command.name != "cancel":
                ConfigFile(home.config).current()
            caller = caller_for(Role.OPERATOR, "cli")
            exit_status = options.run_async(run(home, caller, *arguments, **keywords))
            sys.exit(exit_status)
        except Refusal as refusal:
            fail(refusal)
        except CommandRefused as refused:
            _exit_with_error(refused.envelope)

    return callback


def run_standalone(
    work: Callable[[Home], T], show: Callable[[T], None], failure_of: Callable[[T], Refusal | None] | None = None
) -> None:
    """Run `work` and print its result, for a command that must work even if the store is missing or damaged.

    `failure_of` returns a refusal if the result counts as a failure. The result is shown either way.
    """
    try:
        with ctrl_c_unwinds():
            data = work(Home.locate())
        encoded = msgspec.Raw(msgspec.json.encode(data))
    except UnicodeEncodeError:
        fail(Refusal(Code.SERVICE_VALUE_INVALID, "A path, such as that of HOME, is not UTF-8."))
    except Refusal as refusal:
        fail(refusal)
    failure = failure_of(data) if failure_of else None
    if options.wants_json():
        error = Error.from_refusal(failure) if failure else None
        dotted_command = click.get_current_context().command_path.replace(" ", ".")
        click.echo(msgspec.json.encode(_envelope(f"{dotted_command}.v1", encoded, error)))
    else:
        show(data)
    if failure:
        sys.exit(failure.code.exit_status)


def fail(refusal: Refusal) -> NoReturn:
    """End the command with a refusal that did not come from an operation."""
    _exit_with_error(_envelope("solar.cli.v1", NULL, Error.from_refusal(refusal)))


def _envelope(schema: str, data: msgspec.Raw, error: Error | None) -> Envelope:
    return Envelope(schema=schema, ok=error is None, data=data, error=error, trace_id=ids.ordered_id(), recovery=None)


def _exit_with_error(envelope: Envelope) -> NoReturn:
    error = envelope.error
    assert error is not None
    if options.wants_json():
        click.echo(msgspec.json.encode(envelope))
    else:
        click.echo(text.terminal_safe(error_wording.for_a_person(error)), err=True)
    sys.exit(error.refusal.code.exit_status)
