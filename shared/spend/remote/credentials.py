"""Who we are to a server: the environment's key, else a stored key, else a stored login. It is read for each call."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal, TypeAlias, get_args

import anyio
from msgspec import Struct

from shared.base import ids
from shared.base.errors import Code, Refusal
from shared.installation import secrets
from shared.installation.home import Home
from shared.installation.variables import API_KEY

if TYPE_CHECKING:
    from keyring.backend import KeyringBackend

KEY_PREFIX = "sk_proj_"

Kind: TypeAlias = Literal["key", "login"]
Source: TypeAlias = Literal["environment", "keychain", "secrets_file"]

# A login is its token, a colon, and the token that renews it.
_FORMS = {"key": re.compile(KEY_PREFIX + "[0-9a-f]{64}"), "login": re.compile(r"[\w.~+/=-]+:[\w.~+/=-]+", re.ASCII)}


class Credential(Struct, frozen=True):
    kind: Kind
    source: Source
    secret: str

    @property
    def token(self) -> str:
        return self.secret.partition(":")[0]

    @property
    def refresh_token(self) -> str:
        return self.secret.rpartition(":")[2]

    def __repr__(self) -> str:
        return f"Credential({self.kind}, {self.source})"


def checked(kind: Kind, source: Source, secret: str) -> Credential:
    if not _FORMS[kind].fullmatch(secret := secret.strip()):
        what = f"{API_KEY} is empty or malformed. Fix or unset it" if source == "environment" else None
        hint = f"{what or f'The {kind} is malformed'}. A key is {KEY_PREFIX} and 64 hex digits."
        raise Refusal(Code.AUTHENTICATION_REQUIRED, hint)
    return Credential(kind, source, secret)


async def select(home: Home, url: str, *, from_environment: bool = True) -> Credential:
    """One that is there and unusable is an error: to pass over it would be to act as someone else."""
    if from_environment and (key := os.environ.get(API_KEY)) is not None:
        return checked("key", "environment", key)
    # A keychain may wait for a person to unlock it, and the call's deadline must not.
    if found := await anyio.to_thread.run_sync(stored, home, url, abandon_on_cancel=True):
        return found
    raise Refusal(Code.AUTHENTICATION_REQUIRED)


def stored(home: Home, url: str, kinds: tuple[Kind, ...] = get_args(Kind)) -> Credential | None:
    with _keychain() as keychain:
        for kind in kinds:
            if keychain and (secret := keychain.get_password(_service(home), _name(kind, url))):
                return checked(kind, "keychain", secret)
            # It may have been stored from a session that had no keychain.
            if secret := secrets.read(home.secrets).get(_name(kind, url)):
                return checked(kind, "secrets_file", secret)
    return None


def store(home: Home, url: str, kind: Kind, secret: str) -> Credential:
    with _keychain() as keychain:
        credential = checked(kind, "keychain" if keychain else "secrets_file", secret)
        if keychain:
            keychain.set_password(_service(home), _name(kind, url), credential.secret)
        else:
            secrets.update(home.secrets, {_name(kind, url): credential.secret})
    return credential


def forget(home: Home, url: str) -> None:
    names = [_name(kind, url) for kind in get_args(Kind)]
    with _keychain() as keychain:
        for name in names:
            if keychain and keychain.get_password(_service(home), name):
                keychain.delete_password(_service(home), name)
    if secrets.read(home.secrets).keys() & names:
        secrets.update(home.secrets, dict.fromkeys(names))


def _service(home: Home) -> str:
    return f"solar {home.root}"


def _name(kind: Kind, url: str) -> str:
    """Each server has its own, so that none is ever sent another's."""
    return f"SOLAR_{kind}_{ids.digest(url)[:16]}".upper()


@contextmanager
def _keychain() -> Iterator["KeyringBackend | None"]:
    import keyring
    from keyring.errors import KeyringError

    try:
        found = keyring.get_keyring()
        # The stand-ins for a missing or a disabled keychain rank no higher than this.
        yield found if found.priority > 0 else None
    except KeyringError:
        hint = f"The keychain cannot be used. Unlock it, or set {API_KEY}."
        raise Refusal(Code.AUTHENTICATION_REQUIRED, hint) from None
