"""Audit entries for what happens to a task with no call behind it, such as the start or the end of a run."""

from shared.base import ids
from shared.records import audit
from shared.records.context import RuleContext
from shared.store import Tx
from shared.tasks.model import Task


def record(tx: Tx, task: Task, operation: str, decision: str, outcome: str, context: RuleContext) -> None:
    entry = audit.AuditEntry(
        id=ids.ordered_id(),
        at=context.now,
        trace_id=context.trace_id,
        workspace=task.workspace,
        actor=context.actor,
        operation=operation,
        decision=decision,
        outcome=outcome,
        task_id=task.id,
        task_digest=task.digest,
    )
    audit.ENTRIES.insert(tx, entry)
