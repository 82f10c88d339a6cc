"""Who a request is from, and whether they may use its route."""

from gateway.calls.call import Caller, Role
from shared.base.clock import Instant
from shared.base.errors import Code, Refusal
from shared.spend import projects
from shared.spend.remote.credentials import KEY_PREFIX
from shared.spend.remote.route import RequiredCredential
from shared.spend.team import digest_of, keys, members
from shared.store import Tx


def bearer_token(authorization: str | None) -> str:
    scheme, _, token = (authorization or "").partition(" ")
    if scheme.lower() != "bearer" or not token.strip():
        raise Refusal(Code.AUTHENTICATION_REQUIRED)
    return token.strip()


def authenticate(tx: Tx, token: str, needs: RequiredCredential, project: str | None, now: Instant) -> Caller:
    """Return the caller that a token stands for, or refuse if the token may not use the route.

    `project` is the project in the URL's path. The caller for a key always has the key's own project, so no handler can
    be led to another.
    """
    if token.startswith(KEY_PREFIX):
        key = keys.authenticate(tx, digest_of(token), now)
        if key is None:
            raise Refusal(Code.AUTHENTICATION_FAILED)
        key_project = projects.get(tx, key.project_id)
        names_another_project = project is not None and project.lower() not in (key_project.id, key_project.name)
        if needs.kind == "login" or names_another_project:
            raise Refusal(Code.FORBIDDEN)
        if needs is RequiredCredential.FULL_KEY and key.scope != "full":
            raise Refusal(Code.READ_ONLY_KEY)
        return Caller(Role.TEAM_MEMBER, "http", workspace=key.id, project=key_project.id, key=key)
    member = members.authenticate(tx, digest_of(token), now)
    if member is None:
        raise Refusal(Code.AUTHENTICATION_FAILED)
    role = Role.TEAM_MEMBER if member.role == "member" else Role.TEAM_ADMIN
    if needs.kind == "key" or (needs is RequiredCredential.ADMIN and role is not Role.TEAM_ADMIN):
        raise Refusal(Code.FORBIDDEN)
    return Caller(role, "http", workspace=member.id, project=project or projects.DEFAULT_ID, member=member)
