"""`solar key`."""

from typing import Any

import click

from gateway.cli import fields, render
from gateway.cli.options import SolarGroup
from gateway.cli.session import CliSession, in_session
from gateway.operations.spend.keys import CreateKey, KeyItem, KeyList, RotateKey
from shared.spend.remote.credentials import KEY_PREFIX
from shared.spend.team import digest_of, new_secret

_key_id = click.argument("key_id", metavar="ID")


@click.group(cls=SolarGroup)
def key() -> None:
    """The keys with which programs reach one project of `solar serve`."""


@key.command(params=fields.options_for(CreateKey, without=("digest",)))
@in_session
async def create(session: CliSession, /, **given: Any) -> None:
    """Make a key for the project that --project selects. It is shown only this once."""
    await _issue(session, "key.create", given)


@key.command(params=fields.options_for(RotateKey, without=("digest", "key_id")))
@_key_id
@in_session
async def rotate(session: CliSession, /, **given: Any) -> None:
    """Replace a key with a new one."""
    await _issue(session, "key.rotate", given)


async def _issue(session: CliSession, operation: str, given: dict[str, Any]) -> None:
    secret = new_secret(KEY_PREFIX)
    made = await session.call(operation, KeyItem, digest=digest_of(secret), **given)
    about = f"{made.key_id}: a {made.scope} key for {made.project_name} ({made.project_id})."
    session.reveal("key", secret, f"{about} It is shown only this once.")


@key.command()
@_key_id
@in_session
async def revoke(session: CliSession, key_id: str) -> None:
    """End a key at once."""
    session.show(_show, KeyList([await session.call("key.revoke", KeyItem, key_id=key_id)]))


@key.command("list")
@in_session
async def list_keys(session: CliSession) -> None:
    """List every project's keys."""
    session.show(_show, await session.call("key.list", KeyList))


def _show(found: KeyList) -> None:
    rows = (
        (one.key_id, one.project_name, one.scope, one.created_at, one.ends_at if one.is_live else "ended", one.name)
        for one in found.keys
    )
    render.table(("id", "project", "scope", "made", "ends", "name"), rows)
