"""Lending a run the access token of the user's login, and nothing that outlives it.

The refresh token stays where the user's CLI keeps it. When the access token is about to expire, Solar starts that CLI
outside the sandbox, in an empty folder, and the CLI refreshes and saves its own login. A lock keeps two runs from doing
so at once, because a refresh token can be redeemed only once. Nothing that a run writes ever goes back to the user.
"""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path, PurePath
from typing import NoReturn

import anyio
import msgspec
from msgspec import Struct
from msgspec.structs import replace

from shared.base import files
from shared.processes import locks
from worker.base.scratch import Scratch
from worker.logins.keys import bearer, is_same_token
from worker.logins.logins import Login, LoginDocument

# Claude Code refreshes a login that has four minutes left, and not one that has ten.
_DUE_SECONDS = 240
# A token that the run cannot swap for a newer one should have almost all of its hour left.
_FULL_LIFE_SECONDS = 55 * 60
_LOOK_SECONDS = 15
_REFRESH_SECONDS = 60


class UsersCli(Struct, frozen=True):
    """An agent CLI as the user would start it, outside any sandbox."""

    program: list[str]
    variables: dict[str, str]
    refresh_lock: Path


class Loan:
    """One run's copy of an access token."""

    def __init__(
        self, login: Login, cli: UsersCli, scratch: Scratch, stack: ExitStack, on_secret: Callable[[str], None]
    ) -> None:
        """`on_secret` is told of each token that is lent. The loan can be used until `stack` closes."""
        self._login = login
        self._cli = cli
        self._scratch = scratch
        self._on_secret = on_secret
        self._lent: LoginDocument | None = None
        # A CLI may go on with an earlier token for as long as the vendor takes it.
        self._tokens: list[str] = []
        self._syncing = anyio.Lock(fast_acquire=True)
        # The run can replace any name in its home with a link, so its folder is opened once, and never through one.
        self._folder = os.open(scratch.home, os.O_RDONLY)
        stack.callback(os.close, self._folder)
        for part in PurePath(login.path).parent.parts:
            with suppress(FileExistsError):
                os.mkdir(part, 0o700, dir_fd=self._folder)
            self._folder = os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=self._folder)
            stack.callback(os.close, self._folder)

    @property
    def has_expired(self) -> bool:
        return self._expires_within(self._lent, 0)

    def accepts(self, token: str) -> bool:
        return any(is_same_token(token, lent) for lent in self._tokens)

    async def headers_for(self, token: str) -> dict[str, str]:
        return bearer(token)

    async def renew(self) -> None:
        """Lend the user's login as it is now, having had it refreshed first if it is due."""
        async with self._syncing:
            document = await self._read()
            if document is not None and self._login.refresh_arguments:
                document = await self._refreshed(document)
            if document is not None:
                await anyio.to_thread.run_sync(self._lend, document)

    async def keep_fresh(self) -> NoReturn:
        """Follow the user's login for as long as the run lasts. Their own CLI may refresh it at any time."""
        while True:
            await anyio.sleep(_LOOK_SECONDS)
            if self._login.home_to_refresh_in is None:
                with suppress(OSError):
                    await self.renew()

    async def _read(self) -> LoginDocument | None:
        return await anyio.to_thread.run_sync(self._login.read, self._cli.variables)

    async def _refreshed(self, document: LoginDocument) -> LoginDocument | None:
        """Return the login after any refresh that is due. If the refresh fails, it is as it was."""
        if self._login.home_to_refresh_in is not None:
            if not self._expires_within(document, _FULL_LIFE_SECONDS):
                return document
            return await self._refresh_a_copy(self._login.home_to_refresh_in(document)) or document
        if not self._expires_within(document, _DUE_SECONDS):
            return document
        async with locks.hold_when_free(self._cli.refresh_lock):
            # Another run may have had it refreshed while this one waited for the lock.
            if self._expires_within(await self._read(), _DUE_SECONDS):
                await self._run_refresh(self._cli)
        return await self._read()

    async def _refresh_a_copy(self, home_files: dict[str, LoginDocument]) -> LoginDocument | None:
        assert self._login.home_variable is not None
        # No part of the scratch folder is shown to the run unless it is mounted.
        with tempfile.TemporaryDirectory(dir=self._scratch.root) as home:
            for name, content in home_files.items():
                Path(home, name).parent.mkdir(exist_ok=True)
                Path(home, name).write_bytes(msgspec.json.encode(content))
            cli = replace(self._cli, variables=self._cli.variables | {self._login.home_variable: home})
            await self._run_refresh(cli)
            document = self._login.read(cli.variables)
        return None if self._expires_within(document, _DUE_SECONDS) else document

    async def _run_refresh(self, cli: UsersCli) -> None:
        # A CLI that is killed between redeeming its refresh token and saving the new one leaves the user logged out.
        # So neither cancelling the run nor a signal to the worker interrupts this.
        with tempfile.TemporaryDirectory() as empty, anyio.move_on_after(_REFRESH_SECONDS, shield=True):
            await anyio.run_process(
                [*cli.program, *self._login.refresh_arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd=empty,
                env=cli.variables,
                start_new_session=True,
                check=False,
            )

    def _expires_within(self, document: LoginDocument | None, seconds: float) -> bool:
        expires_at = self._login.expires_at(document) if document else None
        return expires_at is not None and expires_at < time.time() + seconds

    def _lend(self, document: LoginDocument) -> None:
        lendable = self._login.lendable(document)
        if lendable == self._lent:
            return
        token = self._login.access_token_in(lendable)
        if token is not None and token not in self._tokens:
            self._tokens.append(token)
            self._on_secret(token)
        files.replace_in(self._folder, PurePath(self._login.path).name, msgspec.json.encode(lendable))
        self._lent = lendable
