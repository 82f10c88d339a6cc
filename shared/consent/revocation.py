"""Consent that could still be spent, and taking it back."""

from msgspec import Struct

from shared.base.clock import Instant
from shared.base.errors import Code, Refusal
from shared.consent import approvals
from shared.consent.approvals import APPROVALS, Approval, ApprovalState
from shared.records.context import RuleContext
from shared.records.workers import RunSite
from shared.records.workspaces import Workspaces
from shared.store import Filter, Tx
from shared.tasks import lifecycle, rows
from shared.tasks.model import Task

# A task keeps its consent itself, and for a recurrence that outlasts the approval which gave it.
_OF_A_CALL = "task_id IS NULL AND state IN ('pending', 'granted') AND expires_at > ?"
_OF_A_TASK = "status = 'queued' AND authorized_digest = digest"


class Unspent(Struct, frozen=True):
    """An approval of a call, or a queued task that a person has allowed to run."""

    id: str
    operation: str
    state: ApprovalState
    title: str
    workspace: str
    created_at: Instant
    expires_at: Instant | None


def unspent(tx: Tx, workspaces: Workspaces, after: tuple[Instant, str], limit: int, now: Instant) -> list[Unspent]:
    """Oldest first."""
    where = Filter().add_any("workspace", workspaces).add("(created_at, id) > (?, ?)", *after)
    order = "ORDER BY created_at, id LIMIT ?"
    calls = APPROVALS.all(tx, f"{where} AND {_OF_A_CALL} {order}", *where.parameters, now, limit)
    tasks = rows.TASKS.all(tx, f"{where} AND {_OF_A_TASK} {order}", *where.parameters, limit)
    return sorted([*map(_of_call, calls), *map(_of_task, tasks)], key=lambda it: (it.created_at, it.id))[:limit]


def revoke(tx: Tx, prefix: str, site: RunSite, context: RuleContext) -> Approval | Task:
    """By the beginning of an approval's id or of a task's. A call is then denied, and a task waits again."""
    where = Filter().add_prefix("id", prefix.lower())
    calls = APPROVALS.all(tx, f"{where} AND {_OF_A_CALL} LIMIT 2", *where.parameters, context.now)
    named = f"id IN (SELECT id FROM tasks {where} UNION SELECT task_id FROM approvals {where})"
    tasks = rows.TASKS.all(tx, f"WHERE {named} AND {_OF_A_TASK} LIMIT 2", *where.parameters, *where.parameters)
    if len(calls) + len(tasks) != 1:
        raise Refusal(Code.TASK_AMBIGUOUS if calls or tasks else Code.NOTHING_TO_REVOKE)
    if calls:
        approvals.deny(tx, calls[0], context)
        return calls[0]
    for approval in APPROVALS.all(tx, "WHERE task_id = ? AND state = 'granted'", tasks[0].id):
        approvals.deny(tx, approval, context)
    return lifecycle.withdraw_consent(tx, tasks[0], "Its consent was revoked.", site, context)


def _of_call(it: Approval) -> Unspent:
    return Unspent(it.id, it.operation, it.state, it.title, it.workspace, it.created_at, it.expires_at)


def _of_task(task: Task) -> Unspent:
    return Unspent(
        task.id, "task.authorize_run", ApprovalState.GRANTED, task.title, task.workspace, task.created_at, None
    )
