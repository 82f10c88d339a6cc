"""`solar login` and `solar logout`. A secret is asked for, or read from standard input, and is never an argument."""

import os
import sys
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from typing import TypeVar

import anyio
import click
from msgspec import Struct

from gateway.cli import options, render
from gateway.cli.options import SolarCommand
from gateway.cli.session import run_standalone
from shared.base import limits
from shared.base.errors import Code, Refusal
from shared.installation.config import ConfigFile
from shared.installation.home import Home
from shared.installation.variables import API_KEY
from shared.spend import remote
from shared.spend.remote import credentials
from shared.spend.remote.client import Exchange, LedgerClient
from shared.spend.remote.credentials import Credential, Kind, Source
from shared.spend.remote.routes import JOIN, SIGN_IN, SIGN_OUT
from shared.spend.team.members import SHORTEST_PASSWORD

T = TypeVar("T")

_HINTS = {
    Code.AUTHENTICATION_FAILED: "Check what you typed. A key may have been revoked.",
    Code.INVALID_TOKEN: "An invitation works once, for seven days. Ask for another.",
    Code.RATE_LIMITED: "Too many sign-ins have failed. Wait 15 minutes.",
}


class StoredCredential(Struct):
    api_url: str
    kind: Kind
    source: Source
    # The credential that takes precedence over the one just stored, if there is one.
    masked_by: str | None


@click.command(cls=SolarCommand, context_settings={"allow_extra_args": True})
@click.option("--email", help="Sign in with this address, and its password.")
@click.option("--join", is_flag=True, help="Accept an invitation's token, and choose a password.")
@click.option("--name", help="With --join: your name, for the team's list.")
@click.option("--key", is_flag=True, help="Store a project's key.")
def login(email: str | None, join: bool, name: str | None, key: bool) -> None:
    """Store a credential for the server at --api-url, in the keychain or else in the secrets file.

    Without a terminal, what would be asked for is read from standard input, a line each.
    """
    if click.get_current_context().args:  # Click's own error would print the argument, which may be a secret.
        raise click.UsageError("A secret is never an argument. Leave it out, and you will be asked for it.")
    if [bool(email), join, key].count(True) > 1:
        raise click.UsageError("Give one of --email, --join and --key.")

    def work(home: Home) -> StoredCredential:
        url = _server_url(home)
        kind: Kind = "key" if key else "login"
        home.make()
        if key:
            credential = credentials.parse_credential("key", "keychain", _ask("Key"))
            # This request fails if the server does not accept the key.
            _with_server(home, url, credential, Exchange.fetch_key_owner)
            secret = credential.secret
        else:
            route = JOIN if join else SIGN_IN
            arguments = _ask_join_arguments(name) if join else _ask_sign_in_arguments(email)
            secret = _with_server(home, url, None, lambda exchange: exchange.sign_in(route, arguments))
        stored = credentials.store(home, url, kind, secret)
        has_key = kind == "login" and credentials.stored(home, url, ("key",))
        masked_by = None
        if API_KEY in os.environ:
            masked_by = API_KEY
        elif has_key:
            masked_by = "the stored key"
        return StoredCredential(api_url=url, kind=stored.kind, source=stored.source, masked_by=masked_by)

    run_standalone(work, _show)


def _show(stored: StoredCredential) -> None:
    render.line(f"The {stored.kind} for {stored.api_url} is in the {stored.source.replace('_', ' ')}.")
    if stored.masked_by:
        render.line(f"Calls will use {stored.masked_by}, which comes first.", to_stderr=True)


def _ask_sign_in_arguments(email: str | None) -> dict[str, str | None]:
    return {"email": (email or _ask("Email", is_secret=False)).strip(), "password": _ask("Password")}


def _ask_join_arguments(name: str | None) -> dict[str, str | None]:
    token = _ask("Invitation token").strip()
    password = _ask("New password", twice=True)
    if len(password) < SHORTEST_PASSWORD:
        raise Refusal(Code.INVALID_ARGUMENTS, f"The password needs at least {SHORTEST_PASSWORD} characters.")
    return {"token": token, "password": password, "name": name}


def _ask(prompt: str, *, is_secret: bool = True, twice: bool = False) -> str:
    if sys.stdin.isatty():
        return str(click.prompt(prompt, hide_input=is_secret, confirmation_prompt=twice, err=True))
    try:
        line = sys.stdin.buffer.readline(4 * limits.KIB).decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise Refusal(Code.INVALID_ARGUMENTS, "Standard input must be UTF-8.") from None
    if not line:
        raise Refusal(Code.INVALID_ARGUMENTS, f"{prompt}: give it on a line of standard input.")
    return line


class LogoutResult(Struct):
    api_url: str
    # Whether the server has ended the login too.
    is_revoked: bool = False
    had_login: bool = False


@click.command(cls=SolarCommand)
def logout() -> None:
    """Forget the stored key and login for the server at --api-url. The login is ended there too, if it can be."""

    def work(home: Home) -> LogoutResult:
        result = LogoutResult(_server_url(home))
        with suppress(Refusal):
            credential = credentials.stored(home, result.api_url, ("login",))
            if credential:
                result.had_login = True
                _with_server(home, result.api_url, credential, lambda exchange: exchange.send(SIGN_OUT, {}))
                result.is_revoked = True
        credentials.forget(home, result.api_url)
        return result

    run_standalone(work, _show_logout)


def _show_logout(result: LogoutResult) -> None:
    render.line(f"Nothing is stored for {result.api_url} now.")
    if result.had_login and not result.is_revoked:
        render.line("The server could not end the login, so any copy of it works until it expires.", to_stderr=True)


def _server_url(home: Home) -> str:
    url = options.api_url() or ConfigFile(home.config).current().api_url
    if url:
        return remote.canonical_url(url)
    raise Refusal(Code.CONFIG_INVALID, "Name the server with --api-url, SOLAR_API_URL, or api_url in config.toml.")


def _with_server(
    home: Home, url: str, credential: Credential | None, make_request: Callable[[Exchange], Awaitable[T]]
) -> T:
    """Make one request of the server, under a deadline. A refusal gets a hint for someone who is signing in."""

    async def run() -> T:
        async with aclosing(LedgerClient(home, url)) as server:
            with anyio.move_on_after(limits.CALL_SECONDS):
                return await make_request(Exchange(server, credential))
            raise Refusal(Code.OPERATION_DEADLINE, "The server did not answer.")

    try:
        return options.run_async(run())
    except Refusal as refusal:
        raise Refusal(refusal.code, _HINTS.get(refusal.code, refusal.hint), status_code=refusal.status_code) from None
