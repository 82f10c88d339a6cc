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
from gateway.cli.session import answer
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


class Stored(Struct):
    api_url: str
    kind: Kind
    source: Source
    # What calls will use in its place.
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
    if click.get_current_context().args:  # The usual message would repeat it.
        raise click.UsageError("A secret is never an argument. Leave it out, and you will be asked for it.")
    if bool(email) + join + key > 1:
        raise click.UsageError("Give one of --email, --join and --key.")

    def context(home: Home) -> Stored:
        url, kind = _url(home), "key" if key else "login"
        home.make()
        if key:
            given = credentials.checked("key", "keychain", _ask("Key"))
            _with_server(home, url, given, Exchange.whose_key)
            secret = given.secret
        else:
            route, arguments = (JOIN, _joining(name)) if join else (SIGN_IN, _signing_in(email))
            secret = _with_server(home, url, None, lambda exchange: exchange.sign_in(route, arguments))
        stored = credentials.store(home, url, "key" if key else "login", secret)
        has_key = kind == "login" and credentials.stored(home, url, ("key",))
        masked_by = API_KEY if API_KEY in os.environ else "the stored key" if has_key else None
        return Stored(url, stored.kind, stored.source, masked_by)

    answer(context, _show)


def _show(stored: Stored) -> None:
    render.line(f"The {stored.kind} for {stored.api_url} is in the {stored.source.replace('_', ' ')}.")
    if stored.masked_by:
        render.line(f"Calls will use {stored.masked_by}, which comes first.", to_stderr=True)


def _signing_in(email: str | None) -> dict[str, str | None]:
    return {"email": (email or _ask("Email", is_secret=False)).strip(), "password": _ask("Password")}


def _joining(name: str | None) -> dict[str, str | None]:
    token, password = _ask("Invitation token").strip(), _ask("New password", twice=True)
    if len(password) < SHORTEST_PASSWORD:
        raise Refusal(Code.INVALID_ARGUMENTS, f"The password needs at least {SHORTEST_PASSWORD} characters.")
    return {"token": token, "password": password, "name": name}


def _ask(what: str, *, is_secret: bool = True, twice: bool = False) -> str:
    if sys.stdin.isatty():
        return str(click.prompt(what, hide_input=is_secret, confirmation_prompt=twice, err=True))
    try:
        line = sys.stdin.buffer.readline(4 * limits.KIB).decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise Refusal(Code.INVALID_ARGUMENTS, "Standard input must be UTF-8.") from None
    if not line:
        raise Refusal(Code.INVALID_ARGUMENTS, f"{what}: give it on a line of standard input.")
    return line


class Forgotten(Struct):
    api_url: str
    # Whether the server has ended the login too.
    is_revoked: bool = False
    had_login: bool = False


@click.command(cls=SolarCommand)
def logout() -> None:
    """Forget the stored key and login for the server at --api-url. The login is ended there too, if it can be."""

    def context(home: Home) -> Forgotten:
        forgotten = Forgotten(_url(home))
        with suppress(Refusal):
            if found := credentials.stored(home, forgotten.api_url, ("login",)):
                forgotten.had_login = True
                _with_server(home, forgotten.api_url, found, lambda exchange: exchange.send(SIGN_OUT, {}))
                forgotten.is_revoked = True
        credentials.forget(home, forgotten.api_url)
        return forgotten

    answer(context, _show_forgotten)


def _show_forgotten(forgotten: Forgotten) -> None:
    render.line(f"Nothing is stored for {forgotten.api_url} now.")
    if forgotten.had_login and not forgotten.is_revoked:
        render.line("The server could not end the login, so any copy of it works until it expires.", to_stderr=True)


def _url(home: Home) -> str:
    if url := options.api_url() or ConfigFile(home.config).current().api_url:
        return remote.address(url)
    raise Refusal(Code.CONFIG_INVALID, "Name the server with --api-url, SOLAR_API_URL, or api_url in config.toml.")


def _with_server(home: Home, url: str, credential: Credential | None, talk: Callable[[Exchange], Awaitable[T]]) -> T:
    async def run() -> T:
        async with aclosing(LedgerClient(home, url)) as server:
            with anyio.move_on_after(limits.CALL_SECONDS):
                return await talk(Exchange(server, credential))
            raise Refusal(Code.OPERATION_DEADLINE, "The server did not answer.")

    try:
        return options.run_async(run())
    except Refusal as refusal:
        raise Refusal(refusal.code, _HINTS.get(refusal.code, refusal.hint), status_code=refusal.status_code) from None
