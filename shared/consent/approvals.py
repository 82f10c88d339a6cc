"""A person's consent, kept on the server: bound to one exact call, expiring, and spent once.

A call that needs consent does not run at first. It creates a pending approval (`request`), which holds the text that
the person will read and a digest of the operation, its arguments and the workspace. Identical calls share one approval,
and no other call can use it. An approval moves through these states:

- It is pending until a person answers. The client's form, the terminal, the console and Telegram all answer through
  `decide`. They pass the digest of what was shown, so a yes cannot apply to something that has changed since.
- Once granted, it lasts only a short time, in which the caller repeats the call.
- The repeated call marks it spent, in the transaction that makes or begins the effect, so it has at most one effect.
- A no, or a revocation before it is spent, makes it denied. A no in the client's form only closes the form, because
  clients decline forms that nobody saw.

Expiry is not a state. An approval is expired when `expires_at` has passed, which needs no write.

Consent to run a task differs in two ways. The task's own row records that it waits, so it can wait with no approval at
all. And a yes authorizes the task at once, with no repeated call, and answers every pending approval for the same
content. `PendingConsent` presents a waiting task and a waiting call in one shape.

The model is told an approval's id, which cannot grant anything. A form is answered with `form_token`, which only the
client that shows the form receives, and only until `form_expires_at`.
"""

from enum import StrEnum

from msgspec import Struct

from shared.base import clock, ids, limits
from shared.base.clock import Instant
from shared.base.errors import Code, Refusal
from shared.base.values import as_json
from shared.consent import task_form
from shared.records import journal, outbox
from shared.records.context import RuleContext
from shared.records.journal import JournalKey
from shared.store import Filter, Record, Table, Tx
from shared.tasks import lifecycle, rows
from shared.tasks.model import Task
from shared.tasks.summary import TaskState


class ApprovalState(StrEnum):
    PENDING = "pending"
    GRANTED = "granted"
    DENIED = "denied"
    SPENT = "spent"


class Approval(Record, frozen=True):
    id: str
    workspace: str
    operation: str
    # The operation id of the first call that asked. A repeat that brings no id of its own takes this one.
    operation_id: str
    # The digest of the operation, its arguments and the workspace.
    call_digest: str
    state: ApprovalState
    created_at: Instant
    expires_at: Instant
    # The secret that answers the form. The client that shows the form is given it, and the model is not.
    form_token: str
    form_expires_at: Instant
    task_id: str | None
    task_digest: str | None
    decided_by: str | None
    content: str

    @property
    def title(self) -> str:
        return self.content.partition("\n")[0]


class Question(Struct, frozen=True):
    """What a person is asked. If `task` is set, a yes lets that task run with no further call."""

    content: str
    task: Task | None = None


class PendingConsent(Struct, frozen=True):
    """Something that waits for a person: a task, or an approval for any other call."""

    id: str
    operation: str
    workspace: str
    title: str
    digest: str
    since: Instant
    expires_at: Instant | None
    content: str
    task: Task | None


APPROVALS = Table("approvals", Approval)

_TOO_NEW = "This task has settings that this version of Solar cannot show. Only a newer version can approve it."


def request(tx: Tx, journal_key: JournalKey, question: Question, now: Instant) -> Approval:
    """Create a pending approval for a call."""
    assert journal_key.call_digest is not None
    approval = Approval(
        id=ids.random_id(),
        workspace=journal_key.scope,
        operation=journal_key.operation,
        operation_id=journal_key.operation_id,
        call_digest=journal_key.call_digest,
        state=ApprovalState.PENDING,
        created_at=now,
        expires_at=now + limits.PENDING_APPROVAL_LIFE,
        form_token=ids.random_id(),
        form_expires_at=now,
        task_id=question.task.id if question.task else None,
        task_digest=question.task.consent_digest if question.task else None,
        decided_by=None,
        content=question.content,
    )
    APPROVALS.insert(tx, approval)
    return approval


def announce(tx: Tx, approval: Approval, due: Instant) -> None:
    """Post a notice that tells the owner at `due`, if the call still waits then. A task announces its own wait."""
    if approval.task_id is None:
        message = f"A call to {approval.operation} waits for your consent until {clock.in_words(approval.expires_at)}."
        outbox.post(
            tx,
            outbox.NoticeKind.CALL_WAITS,
            task_id=None,
            text=message,
            now=approval.created_at,
            approval_id=approval.id,
            due=due,
        )


def get(tx: Tx, approval_id: str) -> Approval | None:
    return APPROVALS.first(tx, "WHERE id = ?", approval_id)


def get_by_form_token(tx: Tx, form_token: str) -> Approval | None:
    return APPROVALS.first(tx, "WHERE form_token = ?", form_token)


def find_open(tx: Tx, journal_key: JournalKey, now: Instant) -> Approval | None:
    """Return the unexpired pending or granted approval for this call, which identical calls share."""
    return APPROVALS.first(
        tx, "WHERE call_digest = ? AND state IN ('pending', 'granted') AND expires_at > ?", journal_key.call_digest, now
    )


def check(approval: Approval | None, journal_key: JournalKey, now: Instant) -> Approval:
    """Return the approval, or refuse it if it can never serve this call. It may still be pending."""
    if approval is None:
        raise Refusal(Code.APPROVAL_UNKNOWN)
    if approval.state is ApprovalState.SPENT:
        raise Refusal(Code.APPROVAL_CONSUMED)
    if approval.expires_at <= now:
        raise Refusal(Code.APPROVAL_EXPIRED)
    if approval.call_digest != journal_key.call_digest:
        raise Refusal(Code.APPROVAL_SCOPE_MISMATCH)
    if approval.state is ApprovalState.DENIED:
        raise Refusal(Code.APPROVAL_DECLINED, approval_id=approval.id)
    return approval


def can_be_answered(tx: Tx, approval: Approval, now: Instant) -> bool:
    """Return whether the approval is pending and unexpired, and its task, if it has one, still waits unchanged."""
    if approval.task_id:
        task = rows.get(tx, approval.task_id)
        if task.waiting_since is None or task.consent_digest != approval.task_digest:
            return False
    return approval.state is ApprovalState.PENDING and approval.expires_at > now


def accept_form_until(tx: Tx, approval: Approval, until: Instant) -> Approval:
    return APPROVALS.update(tx, approval, form_expires_at=until)


def close_form(tx: Tx, approval: Approval, now: Instant) -> None:
    """Stop accepting the form's answer. A notice that was held back while the form was open becomes due."""
    accept_form_until(tx, approval, now)
    if approval.task_id is None:
        outbox.make_due(tx, approval.id, now)


def spend(tx: Tx, approval: Approval) -> None:
    """Mark a granted approval as spent. Refuse if it is not granted."""
    if not tx.execute("UPDATE approvals SET state = 'spent' WHERE id = ? AND state = 'granted'", approval.id):
        raise Refusal(Code.APPROVAL_PENDING, approval_id=approval.id)


def void_unspent(tx: Tx, now: Instant) -> int:
    """Make every pending or granted approval expire now, and return how many there were."""
    return tx.execute(
        "UPDATE approvals SET expires_at = ? WHERE state IN ('pending', 'granted') AND expires_at > ?", now, now
    )


def pending(tx: Tx, after: tuple[Instant, str], limit: int, now: Instant) -> list[PendingConsent]:
    """Return the tasks and calls that wait for a person in any workspace, oldest first."""
    tasks = rows.TASKS.all(
        tx,
        "WHERE waiting_since IS NOT NULL AND (waiting_since, id) > (?, ?) ORDER BY waiting_since, id LIMIT ?",
        *after,
        limit,
    )
    calls = APPROVALS.all(
        tx,
        """WHERE state = 'pending' AND task_id IS NULL AND expires_at > ? AND (created_at, id) > (?, ?)
           ORDER BY created_at, id LIMIT ?""",
        now,
        *after,
        limit,
    )
    waiting = [*map(_pending_task, tasks), *map(_pending_call, calls)]
    return sorted(waiting, key=lambda item: (item.since, item.id))[:limit]


def find_pending(tx: Tx, prefix: str, now: Instant) -> PendingConsent:
    """Find a waiting task or call by a prefix of a task's id or an approval's. A task's approval leads to the task."""
    where = Filter().add_prefix("id", prefix)
    tasks = rows.TASKS.all(tx, f"{where} ORDER BY waiting_since IS NULL LIMIT 2", *where.parameters)
    calls = APPROVALS.all(tx, f"{where} AND state = 'pending' AND expires_at > ? LIMIT 2", *where.parameters, now)
    waiting_tasks = [task for task in tasks if task.waiting_since is not None]
    if len(waiting_tasks) + len(calls) > 1:
        raise Refusal(Code.TASK_AMBIGUOUS)
    if calls:
        approval = calls[0]
        if approval.task_id is None:
            return _pending_call(approval)
        task = rows.get(tx, approval.task_id)
        if approval.task_digest != task.consent_digest:
            raise Refusal(Code.TASK_CHANGED, "It changed after this approval was asked for. Decide by the task's id.")
    elif tasks:
        task = tasks[0]
    else:
        raise Refusal(Code.NOTHING_PENDING)
    lifecycle.require_waiting(task)
    return _pending_task(task)


def decide(tx: Tx, pending_id: str, shown_digest: str, granted: bool, context: RuleContext) -> TaskState | None:
    """Apply a person's yes or no to exactly what they were shown. Return the task's new state, if it was a task."""
    item = find_pending(tx, pending_id, context.now)
    if item.digest != shown_digest:
        raise Refusal(Code.TASK_CHANGED, "It changed after it was shown. Look at it again.")
    if item.task is None:
        state = None
        answered = APPROVALS.all(tx, "WHERE id = ?", item.id)
    else:
        transition = lifecycle.authorize if granted else lifecycle.deny
        state = TaskState.of(transition(tx, item.task, context), context)
        answered = APPROVALS.all(
            tx,
            "WHERE state = 'pending' AND task_id = ? AND task_digest = ? AND expires_at > ?",
            item.id,
            item.digest,
            context.now,
        )
    for approval in answered:
        if granted:
            expires_at = context.now + limits.GRANTED_APPROVAL_LIFE
            APPROVALS.update(tx, approval, state=ApprovalState.GRANTED, decided_by=context.actor, expires_at=expires_at)
            if state is not None:
                journal.settle(tx, approval.id, as_json(state), context.now)
        else:
            deny(tx, approval, context)
    return state


def deny(tx: Tx, approval: Approval, context: RuleContext) -> None:
    """Mark an approval as denied, and free the operation ids that waited for it."""
    APPROVALS.update(tx, approval, state=ApprovalState.DENIED, decided_by=context.actor)
    journal.release(tx, approval.id)


def _pending_task(task: Task) -> PendingConsent:
    assert task.waiting_since is not None
    return PendingConsent(
        id=task.id,
        operation="task.authorize_run",
        workspace=task.workspace,
        title=task.title,
        digest=task.consent_digest,
        since=task.waiting_since,
        expires_at=task.waiting_expires_at,
        content=_TOO_NEW if task.unknown_settings else task_form.describe(task),
        task=task,
    )


def _pending_call(approval: Approval) -> PendingConsent:
    return PendingConsent(
        id=approval.id,
        operation=approval.operation,
        workspace=approval.workspace,
        title=approval.title,
        digest=approval.call_digest,
        since=approval.created_at,
        expires_at=approval.expires_at,
        content=approval.content,
        task=None,
    )
