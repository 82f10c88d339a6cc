"""The one transaction of a call that changes something: the journal, consent, the effect and the audit."""

import anyio
import msgspec
from msgspec import Struct

from gateway.calls.call import Call, FormAnswer
from gateway.operations import Authority, Operation
from gateway.pipeline.trace import REPLAYED, Trace
from shared.base import ids, limits
from shared.base.clock import SECOND, Instant
from shared.base.errors import Code, Refusal
from shared.base.values import as_json
from shared.consent import approvals
from shared.consent.approvals import Approval, ApprovalState
from shared.records import audit, journal, restores
from shared.records.journal import JournalKey
from shared.store import Store, Tx
from shared.tasks.runs import runs


class Attempt(Struct, kw_only=True):
    operation: Operation
    # As the caller gave them, and with whatever the operation has prepared.
    given: object
    arguments: object
    call: Call
    trace: Trace
    journal_key: JournalKey
    # An id that the pipeline made for this call has no past to look up.
    minted: bool
    approval_id: str | None
    answer: FormAnswer | None
    has_forms: bool
    # For an effect outside the database: the lock that is held for as long as someone is working on it.
    owner: str | None = None
    plan: object = None


class Begun(Struct, frozen=True):
    """An effect outside the database is on record as started. `plan` is what its handler worked out for it."""

    plan: object


class UnderWay(Exception):
    """This id's effect was begun. Whether it is in progress or lost depends on whether its owner lives."""

    def __init__(self, owner: str) -> None:
        self.owner = owner


def attempt(tx: Tx, it: Attempt, now: Instant) -> str | Approval | Begun:
    """Make the call's effect and return its data as JSON, or return the approval that it still waits for."""
    it.call.now = now
    if (data := replay(tx, it)) is not None:
        it.trace.decision = REPLAYED
        audit.ENTRIES.insert(tx, it.trace.entry(audit.OK, now))
        return data
    if not it.minted:
        _require_remembered(tx, it.operation, it.journal_key)
    if it.operation.question is not None:
        approval = _approval_for(tx, it)
        journal.reserve(tx, it.journal_key, approval.id, now)
        if approval.state is ApprovalState.PENDING and not _ask(tx, it, approval):
            return approval
        # If the handler refuses, its savepoint takes the spending back too.
        approvals.spend(tx, approval)
    result = _handle(tx, it)
    if it.owner is not None:
        it.plan = result
        deadline_at = now + round(it.operation.deadline_seconds * SECOND)
        journal.begin_effect(tx, it.journal_key, it.trace.approval_id, it.owner, deadline_at, now)
        audit.ENTRIES.insert(tx, it.trace.entry("started", now))
        return Begun(result)
    it.trace.note(result)
    data = as_json(result)
    if it.trace.approval_id is None:
        journal.record(tx, it.journal_key, data, now)
    else:
        journal.settle(tx, it.trace.approval_id, data, now)
    audit.ENTRIES.insert(tx, it.trace.entry(audit.OK, now))
    return data


def _handle(tx: Tx, it: Attempt) -> object:
    authority = it.operation.authority
    # A mandate is judged by the handler, so there a refusal is the gate's own.
    it.trace.decision = audit.REFUSED if authority is Authority.MANDATE else authority.passes_as
    result = it.operation.handler(tx, it.arguments, it.call)
    it.trace.decision = authority.passes_as
    return result


def conclude(tx: Tx, it: Attempt, outcome: str | Refusal, now: Instant) -> None:
    """Record how an effect outside the database ended."""
    journal.end_effect(tx, it.journal_key, it.trace.approval_id, outcome, now)
    if it.operation.conclusion is not None:
        it.operation.conclusion(tx, it.plan, isinstance(outcome, str), now)
    if isinstance(outcome, str):
        audit.ENTRIES.insert(tx, it.trace.entry(audit.OK, now))


def replay(tx: Tx, it: Attempt) -> str | None:
    """The data that this id already has, if it has any."""
    if it.minted:
        return None
    journal_key = _as_first_used(tx, it.operation, it.journal_key, it.given, it.call)
    data = _outcome(journal.look_up(tx, journal_key, it.call.now), it.call.now)
    if data is None and journal_key.scope != it.journal_key.scope:
        # An approval is bound to the workspace that asked for it, so only a call from there can spend it.
        hint = "This id awaits an approval that another folder asked for. Repeat the call there, or use a new id."
        raise Refusal(Code.OPERATION_CONFLICT, hint)
    return data


def _as_first_used(
    tx: Tx, operation: Operation, journal_key: JournalKey, given: object | None, call: Call
) -> JournalKey:
    """An id that was used in one folder of a repository stands for the same call in all the others."""
    if operation.in_ledger:
        return journal_key
    scope = journal.scope_of(tx, journal_key.operation_id, call.caller.own_visibility, call.now)
    if scope == journal_key.scope:
        return journal_key
    digest = None if given is None else journal.call_digest(operation.name, given, scope)
    return JournalKey(scope, journal_key.operation_id, operation.name, digest)


def recover(tx: Tx, operation: Operation, journal_key: JournalKey, given: object | None, call: Call) -> str:
    """`given` is the call's arguments, if the caller has repeated them."""
    journal_key, now = _as_first_used(tx, operation, journal_key, given, call), call.now
    entry = journal.look_up(tx, journal_key, now)
    if (data := _outcome(entry, now)) is not None:
        return data
    approval = approvals.get(tx, entry.approval_id) if entry and entry.approval_id else None
    if approval and approvals.can_be_answered(tx, approval, now):
        raise Refusal(Code.APPROVAL_PENDING, approval_id=approval.id)
    _require_remembered(tx, operation, journal_key)
    raise Refusal(Code.OPERATION_NOT_FOUND)


def _require_remembered(tx: Tx, operation: Operation, journal_key: JournalKey) -> None:
    """A restored journal has forgotten what was done since its backup, and the world outside has not.

    The ledger's own writes are kept or lost together with their entries, so one with no entry is right to be made.
    """
    if not operation.in_ledger and ids.minted_at(journal_key.operation_id) < (restores.latest(tx) or 0):
        hint = "This id is older than a restore from a backup. Check for its effect before using a new id."
        raise Refusal(Code.OUTCOME_UNKNOWN, hint)


def _outcome(entry: journal.JournalEntry | None, now: Instant) -> str | None:
    if entry is None or entry.data_json is not None or entry.owner is None:
        return entry.data_json if entry else None
    if entry.refusal_code is not None:
        raise Refusal(Code[entry.refusal_code], entry.refusal_hint)
    if entry.deadline_at is not None and now < entry.deadline_at:
        raise UnderWay(entry.owner)
    raise lost()


def lost() -> Refusal:
    return Refusal(
        Code.OUTCOME_UNKNOWN, "It was begun, and its end was lost. Check for its effect before using a new id."
    )


def _approval_for(tx: Tx, it: Attempt) -> Approval:
    """The approval that the call names, or the one that identical calls share, or a new one."""
    assert it.operation.question is not None
    now = it.call.now
    if it.answer is not None:
        approval: Approval | None = approvals.check(approvals.behind_form(tx, it.answer.token), it.journal_key, now)
    elif it.approval_id is not None:
        approval = approvals.check(approvals.get(tx, it.approval_id), it.journal_key, now)
    else:
        approval = approvals.open_for(tx, it.journal_key, now)
    if approval is None or approval.state is ApprovalState.PENDING:
        # Nobody is asked about, or kept waiting for, a call that could not succeed.
        question = it.operation.question(tx, it.arguments, it.call)
        if approval is None:
            approval = approvals.request(tx, it.journal_key, question, now)
            if not it.call.caller.is_operator:
                approvals.announce(tx, approval, now + limits.FORM_LIFE if it.has_forms else now)
    if it.minted:
        it.journal_key = msgspec.structs.replace(it.journal_key, operation_id=approval.operation_id)
    it.trace.operation_id, it.trace.approval_id = it.journal_key.operation_id, approval.id
    it.trace.task_id, it.trace.task_digest = approval.task_id, approval.task_digest
    return approval


def _ask(tx: Tx, it: Attempt, approval: Approval) -> bool:
    """Open the approval's form, or take the answer to it. Returns whether that granted the approval."""
    now = it.call.now
    if it.answer is None:
        if it.approval_id is None:
            approvals.accept_form_until(tx, approval, now + limits.FORM_LIFE)
        return False
    if not it.answer.approved:
        # Clients decline forms that nobody saw, so a no closes the form and leaves the approval to the operator.
        approvals.close_form(tx, approval, now)
        return False
    if approval.form_expires_at <= now:
        return False
    approvals.decide(tx, approval.id, approval.task_digest or approval.call_digest, True, it.call)
    return True


async def descends_from_a_run(store: Store) -> bool:
    """Whether a running task started this process. Best effort: a process can hide where it came from."""
    running = await store.read(runs.open_runs)
    if not running:
        return False
    from shared.processes.process_tree import ProcessTree

    trees = [ProcessTree(run.id, run.pid, run.process_start_time) for run in running]
    return await anyio.to_thread.run_sync(any, (tree.includes_this_process() for tree in trees))
