"""Who can use the ledger: this machine's owner, and those who were invited to `solar serve`."""

import os
import pwd
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Self, TypeAlias

from msgspec import Meta, Struct

from gateway.calls.arguments import Arguments
from gateway.calls.call import Call
from gateway.operations.spend.alerts import ACCOUNT_ID
from gateway.operations.spend.change_log import OWNER_ID, actor_of, log_change
from gateway.operations.spend.tools import owner_write, read_tool
from shared.base.clock import to_datetime
from shared.base.errors import Code, Refusal
from shared.spend import projects
from shared.spend.team import members
from shared.spend.team.members import INVITATIONS, MEMBERS, Role
from shared.store import Tx

# The caller makes a secret and sends only its digest, so that no reply or journal entry ever holds a secret.
Digest: TypeAlias = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}$(?!\n)", description="The secret's SHA-256.")]
Email: TypeAlias = Annotated[
    str, Meta(max_length=254, pattern=r"^[^\s@\x00-\x1f]+@[^\s@\x00-\x1f]+$(?!\n)", description="An email address.")
]


def account_created_at(tx: Tx) -> datetime:
    """Return when the account began, which is when its default project was made."""
    return to_datetime(projects.get(tx, None).created_at)


class MemberItem(Struct, kw_only=True):
    user_id: str = OWNER_ID
    email: str | None = None
    name: str | None
    role: Role = "owner"
    joined_at: datetime

    @classmethod
    def of(cls, member: members.Member) -> Self:
        joined_at = to_datetime(member.joined_at)
        return cls(user_id=member.id, email=member.email, name=member.name, role=member.role, joined_at=joined_at)


def _machine_owner(tx: Tx) -> MemberItem:
    name = None
    with suppress(KeyError):
        name = pwd.getpwuid(os.getuid()).pw_name
    return MemberItem(name=name, joined_at=account_created_at(tx))


class MemberList(Struct):
    members: list[MemberItem]


@read_tool("list_team_members", "team.members")
def list_members(tx: Tx, args: Arguments, call: Call) -> MemberList:
    """List who can use the ledger."""
    invited = [MemberItem.of(member) for member in MEMBERS.all(tx, "ORDER BY joined_at, id")]
    # Members are not shown the machine's owner, who has no login and whose user name is private.
    return MemberList(invited if call.caller.member else [_machine_owner(tx), *invited])


class ProjectRef(Struct):
    id: str
    name: str


class CallerIdentity(Struct, kw_only=True):
    auth_type: str = "local"
    auth_source: str = "file_permissions"
    configured_project: str | None
    account_id: str = ACCOUNT_ID
    your_role: Role
    seats_used: int
    seat_limit: int | None = None
    user: MemberItem
    projects: list[ProjectRef]
    hint: str | None


@read_tool("get_whoami", "whoami")
def whoami(tx: Tx, args: Arguments, call: Call) -> CallerIdentity:
    """Read who the caller is to the ledger, and which project is selected."""
    selected = projects.find(tx, call.project)
    member = call.caller.member
    user = MemberItem.of(member) if member else _machine_owner(tx)
    return CallerIdentity(
        configured_project=selected.id if selected else None,
        your_role=user.role,
        seats_used=len(list_members(tx, args, call).members),
        user=user,
        projects=[ProjectRef(project.id, project.name) for project in projects.list_all(tx)],
        hint=None if member else "This ledger is on this machine. Whoever can open its files is its owner.",
    )


class InvitationItem(Struct):
    id: str
    invited_email: str
    invited_role: Role
    expires_at: datetime
    # Solar sends no email. Whoever invites passes the token on.
    delivery_status: str = "not_sent"

    @classmethod
    def of(cls, invitation: members.Invitation) -> Self:
        return cls(invitation.id, invitation.email, invitation.role, to_datetime(invitation.expires_at))


class InvitationList(Struct):
    invitations: list[InvitationItem]


@read_tool("list_team_invites", "team.invites")
def list_invites(tx: Tx, args: Arguments, call: Call) -> InvitationList:
    """List the invitations that nobody has accepted, expired ones too."""
    invitations = INVITATIONS.all(tx, "ORDER BY expires_at, id")
    return InvitationList([InvitationItem.of(invitation) for invitation in invitations])


class MemberRef(Arguments, frozen=True, kw_only=True):
    email: Email


class RoleAssignment(MemberRef, frozen=True, kw_only=True):
    role: Role = "member"


class InviteMember(RoleAssignment, frozen=True, kw_only=True):
    digest: Digest


@owner_write("team.invite", Code.ALREADY_A_MEMBER, Code.FORBIDDEN)
def invite_member(tx: Tx, args: InviteMember, call: Call) -> InvitationItem:
    """Let the holder of a token join, once and within seven days."""
    earlier = members.invitation_to(tx, args.email)
    _require_rank(call, args.role, earlier.role if earlier else args.role)
    invitation = members.invite(tx, args.email, args.role, args.digest, actor_of(call), call.now)
    _log_member_change(tx, "member.invite", invitation.id, invitation, call)
    return InvitationItem.of(invitation)


@owner_write("team.set_role", Code.MEMBER_NOT_FOUND, Code.FORBIDDEN)
def set_role(tx: Tx, args: RoleAssignment, call: Call) -> MemberItem:
    """Change what a member may do, from their next request on."""
    member = members.find_by_email(tx, args.email)
    if member is None:
        raise Refusal(Code.MEMBER_NOT_FOUND)
    _require_rank(call, member.role, args.role)
    member = members.set_role(tx, member, args.role)
    _log_member_change(tx, "member.set_role", member.id, member, call)
    return MemberItem.of(member)


class MemberRemoved(Struct):
    email: str


@owner_write("team.remove", Code.MEMBER_NOT_FOUND, Code.FORBIDDEN)
def remove_member(tx: Tx, args: MemberRef, call: Call) -> MemberRemoved:
    """End a member's logins and place, or withdraw an invitation. Keys belong to projects, and stay."""
    person = members.find_by_email(tx, args.email) or members.invitation_to(tx, args.email)
    if person is None:
        raise Refusal(Code.MEMBER_NOT_FOUND)
    _require_rank(call, person.role)
    members.remove(tx, person.email)
    _log_member_change(tx, "member.remove", person.id, person, call)
    return MemberRemoved(person.email)


def _require_rank(call: Call, *roles: Role) -> None:
    """Refuse a member who would give or take away a role above their own."""
    member = call.caller.member
    if member and any(members.outranks(role, member.role) for role in roles):
        raise Refusal(Code.FORBIDDEN)


def _log_member_change(
    tx: Tx, action: str, target_id: str, person: members.Member | members.Invitation, call: Call
) -> None:
    log_change(tx, action, target_id, {"email": person.email, "role": person.role}, call)
