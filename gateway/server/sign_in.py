"""Joining with an invitation, and signing in and out."""

import hashlib
import hmac
import secrets
import unicodedata
from collections import deque
from typing import Annotated

import anyio
from msgspec import Meta, Struct
from starlette.requests import Request
from starlette.responses import Response

from gateway.calls import arguments
from gateway.operations.fields import line
from gateway.operations.spend.team import Email
from gateway.server import access, messages
from shared.base.clock import MINUTE, Instant
from shared.base.errors import Code, Refusal
from shared.base.limits import KIB, MIB
from shared.spend.team import digest_of, members, new_secret
from shared.spend.team.members import SHORTEST_PASSWORD
from shared.store import Store

_BODY_BYTES = 16 * KIB
_WINDOW = 15 * MINUTE
_FAILURES_PER_EMAIL = 5
# A whole office may share one address.
_FAILURES_PER_ADDRESS = 25
# Past this many in the window, everyone waits. It bounds the memory that strangers can take.
_FAILURES_IN_ALL = 10_000
# Each takes 32 MiB and a core.
_HASHES_AT_ONCE = 2


class _SignIn(Struct):
    email: Email
    password: Annotated[str, Meta(max_length=1024)]


class _Join(Struct):
    token: Annotated[str, Meta(max_length=200)]
    password: Annotated[str, Meta(min_length=SHORTEST_PASSWORD, max_length=1024)]
    name: Annotated[str, line(100)] | None = None


class _Attempt(Struct, frozen=True):
    at: Instant
    address: str
    email: str | None


class SignIn:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._failures: deque[_Attempt] = deque()
        self._hashing = anyio.CapacityLimiter(_HASHES_AT_ONCE)

    async def sign_in(self, request: Request) -> Response:
        given = arguments.decode(await messages.body_of(request, _BODY_BYTES), _SignIn, root="body")
        attempt = self._admit(request, given.email.lower())
        member = await self._store.read_inline(members.with_email, given.email)
        # An address that nobody has takes as long to refuse.
        expected = member.password_hash if member else "00:"
        found = await self._hash(given.password, bytes.fromhex(expected.partition(":")[0]))
        if member is None or not hmac.compare_digest(found, expected):
            raise Refusal(Code.AUTHENTICATION_FAILED)
        return await self._welcome(request, member.id, attempt)

    async def join(self, request: Request) -> Response:
        given = arguments.decode(await messages.body_of(request, _BODY_BYTES), _Join, root="body")
        attempt = self._admit(request, None)
        password_hash = await self._hash(given.password, secrets.token_bytes(16))
        member = await self._store.write(members.join, digest_of(given.token.strip()), given.name, password_hash)
        return await self._welcome(request, member.id, attempt)

    async def sign_out(self, request: Request) -> Response:
        digest = digest_of(access.token_in(request.headers.get("authorization")))
        if await self._store.read_inline(members.presented, digest, self._store.now()):
            await self._store.write(members.sign_out, digest)
        return messages.respond(request, 200, {})

    def _admit(self, request: Request, email: str | None) -> _Attempt:
        """An attempt counts as failed until it has succeeded, so that many at once get no more guesses."""
        attempt = _Attempt(self._store.now(), request.client.host if request.client else "", email)
        while self._failures and self._failures[0].at <= attempt.at - _WINDOW:
            self._failures.popleft()
        if (
            len(self._failures) >= _FAILURES_IN_ALL
            or sum(earlier.address == attempt.address for earlier in self._failures) >= _FAILURES_PER_ADDRESS
            or (email and sum(earlier.email == email for earlier in self._failures) >= _FAILURES_PER_EMAIL)
        ):
            raise Refusal(Code.RATE_LIMITED)
        self._failures.append(attempt)
        return attempt

    async def _welcome(self, request: Request, member_id: str, attempt: _Attempt) -> Response:
        if attempt in self._failures:
            self._failures.remove(attempt)
        await self._store.write(members.sign_in, member_id, digest_of(token := new_secret("sl_")))
        # A login is never renewed, and says so by being its own refresh token.
        return messages.respond(request, 200, {"access_token": token, "refresh_token": token, "token_type": "bearer"})

    async def _hash(self, password: str, salt: bytes) -> str:
        # Keyboards differ in how they spell an accent.
        typed = unicodedata.normalize("NFKC", password).encode()
        key = await anyio.to_thread.run_sync(
            lambda: hashlib.scrypt(typed, salt=salt, n=2**15, r=8, p=3, maxmem=64 * MIB), limiter=self._hashing
        )
        return f"{salt.hex()}:{key.hex()}"
