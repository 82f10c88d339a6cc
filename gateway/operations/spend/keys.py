"""Making, rotating and revoking the keys that `solar serve` accepts."""

from datetime import datetime
from typing import Annotated, Self

from msgspec import Meta, Struct

from gateway.calls.arguments import Arguments
from gateway.calls.call import Call
from gateway.operations import declare
from gateway.operations.fields import Id, line
from gateway.operations.spend.change_log import log_change
from gateway.operations.spend.team import Digest
from gateway.operations.spend.tools import OWNER_ROLES, owner_write
from shared.base.clock import HOUR, to_datetime
from shared.base.errors import Code, Refusal
from shared.spend import projects
from shared.spend.team import keys
from shared.spend.team.keys import KEYS, ApiKey, KeyScope
from shared.store import Tx


class KeyItem(Struct, kw_only=True):
    key_id: str
    project_id: str
    project_name: str
    scope: KeyScope
    name: str | None
    created_at: datetime
    ends_at: datetime | None
    is_live: bool

    @classmethod
    def of(cls, tx: Tx, key: ApiKey, call: Call) -> Self:
        return cls(
            key_id=key.id,
            project_id=key.project_id,
            project_name=projects.get(tx, key.project_id).name,
            scope=key.scope,
            name=key.name,
            created_at=to_datetime(key.created_at),
            ends_at=to_datetime(key.ends_at),
            is_live=key.is_live(call.now),
        )


def _log_key_change(tx: Tx, action: str, key: ApiKey, call: Call) -> KeyItem:
    """Log a change to a key, and return the key as the caller is shown it."""
    log_change(tx, action, key.id, {"project_id": key.project_id, "scope": key.scope}, call)
    return KeyItem.of(tx, key, call)


class CreateKey(Arguments, frozen=True, kw_only=True):
    digest: Digest
    scope: Annotated[KeyScope, Meta(description="By default full.")] = "full"
    name: Annotated[str, line(100, "Who or what it is for.")] | None = None


@owner_write("key.create", Code.PROJECT_NOT_FOUND)
def create_key(tx: Tx, args: CreateKey, call: Call) -> KeyItem:
    """Give the selected project another key."""
    key = keys.create(tx, args.digest, projects.get(tx, call.project).id, args.scope, args.name, call.now)
    return _log_key_change(tx, "key.create", key, call)


class KeyRef(Arguments, frozen=True, kw_only=True):
    key_id: Id


class RotateKey(KeyRef, frozen=True, kw_only=True):
    digest: Digest
    grace_hours: Annotated[float, Meta(ge=0, le=720, description="How long the old key still works; 0 by default.")] = 0


@owner_write("key.rotate", Code.KEY_NOT_FOUND)
def rotate_key(tx: Tx, args: RotateKey, call: Call) -> KeyItem:
    """Replace a key with one of the same project, scope and name."""
    old_key = keys.find(tx, args.key_id)
    if not old_key.is_live(call.now):
        raise Refusal(Code.KEY_NOT_FOUND, "That key has ended. Make another with `key create`.")
    ended_key = keys.end(tx, old_key, call.now + round(args.grace_hours * HOUR))
    _log_key_change(tx, "key.rotate", ended_key, call)
    new_key = keys.create(tx, args.digest, old_key.project_id, old_key.scope, old_key.name, call.now)
    return _log_key_change(tx, "key.create", new_key, call)


@owner_write("key.revoke", Code.KEY_NOT_FOUND)
def revoke_key(tx: Tx, args: KeyRef, call: Call) -> KeyItem:
    """End a key, from its next request on."""
    ended_key = keys.end(tx, keys.find(tx, args.key_id), call.now)
    return _log_key_change(tx, "key.revoke", ended_key, call)


class KeyList(Struct):
    keys: list[KeyItem]


@declare.read("key.list", roles=OWNER_ROLES, is_forwarded=True)
def list_keys(tx: Tx, args: Arguments, call: Call) -> KeyList:
    """List every project's keys, without their secrets."""
    return KeyList([KeyItem.of(tx, key, call) for key in KEYS.all(tx, "ORDER BY created_at, id")])
