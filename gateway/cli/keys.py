"""`solar key`."""

from typing import Any

import click

from gateway.cli import fields, render
from gateway.cli.options import SolarGroup
from gateway.cli.session import CliSession, in_session
from gateway.operations.spend.keys import CreateKey, KeyItem, KeyList, RotateKey
from shared.spend.remote.credentials import KEY_PREFIX
from shared.spend.team import digest_of, new_secret

_key_id_argument = click.argument("key_id", metavar="ID")


@click.group(cls=SolarGroup)
def key() -> None:
    """The keys with which programs reach one project of `solar serve`."""


@key.command(params=fields.options_for(CreateKey, without=("digest",)))
@in_session
async def create(session: CliSession, /, **values: Any) -> None:
    """Make a key for the project that --project selects. It is shown only this once."""
    await _issue(session, "key.create", values)


@key.command(params=fields.options_for(RotateKey, without=("digest", "key_id")))
@_key_id_argument
@in_session
async def rotate(session: CliSession, /, **values: Any) -> None:
    """Replace a key with a new one."""
    await _issue(session, "key.rotate", values)


async def _issue(session: CliSession, operation: str, values: dict[str, Any]) -> None:
    """Generate a key in this process, send the operation only its digest, and print the key."""
    secret = new_secret(KEY_PREFIX)
    issued = await session.call(operation, KeyItem, digest=digest_of(secret), **values)
    summary = f"{issued.key_id}: a {issued.scope} key for {issued.project_name} ({issued.project_id})."
    session.reveal_secret("key", secret, f"{summary} It is shown only this once.")


@key.command()
@_key_id_argument
@in_session
async def revoke(session: CliSession, key_id: str) -> None:
    """End a key at once."""
    revoked = await session.call("key.revoke", KeyItem, key_id=key_id)
    session.show(_show, KeyList([revoked]))


@key.command("list")
@in_session
async def list_keys(session: CliSession) -> None:
    """List every project's keys."""
    session.show(_show, await session.call("key.list", KeyList))


def _show(listing: KeyList) -> None:
    rows = []
    for item in listing.keys:
        ends = item.ends_at if item.is_live else "ended"
        rows.append((item.key_id, item.project_name, item.scope, item.created_at, ends, item.name))
    render.table(("id", "project", "scope", "made", "ends", "name"), rows)
