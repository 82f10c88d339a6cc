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
# After this many failures in the window, everyone must wait. This bounds the memory that strangers can take.
_FAILURES_IN_ALL = 10_000
# Each password hash takes 32 MiB and a core.
_HASHES_AT_ONCE = 2


class _SignInBody(Struct):
    email: Email
    password: Annotated[str, Meta(max_length=1024)]


class _JoinBody(Struct):
    token: Annotated[str, Meta(max_length=200)]
    password: Annotated[str, Meta(min_length=SHORTEST_PASSWORD, max_length=1024)]
    name: Annotated[str, line(100)] | None = None


class _SignInAttempt(Struct, frozen=True):
    at: Instant
    address: str
    email: str | None


class SignIn:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._failures: deque[_SignInAttempt] = deque()
        self._hash_limiter = anyio.CapacityLimiter(_HASHES_AT_ONCE)

    async def sign_in(self, request: Request) -> Response:
        body = arguments.decode(await messages.read_body(request, _BODY_BYTES), _SignInBody, root="body")
        attempt = self._admit(request, body.email.lower())
        member = await self._store.read_inline(members.find_by_email, body.email)
        # The password is hashed even for an unknown email address, so that refusing one takes just as long.
        expected_hash = member.password_hash if member else "00:"
        salt = bytes.fromhex(expected_hash.partition(":")[0])
        actual_hash = await self._hash(body.password, salt)
        if member is None or not hmac.compare_digest(actual_hash, expected_hash):
            raise Refusal(Code.AUTHENTICATION_FAILED)
        return await self._issue_token(request, member.id, attempt)

    async def join(self, request: Request) -> Response:
        body = arguments.decode(await messages.read_body(request, _BODY_BYTES), _JoinBody, root="body")
        attempt = self._admit(request, None)
        password_hash = await self._hash(body.password, secrets.token_bytes(16))
        member = await self._store.write(members.join, digest_of(body.token.strip()), body.name, password_hash)
        return await self._issue_token(request, member.id, attempt)

    async def sign_out(self, request: Request) -> Response:
        digest = digest_of(access.bearer_token(request.headers.get("authorization")))
        if await self._store.read_inline(members.authenticate, digest, self._store.now()):
            await self._store.write(members.sign_out, digest)
        return messages.respond(request, 200, {})

    def _admit(self, request: Request, email: str | None) -> _SignInAttempt:
        """Record an attempt, or refuse it if too many have failed lately.

        An attempt counts as failed until it has succeeded, so that sending many at once gains no more guesses.
        """
        address = request.client.host if request.client else ""
        attempt = _SignInAttempt(self._store.now(), address, email)
        while self._failures and self._failures[0].at <= attempt.at - _WINDOW:
            self._failures.popleft()
        if self._has_too_many_failures(address, email):
            raise Refusal(Code.RATE_LIMITED)
        self._failures.append(attempt)
        return attempt

    def _has_too_many_failures(self, address: str, email: str | None) -> bool:
        if len(self._failures) >= _FAILURES_IN_ALL:
            return True
        if sum(1 for failure in self._failures if failure.address == address) >= _FAILURES_PER_ADDRESS:
            return True
        if not email:
            return False
        return sum(1 for failure in self._failures if failure.email == email) >= _FAILURES_PER_EMAIL

    async def _issue_token(self, request: Request, member_id: str, attempt: _SignInAttempt) -> Response:
        if attempt in self._failures:
            self._failures.remove(attempt)
        token = new_secret("sl_")
        await self._store.write(members.sign_in, member_id, digest_of(token))
        # A login is never renewed. A refresh token that equals the access token tells the client so.
        return messages.respond(request, 200, {"access_token": token, "refresh_token": token, "token_type": "bearer"})

    async def _hash(self, password: str, salt: bytes) -> str:
        # Keyboards differ in how they encode an accent.
        normalized = unicodedata.normalize("NFKC", password).encode()
        key = await anyio.to_thread.run_sync(
            lambda: hashlib.scrypt(normalized, salt=salt, n=2**15, r=8, p=3, maxmem=64 * MIB),
            limiter=self._hash_limiter,
        )
        return f"{salt.hex()}:{key.hex()}"
