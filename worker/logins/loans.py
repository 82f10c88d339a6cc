"""Lending the user's login to a private home, without ever logging them out.

A refresh token can be redeemed once. So of the runs that use a login only one, the keeper, is lent it. What the
keeper's CLI refreshes goes straight back to the user, and on from there to the other runs.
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
from worker.logins.credential_stores import FileVault, KeychainVault, Vault

log = logging.getLogger(__name__)

Document: TypeAlias = dict[str, Any]

_LOOK_SECONDS = 0.1
_KEYCHAIN_LOOK_SECONDS = 2
# The CLIs refresh within five minutes of expiry. Inside this, a run without the refresh token waits for the keeper.
_DUE_SECONDS = 240


class Login(Struct, frozen=True):
    """How one CLI stores its login."""

    # Relative to a home folder.
    path: str
    # The keys that lead to the refresh token, if redeeming it ends it.
    refresh_token: tuple[str, ...] = ()
    expires_at: Callable[[Document], float | None] = lambda document: None
    # A variable that moves the file's folder.
    folder_variable: str | None = None
    # A variable that stands for the home folder.
    home_variable: str | None = None
    keychain_service: str | None = None
    # Keys that hold other services' logins.
    not_lent: tuple[str, ...] = ()

    def vault(self, environment: dict[str, str]) -> Vault:
        if self.folder_variable in environment:
            return FileVault(Path(environment[self.folder_variable], PurePath(self.path).name))
        if self.home_variable in environment:
            return FileVault(Path(environment[self.home_variable], self.path))
        if self.keychain_service and (keychain := KeychainVault(self.keychain_service)).read() is not None:
            return keychain
        return FileVault(Path.home() / self.path)

    def token_in(self, document: Document | None) -> object:
        found: Any = document
        for key in self.refresh_token:
            found = found.get(key) if isinstance(found, dict) else None
        return found

    def is_due(self, document: Document | None) -> bool:
        expiry = self.expires_at(document) if document else None
        return bool(self.refresh_token and expiry and expiry < time.time() + _DUE_SECONDS)

    def lendable(self, document: Document, *, to_keeper: bool) -> Document:
        lent = {key: value for key, value in document.items() if key not in self.not_lent}
        if self.refresh_token and not to_keeper and self.token_in(lent):
            holder, token = self.refresh_token
            lent[holder] = lent[holder] | {token: ""}
        return lent


class Loan:
    """One run's copy of a login."""

    def __init__(self, login: Login, vault: Vault, scratch: Scratch, keeper_lock: Path, stack: ExitStack) -> None:
        self._login = login
        self._vault = vault
        self._take_lock = partial(locks.take, keeper_lock, stack)
        self._record = FileVault(scratch.lent_login)
        self._name = PurePath(login.path).name
        # The run can replace any name in its home with a link, so its folder is opened once, and never through one.
        self._folder = os.open(scratch.home, os.O_RDONLY)
        stack.callback(os.close, self._folder)
        for part in PurePath(login.path).parent.parts:
            with suppress(FileExistsError):
                os.mkdir(part, 0o700, dir_fd=self._folder)
            self._folder = os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=self._folder)
            stack.callback(os.close, self._folder)
        # Kept on disk too, so that recovery can return what a run refreshed just before its worker died.
        self._lent = _parse(self._record.read())
        self._real: Document | None = None
        self._real_read_at = -float("inf")
        self._is_keeper = False

    @classmethod
    async def open(
        cls, login: Login, environment: dict[str, str], scratch: Scratch, keeper_lock: Path, stack: AsyncExitStack
    ) -> Self:
        """When `stack` closes, whatever the CLI has refreshed is given back."""
        vault = await anyio.to_thread.run_sync(login.vault, environment)
        loan = cls(login, vault, scratch, keeper_lock, stack.enter_context(ExitStack()))
        stack.push_async_callback(loan._end)
        return loan

    async def until_usable(self) -> None:
        await anyio.to_thread.run_sync(self._exchange)
        while not self._is_keeper and self._login.is_due(self._real):
            await anyio.sleep(_LOOK_SECONDS)
            await anyio.to_thread.run_sync(self._exchange)

    async def keep_in_step(self) -> NoReturn:
        while True:
            await anyio.sleep(_LOOK_SECONDS)
            with suppress(OSError):
                await anyio.to_thread.run_sync(self._exchange)

    async def _end(self) -> None:
        with anyio.CancelScope(shield=True):
            try:
                await anyio.to_thread.run_sync(self._give_back)
            except OSError as error:
                log.warning("A refreshed login could not be saved, so its CLI may ask you to log in again: %s", error)

    # Everything below blocks, and runs on a thread.

    def _give_back(self) -> bool:
        """Hand the user what the CLI refreshed. Returns False while the copy is half written."""
        copy = _parse(self._read_copy())
        if self._lent is None or copy == self._lent:
            return True
        if copy is None:
            return False
        real = self._read_real()
        # A CLI that failed to refresh empties its login, and the user may have logged in or out since the loan.
        is_current = real is not None and self._lent in (self._login.lendable(real, to_keeper=k) for k in (True, False))
        if real is not None and is_current and (self._login.token_in(copy) or not self._login.token_in(real)):
            self._real = real | self._login.lendable(copy, to_keeper=True)
            self._vault.write(msgspec.json.encode(self._real))
        self._lent = copy
        return True

    def _exchange(self) -> None:
        if not self._give_back():
            return
        if not self._is_keeper and self._take_lock():
            self._is_keeper, self._real_read_at = True, -float("inf")
        patience = _KEYCHAIN_LOOK_SECONDS if isinstance(self._vault, KeychainVault) else 0
        real = self._real if time.monotonic() < self._real_read_at + patience else self._read_real()
        if real is not None and (wanted := self._login.lendable(real, to_keeper=self._is_keeper)) != self._lent:
            content = msgspec.json.encode(wanted)
            files.replace_in(self._folder, self._name, content)
            self._record.write(content)
            self._lent = wanted

    def _read_real(self) -> Document | None:
        self._real, self._real_read_at = _parse(self._vault.read()), time.monotonic()
        return self._real

    def _read_copy(self) -> bytes | None:
        with suppress(OSError), files.open_untrusted(self._name, folder=self._folder) as file:
            return file.read(MIB)
        return None


def _parse(content: bytes | None) -> Document | None:
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(content or b"", type=Document)
    return None
