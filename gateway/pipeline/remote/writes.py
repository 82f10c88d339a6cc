"""Changes to a remote ledger.

`solar serve` makes each in one request. With Solwyn's API a call is recorded in a second, which can fail by itself, so
the trace is told how things stand before every request.
"""

from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from gateway.calls.arguments import Arguments
from gateway.calls.envelope import Recoverable
from gateway.operations.kinds import AnyOperation
from gateway.operations.spend import reporting
from gateway.operations.spend.batch import Batch, Batched, Denied
from gateway.operations.spend.checking import Check, Checked, Planned, denial_receipt
from gateway.operations.spend.reporting import Confirm, Confirmed, Duplicate, RecordCall, Recording, Rejection
from gateway.pipeline.remote.forwarded_call import ForwardedCall, given
from shared.base import ids
from shared.base.clock import to_datetime
from shared.base.errors import Code, Refusal
from shared.spend import checks, holds
from shared.spend.checks import Intent
from shared.spend.pricing import prices
from shared.spend.remote import ingest
from shared.spend.remote.client import LedgerReply, malformed_as
from shared.spend.remote.route import Needs
from shared.spend.remote.routes import ROUTES
from shared.spend.totals import Spender
from shared.spend.usage import Receipt

T = TypeVar("T")

_DOWNGRADES = {
    "rejected": Code.RECORDING_REJECTED,
    "unknown": Code.RECORDING_UNKNOWN,
    "stopped": Code.RECORDING_STOPPED,
    "failed": Code.RECORDING_FAILED,
}
_OPT_INS = {"price_hints_version": "1", "run_directive_version": "1"}


async def write(forwarded: ForwardedCall, operation: AnyOperation, args: Arguments) -> object:
    match args:
        case Check():
            return await _check(forwarded, args.for_caller(forwarded.call.caller))
        case Confirm():
            return await _confirm(forwarded, args)
        case RecordCall():
            return await _record_call(forwarded, args)
        case Batch():
            return await _batch(forwarded, args)
    return _read(await forwarded.change(operation.name, given(args)), operation.name, operation.result)


async def recover(forwarded: ForwardedCall, operation: AnyOperation) -> object:
    if (name := f"{operation.name}/recover") not in ROUTES:
        raise Refusal(Code.OPERATION_NOT_FOUND)
    answer = await forwarded.change(name, {})
    if operation.result is Batched:
        return _batched(forwarded, answer)
    return _read(answer, name, operation.result)


def note(forwarded: ForwardedCall, result: object) -> None:
    """However the call ends from here on, its reply has this."""
    forwarded.trace.partial_result = result
    forwarded.trace.recovery = result.recovery() if isinstance(result, Recoverable) else None


def _read(answer: LedgerReply, name: str, kind: type[T], **more: object) -> T:
    with malformed_as(ROUTES[name].invalid):
        return msgspec.convert(answer.data | more, kind)


async def _check(forwarded: ForwardedCall, args: Check) -> Checked:
    args.chain()
    answer = await forwarded.change("budget_check", _planned(args) | _OPT_INS | {"no_record": args.no_record})
    checked = _read(answer, "budget_check", Checked)
    if not _is_coherent(checked):
        raise Refusal(Code.INVALID_BUDGET_CHECK_RESPONSE)
    if answer.is_solar:
        return checked
    if checked.reservation_id:
        checked.reservation_expires_at = to_datetime(forwarded.call.now + holds.LIFE)
    if not checked.allowed:
        receipt = _denial(forwarded, checked, "denial", args, args.intent())
        await _record_denials(forwarded, checked, [] if args.no_record else [(checked, receipt)])
    return checked


def _planned(planned: Planned) -> dict[str, Any]:
    return given(planned) | {"provider": prices.vendor(planned.provider)}


def _is_coherent(checked: Checked) -> bool:
    return checked.run_control is None if checked.allowed else checked.reservation_id is None


def _denial(forwarded: ForwardedCall, checked: Checked, name: str, planned: Planned, intent: Intent) -> Receipt:
    """Give a denial its call id, and return its record."""
    label = checked.denied_by_period
    checked.reason = "run_terminated" if label == checks.STOPPED else None
    checked.call_id = ids.derived_id(forwarded.operation_id, name)
    checked.recorded = Recording(status="not_recorded", call_ids=(checked.call_id,))
    return denial_receipt(checked.call_id, planned, intent, label, checked.reason or label, forwarded.call)


async def _record_denials(
    forwarded: ForwardedCall, result: Recoverable, denials: list[tuple[Checked, Receipt]]
) -> None:
    """A denial stands, whatever becomes of its record."""
    for checked, receipt in denials:
        checked.recorded = _pending(receipt)
    note(forwarded, result)
    recordings = await _record(forwarded, [receipt for _, receipt in denials]) if denials else []
    for (checked, _), recording in zip(denials, recordings, strict=True):
        checked.recorded = recording


async def _confirm(forwarded: ForwardedCall, args: Confirm) -> Confirmed:
    forwarded.exchange.require(Needs.FULL_KEY)
    if isinstance(subject := args.subject(), Receipt):
        receipt = reporting.checked(subject, Code.INVALID_RECORD_REQUEST)
        return await _record_confirmed(forwarded, None, receipt)
    caller = forwarded.call.caller
    # The same for a reservation, so that a confirmation that is sent again is known.
    call_id = (args.call_id or ids.derived_id(ids.NIL, subject)).lower()
    ambient = Spender("", "", "", caller.agent_run_id, caller.tags)
    receipt = reporting.checked(
        reporting.receipt_for(args, call_id, ambient, forwarded.call), Code.INVALID_BUDGET_CONFIRM_REQUEST
    )
    is_whole = bool(receipt.model and receipt.provider)
    unsent = Recording(status="not_recorded", call_ids=(call_id,))
    note(forwarded, replace(reporting.confirmed(subject, unsent, receipt if is_whole else None), settlement="unknown"))
    settled = {name: getattr(args, name) for name in ("input_tokens", "output_tokens", "no_record")}
    settled |= {"call_id": call_id, "provider": receipt.provider or None}
    try:
        answer = await forwarded.change("budget_confirm", given(args) | settled)
    except Refusal as refusal:
        raise _explained(refusal, is_whole) from None
    if answer.is_solar:
        return _read(answer, "budget_confirm", Confirmed)
    if args.no_record or not is_whole:
        return reporting.confirmed(subject, unsent, receipt if is_whole else None)
    return await _record_confirmed(forwarded, subject, receipt)


def _explained(refusal: Refusal, is_whole: bool) -> Refusal:
    """Solwyn's API gives no code for either."""
    if refusal.code is Code.API_ERROR and refusal.status_code == 404:
        return Refusal(Code.RESERVATION_NOT_FOUND, status_code=404)
    if refusal.code is Code.API_ERROR and refusal.status_code == 422 and not is_whole:
        return Refusal(Code.INVALID_BUDGET_CONFIRM_REQUEST, "model, provider: this server needs both.", status_code=422)
    return refusal


async def _record_confirmed(forwarded: ForwardedCall, reservation_id: str | None, receipt: Receipt) -> Confirmed:
    note(forwarded, reporting.confirmed(reservation_id, _pending(receipt), receipt))
    (recording,) = await _record(forwarded, [receipt])
    return _unless_unrecorded(forwarded, reporting.confirmed(reservation_id, recording, receipt), [recording])


async def _record_call(forwarded: ForwardedCall, args: RecordCall) -> Recording:
    forwarded.exchange.require(Needs.FULL_KEY)
    receipt = reporting.receipt_of(args, ids.derived_id(forwarded.operation_id, "call"), forwarded.call)
    receipt = reporting.checked(receipt, Code.INVALID_RECORD_REQUEST)
    note(forwarded, _pending(receipt))
    (recording,) = await _record(forwarded, [receipt], raises=True)
    return _unless_unrecorded(forwarded, recording, [recording])


def _pending(receipt: Receipt) -> Recording:
    return Recording(status="unknown", call_ids=(receipt.call_id,))


async def _record(forwarded: ForwardedCall, receipts: Sequence[Receipt], *, raises: bool = False) -> list[Recording]:
    """With `raises`, a server's plain no is the call's own error."""
    try:
        fates = await ingest.send(forwarded.exchange, receipts)
    except Refusal as refusal:
        if not 400 <= (refusal.status_code or 0) < 500:
            return [*map(_pending, receipts)]
        failed = [
            Recording(status="stopped" if refusal.status_code in (401, 403) else "failed", call_ids=(receipt.call_id,))
            for receipt in receipts
        ]
        if raises:
            note(forwarded, failed[0])
            raise
        return failed
    return [
        Recording(
            status=fate.status,
            ingested=int(fate.status == "ingested"),
            rejected=(Rejection(0, fate.reason, receipt.model),) if fate.reason else (),
            duplicates=(Duplicate(0, receipt.call_id),) * (fate.status == "deduplicated"),
            call_ids=(receipt.call_id,),
            cost_usd=fate.cost_usd,
        )
        for receipt, fate in zip(receipts, fates, strict=True)
    ]


def _unless_unrecorded(forwarded: ForwardedCall, result: T, recordings: list[Recording]) -> T:
    note(forwarded, result)
    for recording in recordings:
        if code := _DOWNGRADES.get(recording.status):
            raise Refusal(code)
    return result


async def _batch(forwarded: ForwardedCall, args: Batch) -> Batched:
    args.require_one_mode()
    if args.record_only is not None:
        return await _record_batch(forwarded, args.record_only)
    items = [item.for_caller(forwarded.call.caller) for item in args.checks or ()]
    for item in items:
        item.chain()
    request = given(args) | {
        "checks": [_planned(replace(item, estimated_output_tokens=None)) | _OPT_INS for item in items],
        "output_estimates": [item.estimated_output_tokens for item in items],
        "no_record": args.no_record,
    }
    answer = await forwarded.change("budget_check_batch", request)
    batch = _batched(forwarded, answer)
    if len(batch.items) != len(items):
        raise Refusal(Code.INVALID_BUDGET_CHECK_BATCH_RESPONSE)
    if not answer.is_solar:
        denials = []
        for outcome, item in zip(batch.items, items, strict=True):
            if outcome.result and not outcome.result.allowed:
                receipt = _denial(forwarded, outcome.result, f"denial:{outcome.index}", item, item.intent(args))
                outcome.recording_retry = Denied(index=outcome.index, event=receipt)
                denials.append((outcome.result, receipt))
        await _record_denials(forwarded, batch, [] if args.no_record else denials)
    note(forwarded, batch := batch.summed_up())
    if batch.status != "finished":
        raise Refusal(Code.OPERATION_IN_PROGRESS if batch.status == "running" else Code.BATCH_CHECK_FAILED)
    return batch


def _batched(forwarded: ForwardedCall, answer: LedgerReply) -> Batched:
    batch = _read(answer, "budget_check_batch", Batched, mode="submit")
    is_sound = all(
        item.index == index and (_is_coherent(item.result) if item.result else item.state != "completed")
        for index, item in enumerate(batch.items)
    )
    if not is_sound or batch.operation_id != forwarded.operation_id:
        raise Refusal(Code.INVALID_BUDGET_CHECK_BATCH_RESPONSE)
    return batch.summed_up()


async def _record_batch(forwarded: ForwardedCall, denials: tuple[Denied, ...]) -> Batched:
    forwarded.exchange.require(Needs.FULL_KEY)
    batch = replace(_batched(forwarded, await forwarded.change("budget_check_batch/recover", {})), mode="record_only")
    denied = {item.index: item.result for item in batch.items if item.result and not item.result.allowed}
    for one in denials:
        is_its_own = one.event.call_id == ids.derived_id(forwarded.operation_id, f"denial:{one.index}")
        if one.index not in denied or not is_its_own or one.event.status != "budget_denied":
            raise Refusal(Code.INVALID_BUDGET_CHECK_BATCH_REQUEST, "record_only: each as this batch returned it.")
        denied[one.index].call_id = one.event.call_id
    await _record_denials(forwarded, batch, [(denied[one.index], one.event) for one in denials])
    recordings = [recorded for one in denials if (recorded := denied[one.index].recorded)]
    return _unless_unrecorded(forwarded, replace(batch.summed_up(), recordings=recordings), recordings)
