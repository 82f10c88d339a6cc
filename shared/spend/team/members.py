"""The people of a team: their roles, their invitations and their logins."""

from typing import Literal, TypeAlias, get_args

from shared.base import ids
from shared.base.clock import DAY, Instant
from shared.base.errors import Code, Refusal
from shared.spend import changes
from shared.store import Record, Table, Tx

INVITATION_LIFE = 7 * DAY
LOGIN_LIFE = 30 * DAY
SHORTEST_PASSWORD = 12

# The roles are ordered from the least to the most privileged.
Role: TypeAlias = Literal["member", "admin", "owner"]


class Member(Record, frozen=True):
    id: str
    email: str
    name: str | None
    role: Role
    password_hash: str
    joined_at: Instant


class Invitation(Record, frozen=True):
    id: str
    digest: str
    email: str
    role: Role
    invited_by: str
    expires_at: Instant


MEMBERS = Table("members", Member)
INVITATIONS = Table("invitations", Invitation)


def outranks(role: Role, other: Role) -> bool:
    return get_args(Role).index(role) > get_args(Role).index(other)


def find_by_email(tx: Tx, email: str) -> Member | None:
    return MEMBERS.first(tx, "WHERE email = ?", email.lower())


def invitation_to(tx: Tx, email: str) -> Invitation | None:
    return INVITATIONS.first(tx, "WHERE email = ?", email.lower())


def invite(tx: Tx, email: str, role: Role, digest: str, invited_by: str, now: Instant) -> Invitation:
    """Create an invitation, replacing any earlier one for that address."""
    if find_by_email(tx, email):
        raise Refusal(Code.ALREADY_A_MEMBER)
    if INVITATIONS.first(tx, "WHERE digest = ?", digest):
        raise Refusal(Code.INVALID_ARGUMENTS, "arguments.digest: that of a new secret.")
    remove(tx, email)
    invitation = Invitation(
        id=ids.random_id(),
        digest=digest,
        email=email.lower(),
        role=role,
        invited_by=invited_by,
        expires_at=now + INVITATION_LIFE,
    )
    INVITATIONS.insert(tx, invitation)
    return invitation


def join(tx: Tx, digest: str, name: str | None, password_hash: str, now: Instant) -> Member:
    """Use up an invitation, and create its member."""
    invitation = INVITATIONS.first(tx, "WHERE digest = ? AND expires_at > ?", digest, now)
    if invitation is None:
        raise Refusal(Code.INVALID_TOKEN, "An invitation works once, for seven days. Ask for another.")
    remove(tx, invitation.email)
    member = Member(
        id=ids.random_id(),
        email=invitation.email,
        name=name,
        role=invitation.role,
        password_hash=password_hash,
        joined_at=now,
    )
    MEMBERS.insert(tx, member)
    changes.record(tx, "member.join", member.id, {"email": member.email, "role": member.role}, member.id, now)
    return member


def set_role(tx: Tx, member: Member, role: Role) -> Member:
    if outranks(member.role, role):
        _withdraw_invitations_by(tx, member)
    return MEMBERS.update(tx, member, role=role)


def remove(tx: Tx, email: str) -> None:
    """Remove everything that an address has: its invitation, or its membership and its logins."""
    tx.execute("DELETE FROM invitations WHERE email = ?", email.lower())
    member = find_by_email(tx, email)
    if member:
        _withdraw_invitations_by(tx, member)
        tx.execute("DELETE FROM logins WHERE member_id = ?", member.id)
        tx.execute("DELETE FROM members WHERE id = ?", member.id)


def _withdraw_invitations_by(tx: Tx, member: Member) -> None:
    """Delete the invitations that a member made. The member knows their tokens, and could regain access with one."""
    tx.execute("DELETE FROM invitations WHERE invited_by = ?", member.id)


def sign_in(tx: Tx, member_id: str, digest: str, now: Instant) -> None:
    tx.execute("DELETE FROM logins WHERE expires_at <= ?", now)
    # The member may have been removed while their password was being checked.
    sql = "INSERT INTO logins (digest, member_id, expires_at) SELECT ?, id, ? FROM members WHERE id = ?"
    if not tx.execute(sql, digest, now + LOGIN_LIFE, member_id):
        raise Refusal(Code.AUTHENTICATION_FAILED)


def sign_out(tx: Tx, digest: str, now: Instant) -> None:
    tx.execute("DELETE FROM logins WHERE digest = ?", digest)


def authenticate(tx: Tx, digest: str, now: Instant) -> Member | None:
    """Return the member whose unexpired login has this digest, if there is one."""
    return MEMBERS.first(
        tx, "WHERE id = (SELECT member_id FROM logins WHERE digest = ? AND expires_at > ?)", digest, now
    )
