"""Project keys. A key gives access to its own project and nothing else."""

import secrets
from typing import Literal, TypeAlias

from msgspec import Struct

from shared.base.clock import Instant
from shared.base.errors import Code, Refusal
from shared.store import Filter, Record, Table, Tx

KeyScope: TypeAlias = Literal["full", "read_only"]


class ApiKey(Record, frozen=True):
    id: str
    digest: str
    project_id: str
    scope: KeyScope
    name: str | None
    created_at: Instant
    # When the key was revoked, or when its grace period after a rotation ends.
    ends_at: Instant | None = None

    def is_live(self, now: Instant) -> bool:
        return self.ends_at is None or now < self.ends_at


class KeyOwner(Struct, frozen=True):
    """The project and scope of a key, as the server reports them to the key's holder."""

    project_id: str
    scope: str
    project_name: str | None = None


KEYS = Table("api_keys", ApiKey)


def create(tx: Tx, digest: str, project_id: str, scope: KeyScope, name: str | None, now: Instant) -> ApiKey:
    if KEYS.first(tx, "WHERE digest = ?", digest):
        raise Refusal(Code.INVALID_ARGUMENTS, "arguments.digest: that of a new secret.")
    key_id = f"key_{secrets.token_hex(6)}"
    key = ApiKey(id=key_id, digest=digest, project_id=project_id, scope=scope, name=name, created_at=now)
    KEYS.insert(tx, key)
    return key


def find(tx: Tx, id_prefix: str) -> ApiKey:
    where = Filter().add_prefix("id", id_prefix)
    matches = KEYS.all(tx, f"{where} LIMIT 2", *where.parameters)
    if len(matches) != 1:
        raise Refusal(Code.KEY_NOT_FOUND)
    return matches[0]


def authenticate(tx: Tx, digest: str, now: Instant) -> ApiKey | None:
    """Return the live key that has this digest, if there is one."""
    key = KEYS.first(tx, "WHERE digest = ?", digest)
    return key if key and key.is_live(now) else None


def end(tx: Tx, key: ApiKey, at: Instant) -> ApiKey:
    """Make a key stop working at this time. An earlier end stays, so nothing can bring a revoked key back."""
    return KEYS.update(tx, key, ends_at=min(at, key.ends_at or at))
