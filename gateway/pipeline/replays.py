"""Answering a call whose operation id has been used before, from the journal."""

from gateway.calls.call import Call
from gateway.operations.kinds import Args, Change, Input
from shared.base import ids
from shared.base.clock import Instant
from shared.base.errors import Code, Refusal
from shared.consent import approvals
from shared.records import journal, restores
from shared.records.journal import JournalEntry, JournalKey
from shared.store import Tx


class EffectNotEnded(Exception):
    """This id's effect was begun, and its end is not on record. It is in progress only if its owner still works."""

    def __init__(self, owner: str, *, may_be_at_work: bool, hint: str | None = None) -> None:
        self.owner = owner
        self.may_be_at_work = may_be_at_work
        # What its owner said, if that gave up without knowing the outcome.
        self.hint = hint


def outcome_lost(hint: str | None = None) -> Refusal:
    return Refusal(
        Code.OUTCOME_UNKNOWN, hint or "It was begun, and its end was lost. Check for its effect before using a new id."
    )


def look_up(tx: Tx, operation: Change[Args, Input], key: JournalKey, arguments: object, call: Call) -> str | None:
    """Return the result that a repeated call is owed, as JSON, or None if the call is yet to be made."""
    first_key = _as_first_used(tx, operation, key, arguments, call)
    data_json = _result_of(journal.look_up(tx, first_key, call.now), call.now)
    if data_json is None and first_key.scope != key.scope:
        # An approval is bound to the workspace that asked for it, so only a call from there can spend it.
        hint = "This id awaits an approval that another folder asked for. Repeat the call there, or use a new id."
        raise Refusal(Code.OPERATION_CONFLICT, hint)
    return data_json


def recover(tx: Tx, operation: Change[Args, Input], key: JournalKey, arguments: object | None, call: Call) -> str:
    """Answer `recover_only` with the recorded result, or say why there is none. The caller need not send arguments."""
    first_key = _as_first_used(tx, operation, key, arguments, call)
    entry = journal.look_up(tx, first_key, call.now)
    data_json = _result_of(entry, call.now)
    if data_json is not None:
        return data_json
    if entry is not None and entry.approval_id is not None:
        approval = approvals.get(tx, entry.approval_id)
        if approval is not None and approvals.can_be_answered(tx, approval, call.now):
            raise Refusal(Code.APPROVAL_PENDING, approval_id=approval.id)
    refuse_if_older_than_a_restore(tx, operation, first_key)
    raise Refusal(Code.OPERATION_NOT_FOUND)


def refuse_if_older_than_a_restore(tx: Tx, operation: Change[Args, Input], key: JournalKey) -> None:
    """A restored journal has forgotten what was done since its backup, but the world outside has not.

    A write to the ledger is kept or lost together with its journal entry, so one with no entry can safely be made.
    """
    if not operation.is_in_ledger and ids.minted_at(key.operation_id) < (restores.latest(tx) or 0):
        hint = "This id is older than a restore from a backup. Check for its effect before using a new id."
        raise Refusal(Code.OUTCOME_UNKNOWN, hint)


def _as_first_used(
    tx: Tx, operation: Change[Args, Input], key: JournalKey, arguments: object | None, call: Call
) -> JournalKey:
    """An id that was used in one folder of a repository stands for the same call in all its other folders."""
    if operation.is_in_ledger:
        return key
    scope = journal.scope_of(tx, key.operation_id, call.caller.own_visibility, call.now)
    if scope == key.scope:
        return key
    digest = None if arguments is None else journal.call_digest(operation.name, arguments, scope)
    return JournalKey(scope, key.operation_id, operation.name, digest)


def _result_of(entry: JournalEntry | None, now: Instant) -> str | None:
    """Return an entry's result, or raise if it is an effect that failed or has not ended."""
    if entry is None:
        return None
    if entry.data_json is not None or entry.owner is None:
        return entry.data_json
    if entry.refusal_code == Code.OUTCOME_UNKNOWN.name:
        raise EffectNotEnded(entry.owner, may_be_at_work=False, hint=entry.refusal_hint)
    if entry.refusal_code is not None:
        raise Refusal(Code[entry.refusal_code], entry.refusal_hint)
    raise EffectNotEnded(entry.owner, may_be_at_work=entry.deadline_at is not None and now < entry.deadline_at)
