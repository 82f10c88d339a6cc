"""How a CLI stores its login, and which part of that a run may be lent."""

import hashlib
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any, TypeAlias

import msgspec
from msgspec import Struct

from worker.logins.credential_stores import CredentialFile, CredentialStore, KeychainItem

LoginDocument: TypeAlias = dict[str, Any]


def without_refresh_tokens(document: LoginDocument) -> LoginDocument:
    """Return a login without any field, at any depth, whose name says that it is for refreshing."""
    return {
        name: without_refresh_tokens(value) if isinstance(value, dict) else value
        for name, value in document.items()
        if "refresh" not in name.lower()
    }


class Login(Struct, frozen=True):
    # The login file, relative to a home folder.
    path: str
    # This returns what a run is given. It must hold no refresh token, and nothing that could be exchanged for a key.
    lendable: Callable[[LoginDocument], LoginDocument] = without_refresh_tokens
    # The keys that lead to the access token.
    access_token: tuple[str, ...] = ()
    # This returns when the access token expires, in seconds since the epoch.
    expires_at: Callable[[LoginDocument], float | None] = lambda document: None
    # With these arguments the CLI refreshes a login that is about to expire, and calls no model.
    refresh_arguments: tuple[str, ...] = ()
    # For a CLI that reads its login only once, this returns the files of a home in which it will refresh at once. The
    # run then starts with a token of full life. It suits only a refresh token that is not used up.
    home_to_refresh_in: Callable[[LoginDocument], dict[str, LoginDocument]] | None = None
    # Environment variables that name another folder for the login file, or another home folder for the CLI.
    folder_variable: str | None = None
    home_variable: str | None = None
    keychain_service: str | None = None

    def stores(self, variables: dict[str, str]) -> list[CredentialStore]:
        """Return the places in which the CLI would look for its login, in its order."""
        folder = variables.get(self.folder_variable or "")
        home = variables.get(self.home_variable or "") or Path.home()
        file = CredentialFile(Path(folder, PurePath(self.path).name) if folder else Path(home, self.path))
        if self.keychain_service is None:
            return [file]
        return [KeychainItem(keychain_service_for(self.keychain_service, folder)), file]

    def read(self, variables: dict[str, str]) -> LoginDocument | None:
        """Return the user's login, if there is one. This blocks."""
        for store in self.stores(variables):
            with suppress(ValueError, RecursionError):
                return msgspec.json.decode(store.read() or b"", type=LoginDocument)
        return None

    def access_token_in(self, document: LoginDocument | None) -> str | None:
        value: object = document
        for key in self.access_token:
            value = value.get(key) if isinstance(value, dict) else None
        return value if isinstance(value, str) and value else None


def keychain_service_for(service: str, folder: str | None) -> str:
    """Claude Code keeps a Keychain item for each settings folder, and names it by a hash of the folder's path."""
    if not folder:
        return service
    return f"{service}-{hashlib.sha256(unicodedata.normalize('NFC', folder).encode()).hexdigest()[:8]}"
