"""The credential for a remote ledger.

The key in the environment comes first, then a stored key, then a stored login. It is read afresh for each call.
"""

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

# A login is stored as its access token, a colon, and its refresh token.
_PATTERNS = {"key": re.compile(KEY_PREFIX + "[0-9a-f]{64}"), "login": re.compile(r"[\w.~+/=-]+:[\w.~+/=-]+", re.ASCII)}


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


def parse_credential(kind: Kind, source: Source, secret: str) -> Credential:
    """Return the secret as a credential, or refuse it if it is malformed."""
    secret = secret.strip()
    if _PATTERNS[kind].fullmatch(secret):
        return Credential(kind, source, secret)
    if source == "environment":
        problem = f"{API_KEY} is empty or malformed. Fix or unset it"
    else:
        problem = f"The {kind} is malformed"
    raise Refusal(Code.AUTHENTICATION_REQUIRED, f"{problem}. A key is {KEY_PREFIX} and 64 hex digits.")


async def select(home: Home, url: str, *, from_environment: bool = True) -> Credential:
    """Return the credential to use. An unusable one is an error, because using the next would act as someone else."""
    key = os.environ.get(API_KEY) if from_environment else None
    if key is not None:
        return parse_credential("key", "environment", key)
    # A keychain may wait for a person to unlock it, so the thread is abandoned when the call's deadline passes.
    credential = await anyio.to_thread.run_sync(stored, home, url, abandon_on_cancel=True)
    if credential is None:
        raise Refusal(Code.AUTHENTICATION_REQUIRED)
    return credential


def stored(home: Home, url: str, kinds: tuple[Kind, ...] = get_args(Kind)) -> Credential | None:
    """Return the first stored credential of these kinds, from the keychain or the secrets file."""
    with _keychain() as keychain:
        for kind in kinds:
            name = _entry_name(kind, url)
            secret = keychain.get_password(_keychain_service(home), name) if keychain else None
            if secret:
                return parse_credential(kind, "keychain", secret)
            # The credential may have been stored from a session that had no keychain.
            secret = secrets.read(home.secrets).get(name)
            if secret:
                return parse_credential(kind, "secrets_file", secret)
    return None


def store(home: Home, url: str, kind: Kind, secret: str) -> Credential:
    with _keychain() as keychain:
        credential = parse_credential(kind, "keychain" if keychain else "secrets_file", secret)
        if keychain:
            keychain.set_password(_keychain_service(home), _entry_name(kind, url), credential.secret)
        else:
            secrets.update(home.secrets, {_entry_name(kind, url): credential.secret})
    return credential


def forget(home: Home, url: str) -> None:
    names = [_entry_name(kind, url) for kind in get_args(Kind)]
    with _keychain() as keychain:
        for name in names:
            if keychain and keychain.get_password(_keychain_service(home), name):
                keychain.delete_password(_keychain_service(home), name)
    if secrets.read(home.secrets).keys() & names:
        secrets.update(home.secrets, dict.fromkeys(names))


def _keychain_service(home: Home) -> str:
    return f"solar {home.root}"


def _entry_name(kind: Kind, url: str) -> str:
    """Return the name under which a credential is stored. It depends on the URL, so no server gets another's."""
    return f"SOLAR_{kind}_{ids.digest(url)[:16]}".upper()


@contextmanager
def _keychain() -> Iterator["KeyringBackend | None"]:
    """Yield the system keychain, or None if there is none. Turn its errors into a refusal."""
    import keyring
    from keyring.errors import KeyringError

    try:
        backend = keyring.get_keyring()
        # The backends that stand in for a missing or disabled keychain have a priority of zero or less.
        yield backend if backend.priority > 0 else None
    except KeyringError:
        hint = f"The keychain cannot be used. Unlock it, or set {API_KEY}."
        raise Refusal(Code.AUTHENTICATION_REQUIRED, hint) from None
