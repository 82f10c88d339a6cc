"""The operations with which the operator lists, decides and revokes approvals. No MCP client is offered them."""

from datetime import datetime
from typing import Self

from msgspec import Struct

from gateway.calls import paging
from gateway.calls.arguments import Arguments
from gateway.calls.call import Call
from gateway.operations import declare
from gateway.operations.fields import Cursor, Id, PageLimit
from shared.base.clock import to_datetime
from shared.base.errors import Code
from shared.base.money import usd
from shared.consent import approvals, revocation
from shared.store import Tx
from shared.tasks.model import Risk, Task
from shared.tasks.summary import TaskState

_LOOKUP_REFUSALS = (Code.NOTHING_PENDING, Code.TASK_AMBIGUOUS, Code.TASK_CHANGED, Code.TASK_STATE_REFUSED)


class ListApprovals(Arguments, frozen=True, kw_only=True):
    limit: PageLimit = 50
    cursor: Cursor | None = None

    @property
    def after(self) -> tuple[int, str]:
        """The time and id of the previous page's last item."""
        return paging.decode_cursor(self.cursor, tuple[int, str]) if self.cursor else (0, "")


class TaskStakes(Struct):
    """What a person weighs before letting a task run."""

    provider: str
    risk: Risk
    risk_reason: str
    # The most that one run may cost. It is None for a shell script, which costs nothing.
    cap_usd: float | None

    @classmethod
    def of(cls, task: Task) -> Self:
        return cls(
            provider=task.known_spec.provider,
            risk=task.risk,
            risk_reason=task.risk_reason,
            cap_usd=usd(task.cap_nanodollars),
        )


class PendingItem(Struct):
    id: str
    operation: str
    title: str
    workspace: str
    since: datetime
    expires_at: datetime | None
    # This is None for a call that is not about running a task.
    stakes: TaskStakes | None

    @classmethod
    def of(cls, item: approvals.PendingConsent) -> Self:
        return cls(
            id=item.id,
            operation=item.operation,
            title=item.title,
            workspace=item.workspace,
            since=to_datetime(item.since),
            expires_at=to_datetime(item.expires_at),
            stakes=TaskStakes.of(item.task) if item.task else None,
        )


class PendingList(Struct):
    pending: list[PendingItem]
    next_cursor: str | None


@declare.read("approval.list", roles=declare.OPERATOR_ONLY)
def list_pending(tx: Tx, args: ListApprovals, call: Call) -> PendingList:
    """List the tasks and calls that wait for a person, oldest first."""
    pending = approvals.pending(tx, args.after, args.limit + 1, call.now)
    items, next_cursor = paging.page(pending, args.limit, PendingItem.of, lambda item: (item.since, item.id))
    return PendingList(items, next_cursor)


class ApprovalRef(Arguments, frozen=True, kw_only=True):
    id: Id


class ApprovalDetail(Struct):
    id: str
    digest: str
    content: str
    pending: PendingItem


@declare.read("approval.show", refusals=_LOOKUP_REFUSALS, roles=declare.OPERATOR_ONLY)
def show_approval(tx: Tx, args: ApprovalRef, call: Call) -> ApprovalDetail:
    """Read the whole of what waits under a task's id or an approval's."""
    item = approvals.find_pending(tx, args.id, call.now)
    return ApprovalDetail(item.id, item.digest, item.content, PendingItem.of(item))


class DecideApproval(ApprovalRef, frozen=True, kw_only=True):
    digest: Id


class ApprovalDecision(Struct):
    id: str
    approved: bool
    task: TaskState | None


@declare.write("approval.grant", refusals=_LOOKUP_REFUSALS, roles=declare.OPERATOR_ONLY)
def grant_approval(tx: Tx, args: DecideApproval, call: Call) -> ApprovalDecision:
    """Record a person's yes to the content with this digest. A waiting task then starts."""
    task = approvals.decide(tx, args.id, args.digest, True, call)
    return ApprovalDecision(args.id, approved=True, task=task)


@declare.write("approval.deny", refusals=_LOOKUP_REFUSALS, roles=declare.OPERATOR_ONLY)
def deny_approval(tx: Tx, args: DecideApproval, call: Call) -> ApprovalDecision:
    """Record a person's no to the content with this digest. A waiting task returns to draft."""
    task = approvals.decide(tx, args.id, args.digest, False, call)
    return ApprovalDecision(args.id, approved=False, task=task)


class UnspentItem(Struct):
    id: str
    operation: str
    state: str
    title: str
    workspace: str
    expires_at: datetime | None

    @classmethod
    def of(cls, item: revocation.UnspentConsent) -> Self:
        return cls(
            id=item.id,
            operation=item.operation,
            state=item.state,
            title=item.title,
            workspace=item.workspace,
            expires_at=to_datetime(item.expires_at),
        )


class UnspentList(Struct):
    approvals: list[UnspentItem]
    next_cursor: str | None


@declare.read("approval.unspent", roles=declare.OPERATOR_ONLY)
def list_unspent(tx: Tx, args: ListApprovals, call: Call) -> UnspentList:
    """List the approvals that could still be spent, the queued tasks that have consent, and trust, oldest first."""
    unspent = revocation.unspent(tx, call.visible_workspaces(tx), args.after, args.limit + 1, call.now)
    items, next_cursor = paging.page(unspent, args.limit, UnspentItem.of, lambda item: (item.created_at, item.id))
    return UnspentList(items, next_cursor)


class ApprovalRevoked(Struct):
    id: str
    task: TaskState | None


@declare.write("approval.revoke", refusals=(Code.NOTHING_TO_REVOKE, Code.TASK_AMBIGUOUS), roles=declare.OPERATOR_ONLY)
def revoke_approval(tx: Tx, args: ApprovalRef, call: Call) -> ApprovalRevoked:
    """Take back an approval that has not been spent. A queued task then waits for consent again."""
    revoked = revocation.revoke(tx, args.id, call.run_site(tx), call)
    if isinstance(revoked, Task):
        return ApprovalRevoked(revoked.id, TaskState.of(revoked, call))
    return ApprovalRevoked(revoked.id, None)
