"""The credentials that are not a stored login: an API key behind a placeholder, and a token that the owner gave."""

import hmac
import secrets
import subprocess
import time
from collections.abc import Callable

import anyio

from worker.logins.access import ModelKey
from worker.proxy.apis.base import CallRefused, RefusalKind

# Claude Code keeps a helper's answer for this long too.
_HELPER_KEPT_SECONDS = 300
_HELPER_SECONDS = 30


def is_same_token(presented: str, expected: str) -> bool:
    return hmac.compare_digest(presented.encode(), expected.encode())


def bearer(token: str) -> dict[str, str]:
    return {"authorization": f"Bearer {token}"}


class HiddenKey:
    """An API key that stays outside the sandbox. The run presents a placeholder, which is useless after it."""

    def __init__(self, key: ModelKey, variables: dict[str, str], on_secret: Callable[[str], None]) -> None:
        """A helper is run with `variables`, and `on_secret` is told of each key that it prints."""
        self.placeholder = f"solar-placeholder-{secrets.token_hex(16)}"
        self._key = key
        self._variables = variables
        self._on_secret = on_secret
        self._value = key.value
        self._stale_at = 0.0
        self._asking = anyio.Lock(fast_acquire=True)

    def accepts(self, token: str) -> bool:
        return is_same_token(token, self.placeholder)

    async def headers_for(self, token: str) -> dict[str, str]:
        if self._key.helper:
            async with self._asking:
                if self._stale_at <= time.monotonic():
                    self._value = await self._run_helper()
                    self._stale_at = time.monotonic() + _HELPER_KEPT_SECONDS
                    self._on_secret(self._value)
        headers = dict.fromkeys(self._key.headers, self._value)
        if "authorization" in headers:
            headers |= bearer(self._value)
        return headers

    async def renew(self) -> None:
        self._stale_at = 0

    async def _run_helper(self) -> str:
        problem = f"gave no answer in {_HELPER_SECONDS} s"
        with anyio.move_on_after(_HELPER_SECONDS):
            try:
                done = await anyio.run_process(
                    self._key.helper, stdin=subprocess.DEVNULL, env=self._variables, cwd="/", check=False
                )
            except OSError as error:
                problem = f"could not be started: {error.strerror}"
            else:
                value = done.stdout.decode(errors="replace").strip()
                if done.returncode == 0 and value and value.isprintable():
                    return value
                problem = f"printed no key, and exited with status {done.returncode}"
        raise CallRefused(RefusalKind.POLICY, f"Authentication failed: the command that gives the API key {problem}.")


class ForwardedToken:
    """A subscription's token that the owner passes in a variable. The CLI presents it, and it goes on unchanged."""

    def __init__(self, token: str) -> None:
        self._token = token

    def accepts(self, token: str) -> bool:
        return is_same_token(token, self._token)

    async def headers_for(self, token: str) -> dict[str, str]:
        return bearer(token)

    async def renew(self) -> None:
        """There is no newer one to look for."""
