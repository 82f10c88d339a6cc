"""Listing the consent that could still be spent, and taking it back."""

from msgspec import Struct

from shared.base.clock import Instant
from shared.base.errors import Code, Refusal
from shared.consent import approvals
from shared.consent.approvals import APPROVALS, Approval, ApprovalState
from shared.records.context import RuleContext
from shared.records.workers import RunSite
from shared.records.workspaces import Workspaces
from shared.store import Filter, Tx
from shared.tasks import lifecycle, rows, trust
from shared.tasks.model import Task
from shared.tasks.trust import Trust

# A task's consent is read from the task's own row, because a recurring task outlasts the approval that gave it.
_UNSPENT_CALL = "task_id IS NULL AND state IN ('pending', 'granted') AND expires_at > ?"
_AUTHORIZED_TASK = "status = 'queued' AND authorized_digest = digest"


class UnspentConsent(Struct, frozen=True):
    """An approval of a call, a queued task that a person has allowed to run, or trust in a repository."""

    id: str
    operation: str
    state: ApprovalState
    title: str
    workspace: str
    created_at: Instant
    expires_at: Instant | None


def unspent(
    tx: Tx, workspaces: Workspaces, after: tuple[Instant, str], limit: int, now: Instant
) -> list[UnspentConsent]:
    """Return the unspent approvals of calls, the authorized queued tasks and all trust, oldest first."""
    where = Filter().add_any("workspace", workspaces).add("(created_at, id) > (?, ?)", *after)
    order = "ORDER BY created_at, id LIMIT ?"
    calls = APPROVALS.all(tx, f"{where} AND {_UNSPENT_CALL} {order}", *where.parameters, now, limit)
    tasks = rows.TASKS.all(tx, f"{where} AND {_AUTHORIZED_TASK} {order}", *where.parameters, limit)
    trusts = trust.TRUSTS.all(tx, f"WHERE (created_at, id) > (?, ?) {order}", *after, limit)
    items = [*map(_unspent_call, calls), *map(_unspent_task, tasks), *map(_standing_trust, trusts)]
    return sorted(items, key=lambda item: (item.created_at, item.id))[:limit]


def revoke(tx: Tx, prefix: str, site: RunSite, context: RuleContext) -> Approval | Task | Trust:
    """Take back the consent whose approval id or task id has this prefix. A call is denied, and a task waits again."""
    where = Filter().add_prefix("id", prefix.lower())
    calls = APPROVALS.all(tx, f"{where} AND {_UNSPENT_CALL} LIMIT 2", *where.parameters, context.now)
    id_matches = f"id IN (SELECT id FROM tasks {where} UNION SELECT task_id FROM approvals {where})"
    tasks = rows.TASKS.all(
        tx, f"WHERE {id_matches} AND {_AUTHORIZED_TASK} LIMIT 2", *where.parameters, *where.parameters
    )
    trusts = trust.TRUSTS.all(tx, f"{where} LIMIT 2", *where.parameters)
    matches = len(calls) + len(tasks) + len(trusts)
    if matches != 1:
        raise Refusal(Code.TASK_AMBIGUOUS if matches else Code.NOTHING_TO_REVOKE)
    if trusts:
        revoke_trust(tx, trusts[0], site, context)
        return trusts[0]
    if calls:
        approvals.deny(tx, calls[0], context)
        return calls[0]
    for approval in APPROVALS.all(tx, "WHERE task_id = ? AND state = 'granted'", tasks[0].id):
        approvals.deny(tx, approval, context)
    return lifecycle.withdraw_consent(tx, tasks[0], "Its consent was revoked.", site, context)


def revoke_trust(tx: Tx, given: Trust, site: RunSite, context: RuleContext) -> None:
    """End trust in a repository.

    A claim would judge its queued tasks again, but they should say at once that they wait.
    """
    trust.end(tx, given, context.now)
    clauses = "WHERE status = 'queued' AND risk_reason = ? AND runs_on = ?"
    for task in rows.TASKS.all(tx, clauses, trust.COVERED, tx.machine):
        if not task.unknown_settings:
            lifecycle.reassess(tx, task, site, context)


def _standing_trust(given: Trust) -> UnspentConsent:
    terms = given.terms
    extras = []
    if terms.hosts:
        extras.append(f"the hosts {', '.join(terms.hosts)}")
    if terms.included:
        extras.append(f"the files {', '.join(terms.included)}")
    if terms.web_search:
        extras.append("web search")
    return UnspentConsent(
        id=given.id,
        operation="workspace.trust",
        state=ApprovalState.GRANTED,
        title=f"{given.root} (with {'; '.join(extras)})" if extras else given.root,
        workspace=given.root,
        created_at=given.created_at,
        expires_at=None,
    )


def _unspent_call(approval: Approval) -> UnspentConsent:
    return UnspentConsent(
        id=approval.id,
        operation=approval.operation,
        state=approval.state,
        title=approval.title,
        workspace=approval.workspace,
        created_at=approval.created_at,
        expires_at=approval.expires_at,
    )


def _unspent_task(task: Task) -> UnspentConsent:
    return UnspentConsent(
        id=task.id,
        operation="task.authorize_run",
        state=ApprovalState.GRANTED,
        title=task.title,
        workspace=task.workspace,
        created_at=task.created_at,
        expires_at=None,
    )
