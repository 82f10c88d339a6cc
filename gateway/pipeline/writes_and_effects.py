"""Taking a write or an effect through the gate: preparing it, asking for consent, and carrying an effect out."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio
import msgspec
from msgspec.structs import replace

from gateway.calls.call import Call, Form, FormAnswer, Request
from gateway.operations.kinds import Args, Change, Effect, Input, Plan, Write
from gateway.pipeline import gate, replays
from gateway.pipeline.gate import Attempt, AwaitingConsent, Begun, Done
from gateway.pipeline.replays import EffectNotEnded
from gateway.pipeline.replies import ConsentNeeded
from gateway.pipeline.trace import REPLAYED
from shared.base import limits
from shared.base.errors import Code, Refusal
from shared.base.values import as_json
from shared.processes import locks
from shared.records import audit, journal
from shared.store import Store

Passed = TypeVar("Passed")


async def write(store: Store, operation: Write[Args, Input], args: Args, attempt: Attempt, request: Request) -> str:
    """Make a write, and return its result as JSON."""

    async def enter(attempt: Attempt, prepared: Input) -> Done | AwaitingConsent:
        return await store.write(gate.write, operation, attempt, prepared)

    done = await _pass_gate(store, operation, args, attempt, request, enter)
    if operation.afterwards is not None:
        await operation.afterwards(store, msgspec.json.decode(done.data_json, type=operation.result), attempt.call)
    return done.data_json


async def effect(
    store: Store, operation: Effect[Args, Input, Plan], args: Args, attempt: Attempt, request: Request
) -> str:
    """Carry an effect out, and return its result as JSON. If this is cut short, its outcome stays unknown."""
    with locks.ownership(attempt.call.home) as owner:

        async def enter(attempt: Attempt, prepared: Input) -> Begun[Plan] | Done | AwaitingConsent:
            return await store.write(gate.begin_effect, operation, attempt, prepared, owner)

        outcome: Begun[Plan] | Done = await _pass_gate(store, operation, args, attempt, request, enter)
        if isinstance(outcome, Done):
            return outcome.data_json
        return await _carry_out(store, operation, outcome, attempt)


async def find_outcome(store: Store, operation: Change[Args, Input], effect: EffectNotEnded, call: Call) -> str:
    """Answer a call whose effect was begun and has no end on record, with its result as JSON or with a refusal."""
    if effect.may_be_at_work and locks.may_be_alive(call.home, effect.owner):
        raise Refusal(Code.OPERATION_IN_PROGRESS)
    is_elsewhere = not locks.is_of_this_machine(call.home, effect.owner)
    if not isinstance(operation, Effect) or operation.find_outcome is None or is_elsewhere:
        raise replays.outcome_lost(effect.hint)
    result = await operation.find_outcome(store, effect.owner, call)
    return await store.write(journal.settle_lost_effect, effect.owner, as_json(result))


async def _carry_out(store: Store, operation: Effect[Args, Input, Plan], begun: Begun[Plan], attempt: Attempt) -> str:
    try:
        data_json = as_json(await operation.carry_out(store, begun.plan, attempt.call))
    except Refusal as refusal:
        await store.write(gate.conclude_effect, operation, begun, refusal, attempt.trace)
        raise
    try:
        await store.write(gate.conclude_effect, operation, begun, data_json, attempt.trace)
    except Refusal:
        raise replays.outcome_lost() from None
    return data_json


async def _pass_gate(
    store: Store,
    operation: Change[Args, Input],
    args: Args,
    attempt: Attempt,
    request: Request,
    enter: Callable[[Attempt, Input], Awaitable[Passed | AwaitingConsent]],
) -> Passed | Done:
    """Enter the gate, and enter it again with the answer if the call has to ask a person."""

    async def prepare_and_enter(attempt: Attempt) -> Passed | Done | AwaitingConsent:
        try:
            prepared = await operation.prepare(store, args, attempt.call)
        except Refusal:
            # The disk may have changed since the first call, but a repeated call is still owed that call's result.
            data_json = await store.read(gate.recorded_result, operation, attempt, attempt.call)
            if data_json is None:
                raise
            attempt.trace.decision = REPLAYED
            await store.write(lambda tx, now: attempt.trace.write(tx, audit.OK, now))
            return Done(data_json)
        return await enter(attempt, prepared)

    outcome = await prepare_and_enter(attempt)
    if not isinstance(outcome, AwaitingConsent):
        return outcome

    approval = outcome.approval
    answer = attempt.answer
    if answer is None:
        answer = await _ask(outcome, request)
        # The id is on record by now, and the operator may have settled the call while the form was open.
        answered = replace(attempt, answer=answer, journal_key=outcome.journal_key, is_id_new=False)
        outcome = await prepare_and_enter(answered)
        if not isinstance(outcome, AwaitingConsent):
            return outcome
    raise ConsentNeeded(Code.APPROVAL_REQUIRED if answer.approved else Code.APPROVAL_DECLINED, approval)


async def _ask(awaiting: AwaitingConsent, request: Request) -> FormAnswer:
    """Show the approval's form and return the answer. If there can be no answer now, say how to give one later."""
    approval = awaiting.approval
    if request.approval_id is not None:
        raise ConsentNeeded(Code.APPROVAL_PENDING, approval)
    form = Form(approval.content, approval.form_token)
    if request.show_form is None:
        raise ConsentNeeded(Code.APPROVAL_REQUIRED, approval, form)
    with anyio.move_on_after(limits.FORM_SECONDS):
        is_approved = await request.show_form(form)
        if is_approved is not None:
            return FormAnswer(form.token, is_approved)
    raise ConsentNeeded(Code.APPROVAL_REQUIRED, approval)
