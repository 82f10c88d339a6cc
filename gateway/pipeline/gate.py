"""The gate: the one transaction in which a call changes something.

A caller that loses a reply sends its call again, and must get the first answer and no second effect. A call that needs
a person must not run without their consent, and one consent must not serve twice. Both hold because everything below
happens in a single transaction, under the store's write lock, so that it commits whole or not at all:

1. Look the operation id up in the journal. If it has an answer already, return that. This comes first, so that a
   repeated call never asks the person again.
2. If the operation needs a person, find or create the approval for exactly this call. While that is pending, return
   `AwaitingConsent`. The pipeline then shows the form with no lock held, and comes back here with the answer.
3. Spend the approval, run the operation's rule, and write the journal and audit rows. If the rule refuses, its
   savepoint is rolled back, which leaves the approval unspent and the id unused.

An effect outside the store cannot be part of a transaction. For one of those, step 3 records only that the effect has
begun, with an owner and a deadline. The pipeline carries the effect out, and `conclude_effect` records how it ended. A
call that repeats the id in between is told that the effect is in progress while its owner lives, and that the outcome
is unknown once the owner is dead, unless the operation can find it out. The effect is never started again.

The functions here return their outcome. The only object that they change is the call's `Trace`, because the audit and
the reply need its ids even when the transaction fails or the caller stops waiting for it.
"""

from typing import Generic

from msgspec import Struct
from msgspec.structs import replace

from gateway.calls.call import Call, FormAnswer
from gateway.operations.kinds import Args, Authority, Change, Effect, Input, Output, Plan, Rule, Write
from gateway.pipeline import replays
from gateway.pipeline.trace import REPLAYED, Trace
from shared.base import limits
from shared.base.clock import SECOND, Instant
from shared.base.errors import Code, Refusal
from shared.base.values import as_json
from shared.consent import approvals
from shared.consent.approvals import Approval, ApprovalState
from shared.records import audit, journal
from shared.records.journal import JournalKey
from shared.store import Tx


class Attempt(Struct, frozen=True, kw_only=True):
    """One try of a call at the gate. A call that shows a form makes a second, which has the answer."""

    arguments: object
    call: Call
    trace: Trace
    journal_key: JournalKey
    # The pipeline made the id for this call, so the journal cannot have it yet.
    is_id_new: bool
    approval_id: str | None
    answer: FormAnswer | None
    has_forms: bool


class Done(Struct, frozen=True):
    """The call has its result, from this attempt or from an earlier call with the same id."""

    data_json: str


class AwaitingConsent(Struct, frozen=True):
    approval: Approval
    # Identical calls share one approval, and with it the operation id of the first.
    journal_key: JournalKey


class Begun(Struct, Generic[Plan], frozen=True):
    """The effect is on record as begun, and is now to be carried out."""

    plan: Plan
    journal_key: JournalKey
    approval_id: str | None


class _Authorized(Struct, frozen=True):
    journal_key: JournalKey
    approval_id: str | None


def write(
    tx: Tx, operation: Write[Args, Input], attempt: Attempt, prepared: Input, now: Instant
) -> Done | AwaitingConsent:
    """Make a write and journal its result."""
    call = replace(attempt.call, now=now)
    outcome = _authorize(tx, operation, attempt, prepared, call)
    if not isinstance(outcome, _Authorized):
        return outcome
    result = _run_rule(
        tx, operation.apply, _authority_used(operation.authority, outcome), prepared, call, attempt.trace
    )
    attempt.trace.name_task_in(result)
    data_json = as_json(result)
    if outcome.approval_id is None:
        journal.record(tx, outcome.journal_key, data_json, now)
    else:
        journal.settle(tx, outcome.approval_id, data_json, now)
    attempt.trace.write(tx, operation.audit_outcome(data_json), now)
    return Done(data_json)


def begin_effect(
    tx: Tx, operation: Effect[Args, Input, Plan], attempt: Attempt, prepared: Input, owner: str, now: Instant
) -> Begun[Plan] | Done | AwaitingConsent:
    """Journal an effect as begun. `owner` names a lock that is held for as long as this process works on it."""
    call = replace(attempt.call, now=now, effect_id=owner)
    outcome = _authorize(tx, operation, attempt, prepared, call)
    if not isinstance(outcome, _Authorized):
        return outcome
    plan = _run_rule(tx, operation.begin, _authority_used(operation.authority, outcome), prepared, call, attempt.trace)
    attempt.trace.name_task_in(plan)
    deadline_at = now + round(operation.deadline_seconds * SECOND)
    journal.begin_effect(tx, outcome.journal_key, outcome.approval_id, owner, deadline_at, now)
    attempt.trace.write(tx, "started", now)
    return Begun(plan, outcome.journal_key, outcome.approval_id)


def conclude_effect(
    tx: Tx, operation: Effect[Args, Input, Plan], begun: Begun[Plan], ending: str | Refusal, trace: Trace, now: Instant
) -> None:
    """Journal how an effect ended: with its result as JSON, or with a refusal."""
    has_succeeded = isinstance(ending, str)
    journal.end_effect(tx, begun.journal_key, begun.approval_id, ending, now)
    if operation.conclude is not None:
        operation.conclude(tx, begun.plan, has_succeeded, now)
    if has_succeeded:
        trace.write(tx, audit.OK, now)


def recorded_result(tx: Tx, operation: Change[Args, Input], attempt: Attempt, call: Call) -> str | None:
    """Return the result that the attempt's operation id already has, if it has one. This writes nothing."""
    if attempt.is_id_new:
        return None
    return replays.look_up(tx, operation, attempt.journal_key, attempt.arguments, call)


def _authorize(
    tx: Tx, operation: Change[Args, Input], attempt: Attempt, prepared: Input, call: Call
) -> _Authorized | Done | AwaitingConsent:
    data_json = recorded_result(tx, operation, attempt, call)
    if data_json is not None:
        attempt.trace.decision = REPLAYED
        attempt.trace.write(tx, operation.audit_outcome(data_json), call.now)
        return Done(data_json)
    journal_key = attempt.journal_key
    if not attempt.is_id_new:
        replays.refuse_if_older_than_a_restore(tx, operation, journal_key)
    if operation.question is None or (operation.needs_person and not operation.needs_person(prepared, call)):
        return _Authorized(journal_key, approval_id=None)

    approval = _find_or_request_approval(tx, operation, attempt, prepared, call)
    if attempt.is_id_new:
        journal_key = replace(journal_key, operation_id=approval.operation_id)
    attempt.trace.name_approval(approval, journal_key.operation_id)
    journal.reserve(tx, journal_key, approval.id, call.now)
    if approval.state is ApprovalState.PENDING and not _is_granted_by_form(tx, approval, attempt, call):
        return AwaitingConsent(approval, journal_key)
    approvals.spend(tx, approval)
    return _Authorized(journal_key, approval.id)


def _authority_used(declared: Authority, authorized: _Authorized) -> Authority:
    """The audit must not say that a person agreed to a call about which nobody was asked."""
    is_unasked = declared is Authority.PERSON and authorized.approval_id is None
    return Authority.CLIENT if is_unasked else declared


def _run_rule(
    tx: Tx, rule: Rule[Input, Output], authority: Authority, prepared: Input, call: Call, trace: Trace
) -> Output:
    # The rule itself judges a mandate, so such a call counts as authorized only once its rule has returned.
    if authority is not Authority.MANDATE:
        trace.decision = authority.audit_decision
    output = rule(tx, prepared, call)
    trace.decision = authority.audit_decision
    return output


def _find_or_request_approval(
    tx: Tx, operation: Change[Args, Input], attempt: Attempt, prepared: Input, call: Call
) -> Approval:
    """Return the approval that the call names, or the one that identical calls share, or a new one."""
    journal_key = attempt.journal_key
    approval: Approval | None
    if attempt.answer is not None:
        approval = approvals.check(approvals.get_by_form_token(tx, attempt.answer.token), journal_key, call.now)
    elif attempt.approval_id is not None:
        approval = approvals.check(approvals.get(tx, attempt.approval_id), journal_key, call.now)
    else:
        approval = approvals.find_open(tx, journal_key, call.now)
    if approval is not None and approval.state is not ApprovalState.PENDING and not operation.is_bound_to_findings:
        return approval

    # Wording the question checks the preconditions, so nobody is asked about, or waits for, a call that must fail.
    assert operation.question is not None
    question = operation.question(tx, prepared, call)
    if approval is not None and operation.is_bound_to_findings and approval.content != question.content:
        if attempt.answer is not None or attempt.approval_id is not None:
            raise Refusal(Code.APPROVAL_SCOPE_MISMATCH, "What it covers has changed since it was shown. Ask again.")
        approvals.deny(tx, approval, call)
        approval = None
    if approval is None:
        approval = approvals.request(tx, journal_key, question, call.now)
        if not call.caller.is_operator:
            # While a form may still be answered, the owner needs no notice.
            announce_at = call.now + limits.FORM_LIFE if attempt.has_forms else call.now
            approvals.announce(tx, approval, announce_at)
    return approval


def _is_granted_by_form(tx: Tx, approval: Approval, attempt: Attempt, call: Call) -> bool:
    """Open the approval's form, or record the answer to it. Return whether that answer granted the approval."""
    if attempt.answer is None:
        if attempt.approval_id is None:
            approvals.accept_form_until(tx, approval, call.now + limits.FORM_LIFE)
        return False
    if not attempt.answer.approved:
        # Clients decline forms that nobody saw, so a no closes the form and leaves the approval to the operator.
        approvals.close_form(tx, approval, call.now)
        return False
    if approval.form_expires_at <= call.now:
        return False
    approvals.decide(tx, approval.id, approval.task_digest or approval.call_digest, True, call)
    return True
