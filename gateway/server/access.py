"""Who a request is from, and whether they may use its route."""

from gateway.calls.call import Caller, Role
from shared.base.clock import Instant
from shared.base.errors import Code, Refusal
from shared.spend import projects
from shared.spend.remote.credentials import KEY_PREFIX
from shared.spend.remote.route import Needs
from shared.spend.team import digest_of, keys, members
from shared.store import Tx


def token_in(authorization: str | None) -> str:
    scheme, _, token = (authorization or "").partition(" ")
    if scheme.lower() != "bearer" or not token.strip():
        raise Refusal(Code.AUTHENTICATION_REQUIRED)
    return token.strip()


def caller(tx: Tx, token: str, needs: Needs, project: str | None, now: Instant) -> Caller:
    """`project` is the one in the path. A key's caller has the key's own, so no handler can be led to another."""
    if token.startswith(KEY_PREFIX):
        if (key := keys.presented(tx, digest_of(token), now)) is None:
            raise Refusal(Code.AUTHENTICATION_FAILED)
        own = projects.get(tx, key.project_id)
        if needs.kind == "login" or (project is not None and project.lower() not in (own.id, own.name)):
            raise Refusal(Code.FORBIDDEN)
        if needs is Needs.FULL_KEY and key.scope != "full":
            raise Refusal(Code.READ_ONLY_KEY)
        return Caller(Role.TEAM_MEMBER, "http", key.id, own.id, key=key)
    if (member := members.presented(tx, digest_of(token), now)) is None:
        raise Refusal(Code.AUTHENTICATION_FAILED)
    role = Role.TEAM_MEMBER if member.role == "member" else Role.TEAM_ADMIN
    if needs.kind == "key" or (needs is Needs.ADMIN and role is not Role.TEAM_ADMIN):
        raise Refusal(Code.FORBIDDEN)
    return Caller(role, "http", member.id, project or projects.DEFAULT_ID, member=member)
