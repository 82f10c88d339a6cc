"""Lending the user's login to a private home, without ever logging them out.

Each run gets a copy of the login. A refresh token can be redeemed only once, so only one run at a time has it in its
copy. That run is the keeper, and it holds a file lock. When the keeper's CLI refreshes the login, the new one is
written straight back to the user's credential store, and the other runs' copies are updated from there.
"""

import logging
import os
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack, suppress
from functools import partial
from pathlib import Path, PurePath
from typing import Any, NoReturn, Self, TypeAlias

import anyio
import msgspec
from msgspec import Struct

from shared.base import files
from shared.base.limits import MIB
from shared.processes import locks
from worker.base.scratch import Scratch
from worker.logins.credential_stores import CredentialFile, CredentialStore, KeychainItem

log = logging.getLogger(__name__)

Document: TypeAlias = dict[str, Any]

_POLL_SECONDS = 0.1
_KEYCHAIN_POLL_SECONDS = 2
# The CLIs refresh a login within five minutes of its expiry. When the expiry is closer than this, a run without the
# refresh token waits until the keeper has refreshed the login.
_REFRESH_MARGIN_SECONDS = 240


class Login(Struct, frozen=True):
    """How one CLI stores its login."""

    # The login file, relative to a home folder.
    path: str
    # The JSON keys that lead to the refresh token. This is empty if the token can be redeemed more than once.
    refresh_token: tuple[str, ...] = ()
    expires_at: Callable[[Document], float | None] = lambda document: None
    # An environment variable that overrides the login file's folder.
    folder_variable: str | None = None
    # An environment variable that overrides the home folder.
    home_variable: str | None = None
    keychain_service: str | None = None
    # The JSON keys that hold logins to other services.
    not_lent: tuple[str, ...] = ()

    def credential_store(self, environment: dict[str, str]) -> CredentialStore:
        """Return the credential store that the CLI uses in this environment. This blocks."""
        if self.folder_variable in environment:
            return CredentialFile(Path(environment[self.folder_variable], PurePath(self.path).name))
        if self.home_variable in environment:
            return CredentialFile(Path(environment[self.home_variable], self.path))
        if self.keychain_service:
            keychain = KeychainItem(self.keychain_service)
            if keychain.read() is not None:
                return keychain
        return CredentialFile(Path.home() / self.path)

    def refresh_token_in(self, document: Document | None) -> object:
        value: Any = document
        for key in self.refresh_token:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def needs_refresh(self, document: Document | None) -> bool:
        expiry = self.expires_at(document) if document else None
        return bool(self.refresh_token and expiry and expiry < time.time() + _REFRESH_MARGIN_SECONDS)

    def lendable(self, document: Document, *, to_keeper: bool) -> Document:
        """Return the login as a run may have it. Only the keeper gets a refresh token that can be used up."""
        lent = {key: value for key, value in document.items() if key not in self.not_lent}
        if self.refresh_token and not to_keeper and self.refresh_token_in(lent):
            section, key = self.refresh_token
            lent[section] = lent[section] | {key: ""}
        return lent


class Loan:
    """One run's copy of a login."""

    def __init__(
        self, login: Login, credential_store: CredentialStore, scratch: Scratch, keeper_lock: Path, stack: ExitStack
    ) -> None:
        self._login = login
        self._credential_store = credential_store
        self._take_lock = partial(locks.take, keeper_lock, stack)
        self._lent_file = CredentialFile(scratch.lent_login)
        self._name = PurePath(login.path).name
        # The run can replace any name in its home with a link, so its folder is opened once, and never through one.
        self._folder = os.open(scratch.home, os.O_RDONLY)
        stack.callback(os.close, self._folder)
        for part in PurePath(login.path).parent.parts:
            with suppress(FileExistsError):
                os.mkdir(part, 0o700, dir_fd=self._folder)
            self._folder = os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=self._folder)
            stack.callback(os.close, self._folder)
        # The login as it was last lent. It is also on disk, so that recovery can tell whether the run refreshed it.
        self._lent = _parse(self._lent_file.read())
        self._original: Document | None = None
        self._original_read_at = -float("inf")
        self._is_keeper = False

    @classmethod
    async def open(
        cls, login: Login, environment: dict[str, str], scratch: Scratch, keeper_lock: Path, stack: AsyncExitStack
    ) -> Self:
        """Start a loan that lasts until `stack` closes. Whatever the CLI has refreshed is then given back."""
        credential_store = await anyio.to_thread.run_sync(login.credential_store, environment)
        loan = cls(login, credential_store, scratch, keeper_lock, stack.enter_context(ExitStack()))
        stack.push_async_callback(loan._end)
        return loan

    async def wait_until_usable(self) -> None:
        """Lend the login. If it is about to expire, wait until this run is the keeper or the keeper refreshes it."""
        await anyio.to_thread.run_sync(self._sync)
        while not self._is_keeper and self._login.needs_refresh(self._original):
            await anyio.sleep(_POLL_SECONDS)
            await anyio.to_thread.run_sync(self._sync)

    async def keep_in_sync(self) -> NoReturn:
        """Pass every change between the run's copy and the user's login, until cancelled."""
        while True:
            await anyio.sleep(_POLL_SECONDS)
            with suppress(OSError):
                await anyio.to_thread.run_sync(self._sync)

    async def _end(self) -> None:
        with anyio.CancelScope(shield=True):
            try:
                await anyio.to_thread.run_sync(self._give_back)
            except OSError as error:
                log.warning("A refreshed login could not be saved, so its CLI may ask you to log in again: %s", error)

    # Everything below blocks, and runs on a thread.

    def _give_back(self) -> bool:
        """Save what the CLI refreshed as the user's login. Return False while the run's copy is half written."""
        copy = _parse(self._read_copy())
        if self._lent is None or copy == self._lent:
            return True
        if copy is None:
            return False
        original = self._read_original()
        if original is not None and self._may_replace(original, copy):
            self._original = original | self._login.lendable(copy, to_keeper=True)
            self._credential_store.write(msgspec.json.encode(self._original))
        self._lent = copy
        return True

    def _may_replace(self, original: Document, copy: Document) -> bool:
        """Return whether the run's copy may be saved over the user's login."""
        # The user may have logged in or out since the login was lent.
        if not any(self._lent == self._login.lendable(original, to_keeper=to_keeper) for to_keeper in (True, False)):
            return False
        # A CLI that failed to refresh empties its copy, and that must not cost the user their refresh token.
        return bool(self._login.refresh_token_in(copy)) or not self._login.refresh_token_in(original)
        return True

    def _sync(self) -> None:
        """Give back what the run refreshed, become the keeper if there is none, and bring the run's copy up to date."""
        if not self._give_back():
            return
        if not self._is_keeper and self._take_lock():
            self._is_keeper = True
            self._original_read_at = -float("inf")  # The last keeper may have refreshed the login since it was read.
        cache_seconds = _KEYCHAIN_POLL_SECONDS if isinstance(self._credential_store, KeychainItem) else 0
        original = (
            self._original if time.monotonic() < self._original_read_at + cache_seconds else self._read_original()
        )
        if original is None:
            return
        wanted = self._login.lendable(original, to_keeper=self._is_keeper)
        if wanted != self._lent:
            content = msgspec.json.encode(wanted)
            files.replace_in(self._folder, self._name, content)
            self._lent_file.write(content)
            self._lent = wanted

    def _read_original(self) -> Document | None:
        self._original = _parse(self._credential_store.read())
        self._original_read_at = time.monotonic()
        return self._original

    def _read_copy(self) -> bytes | None:
        with suppress(OSError), files.open_untrusted(self._name, folder=self._folder) as file:
            return file.read(MIB)
        return None


def _parse(content: bytes | None) -> Document | None:
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(content or b"", type=Document)
    return None
