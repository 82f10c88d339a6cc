"""Changes to a remote ledger.

`solar serve` makes each change in one request. Solwyn's API needs a second request to record the call, and that one can
fail by itself. So the result so far is put in the trace before every request, for the reply to carry if the call fails.
"""

from collections.abc import Sequence
from typing import Any, Literal, TypeVar

import msgspec
from msgspec.structs import replace

from gateway.calls.arguments import Arguments
from gateway.calls.envelope import Recoverable
from gateway.operations.kinds import AnyOperation
from gateway.operations.spend import reporting
from gateway.operations.spend.batch import BatchDenial, BatchResult, CheckBatch
from gateway.operations.spend.checking import CheckBudget, CheckResult, PlannedCall, denial_receipt
from gateway.operations.spend.reporting import CallConfirmed, ConfirmCall, Duplicate, RecordCall, Recording, Rejection
from gateway.pipeline.remote.forwarded_call import ForwardedCall, json_arguments
from shared.base import ids
from shared.base.clock import to_datetime
from shared.base.errors import Code, Refusal
from shared.spend import checks, holds
from shared.spend.checks import Intent
from shared.spend.pricing import prices
from shared.spend.remote import ingest
from shared.spend.remote.client import LedgerReply, malformed_as
from shared.spend.remote.route import RequiredCredential
from shared.spend.remote.routes import ROUTES
from shared.spend.totals import Spender
from shared.spend.usage import Receipt

T = TypeVar("T")

_RECORDING_ERRORS = {
    "rejected": Code.RECORDING_REJECTED,
    "unknown": Code.RECORDING_UNKNOWN,
    "stopped": Code.RECORDING_STOPPED,
    "failed": Code.RECORDING_FAILED,
}
_OPT_INS = {"price_hints_version": "1", "run_directive_version": "1"}


async def write(forwarded: ForwardedCall, operation: AnyOperation, args: Arguments) -> object:
    match args:
        case CheckBudget():
            return await _check(forwarded, args.for_caller(forwarded.call.caller))
        case ConfirmCall():
            return await _confirm(forwarded, args)
        case RecordCall():
            return await _record_call(forwarded, args)
        case CheckBatch():
            return await _batch(forwarded, args)
    reply = await forwarded.send_change(operation.name, json_arguments(args))
    return _decode_reply(reply, operation.name, operation.result)


async def recover(forwarded: ForwardedCall, operation: AnyOperation) -> object:
    name = f"{operation.name}/recover"
    if name not in ROUTES:
        raise Refusal(Code.OPERATION_NOT_FOUND)
    reply = await forwarded.send_change(name, {})
    if operation.result is BatchResult:
        return _decode_batch(forwarded, reply)
    return _decode_reply(reply, name, operation.result)


def keep_partial_result(forwarded: ForwardedCall, result: object) -> None:
    """Put the result so far in the trace, so that the reply has it however the call ends."""
    forwarded.trace.partial_result = result
    forwarded.trace.recovery = result.recovery() if isinstance(result, Recoverable) else None


def _decode_reply(reply: LedgerReply, name: str, kind: type[T], **extra_fields: object) -> T:
    with malformed_as(ROUTES[name].invalid):
        return msgspec.convert(reply.data | extra_fields, kind)


async def _check(forwarded: ForwardedCall, args: CheckBudget) -> CheckResult:
    args.fallback_chain()  # This refuses fallback providers and models that do not pair up.
    request = _planned_arguments(args) | _OPT_INS | {"no_record": args.no_record}
    reply = await forwarded.send_change("budget_check", request)
    checked = _decode_reply(reply, "budget_check", CheckResult)
    if not _is_coherent(checked):
        raise Refusal(Code.INVALID_BUDGET_CHECK_RESPONSE)
    if reply.is_solar:
        return checked
    if checked.reservation_id:
        checked.reservation_expires_at = to_datetime(forwarded.call.now + holds.LIFE)
    if not checked.allowed:
        receipt = _prepare_denial(forwarded, checked, "denial", args, args.intent())
        await _record_denials(forwarded, checked, [] if args.no_record else [(checked, receipt)])
    return checked


def _planned_arguments(planned: PlannedCall) -> dict[str, Any]:
    return json_arguments(planned) | {"provider": prices.vendor(planned.provider)}


def _is_coherent(checked: CheckResult) -> bool:
    """Return whether a decision is consistent: an allowed call has no order to stop, and a denied call has no hold."""
    return checked.run_control is None if checked.allowed else checked.reservation_id is None


def _prepare_denial(
    forwarded: ForwardedCall, checked: CheckResult, name: str, planned: PlannedCall, intent: Intent
) -> Receipt:
    """Fill in a denied check's reason, call id and recording status, and return the receipt that would record it."""
    label = checked.denied_by_period
    checked.reason = "run_terminated" if label == checks.STOPPED else None
    checked.call_id = ids.derived_id(forwarded.operation_id, name)
    checked.recorded = Recording(status="not_recorded", call_ids=(checked.call_id,))
    return denial_receipt(checked.call_id, planned, intent, label, checked.reason or label, forwarded.call)


async def _record_denials(
    forwarded: ForwardedCall, result: Recoverable, denials: list[tuple[CheckResult, Receipt]]
) -> None:
    """Record denied checks, and note in each how that went. A denial stands even if recording it fails."""
    for checked, receipt in denials:
        checked.recorded = _unknown_recording(receipt)
    keep_partial_result(forwarded, result)
    if not denials:
        return
    recordings = await _record_receipts(forwarded, [receipt for _, receipt in denials])
    for (checked, _), recording in zip(denials, recordings, strict=True):
        checked.recorded = recording


async def _confirm(forwarded: ForwardedCall, args: ConfirmCall) -> CallConfirmed:
    forwarded.exchange.require(RequiredCredential.FULL_KEY)
    subject = args.subject()
    if isinstance(subject, Receipt):
        receipt = reporting.validate_receipt(subject, Code.INVALID_RECORD_REQUEST)
        return await _record_confirmed(forwarded, None, receipt)

    reservation_id = subject
    caller = forwarded.call.caller
    # The default call id depends only on the reservation, so that a repeated confirmation is recognized.
    call_id = (args.call_id or ids.derived_id(ids.NIL, reservation_id)).lower()
    defaults = Spender(project_id="", provider="", model="", agent_run_id=caller.agent_run_id, tags=caller.tags)
    receipt = reporting.receipt_for_confirm(args, call_id, defaults, forwarded.call)
    receipt = reporting.validate_receipt(receipt, Code.INVALID_BUDGET_CONFIRM_REQUEST)
    is_recordable = bool(receipt.model and receipt.provider)
    not_recorded = Recording(status="not_recorded", call_ids=(call_id,))
    unrecorded_result = reporting.build_confirmation(reservation_id, not_recorded, receipt if is_recordable else None)
    keep_partial_result(forwarded, replace(unrecorded_result, settlement="unknown"))

    request = json_arguments(args) | {
        "input_tokens": args.input_tokens,
        "output_tokens": args.output_tokens,
        "no_record": args.no_record,
        "call_id": call_id,
        "provider": receipt.provider or None,
    }
    try:
        reply = await forwarded.send_change("budget_confirm", request)
    except Refusal as refusal:
        raise _explain_confirm_refusal(refusal, is_recordable) from None
    if reply.is_solar:
        return _decode_reply(reply, "budget_confirm", CallConfirmed)
    if args.no_record or not is_recordable:
        return unrecorded_result
    return await _record_confirmed(forwarded, reservation_id, receipt)


def _explain_confirm_refusal(refusal: Refusal, is_recordable: bool) -> Refusal:
    """Supply the error code for two failures that Solwyn's API reports only by their HTTP status."""
    if refusal.code is Code.API_ERROR and refusal.status_code == 404:
        return Refusal(Code.RESERVATION_NOT_FOUND, status_code=404)
    if refusal.code is Code.API_ERROR and refusal.status_code == 422 and not is_recordable:
        return Refusal(Code.INVALID_BUDGET_CONFIRM_REQUEST, "model, provider: this server needs both.", status_code=422)
    return refusal


async def _record_confirmed(forwarded: ForwardedCall, reservation_id: str | None, receipt: Receipt) -> CallConfirmed:
    keep_partial_result(forwarded, reporting.build_confirmation(reservation_id, _unknown_recording(receipt), receipt))
    (recording,) = await _record_receipts(forwarded, [receipt])
    return _require_recorded(forwarded, reporting.build_confirmation(reservation_id, recording, receipt), [recording])


async def _record_call(forwarded: ForwardedCall, args: RecordCall) -> Recording:
    forwarded.exchange.require(RequiredCredential.FULL_KEY)
    receipt = reporting.receipt_for_record(args, ids.derived_id(forwarded.operation_id, "call"), forwarded.call)
    receipt = reporting.validate_receipt(receipt, Code.INVALID_RECORD_REQUEST)
    keep_partial_result(forwarded, _unknown_recording(receipt))
    (recording,) = await _record_receipts(forwarded, [receipt], raise_client_errors=True)
    return _require_recorded(forwarded, recording, [recording])


def _unknown_recording(receipt: Receipt) -> Recording:
    return Recording(status="unknown", call_ids=(receipt.call_id,))


async def _record_receipts(
    forwarded: ForwardedCall, receipts: Sequence[Receipt], *, raise_client_errors: bool = False
) -> list[Recording]:
    """Send receipts to the ledger, and return what became of each.

    A 4xx status means that none was recorded, and any other failure leaves the outcome unknown. Both are returned as
    recordings, unless `raise_client_errors` makes the first kind the call's own error.
    """
    try:
        results = await ingest.send(forwarded.exchange, receipts)
    except Refusal as refusal:
        if not 400 <= (refusal.status_code or 0) < 500:
            return [_unknown_recording(receipt) for receipt in receipts]
        status: Literal["stopped", "failed"] = "stopped" if refusal.status_code in (401, 403) else "failed"
        failed = [Recording(status=status, call_ids=(receipt.call_id,)) for receipt in receipts]
        if raise_client_errors:
            keep_partial_result(forwarded, failed[0])
            raise
        return failed
    return [_as_recording(receipt, result) for receipt, result in zip(receipts, results, strict=True)]


def _as_recording(receipt: Receipt, result: ingest.IngestResult) -> Recording:
    recording = Recording(status=result.status, call_ids=(receipt.call_id,), cost_usd=result.cost_usd)
    if result.status == "ingested":
        recording.ingested = 1
    elif result.status == "deduplicated":
        recording.duplicates = (Duplicate(index=0, call_id=receipt.call_id),)
    if result.reason:
        recording.rejected = (Rejection(index=0, code=result.reason, model=receipt.model),)
    return recording


def _require_recorded(forwarded: ForwardedCall, result: T, recordings: list[Recording]) -> T:
    """Return the result, or refuse if a recording did not succeed. The reply carries the result either way."""
    keep_partial_result(forwarded, result)
    for recording in recordings:
        if recording.status in _RECORDING_ERRORS:
            raise Refusal(_RECORDING_ERRORS[recording.status])
    return result


async def _batch(forwarded: ForwardedCall, args: CheckBatch) -> BatchResult:
    args.require_one_mode()
    if args.record_only is not None:
        return await _record_batch(forwarded, args.record_only)
    items = [item.for_caller(forwarded.call.caller) for item in args.checks or ()]
    for item in items:
        item.fallback_chain()  # This refuses fallback providers and models that do not pair up.
    request = json_arguments(args) | {
        "checks": [_planned_arguments(replace(item, estimated_output_tokens=None)) | _OPT_INS for item in items],
        "output_estimates": [item.estimated_output_tokens for item in items],
        "no_record": args.no_record,
    }
    reply = await forwarded.send_change("budget_check_batch", request)
    batch = _decode_batch(forwarded, reply)
    if len(batch.items) != len(items):
        raise Refusal(Code.INVALID_BUDGET_CHECK_BATCH_RESPONSE)
    if not reply.is_solar:
        denials = []
        for outcome, item in zip(batch.items, items, strict=True):
            if outcome.result and not outcome.result.allowed:
                receipt = _prepare_denial(forwarded, outcome.result, f"denial:{outcome.index}", item, item.intent(args))
                outcome.recording_retry = BatchDenial(index=outcome.index, event=receipt)
                denials.append((outcome.result, receipt))
        await _record_denials(forwarded, batch, [] if args.no_record else denials)
    batch = batch.with_summaries()
    keep_partial_result(forwarded, batch)
    if batch.status != "finished":
        raise Refusal(Code.OPERATION_IN_PROGRESS if batch.status == "running" else Code.BATCH_CHECK_FAILED)
    return batch


def _decode_batch(forwarded: ForwardedCall, reply: LedgerReply) -> BatchResult:
    """Decode a batch, and refuse it if it contradicts itself or belongs to another operation id."""
    batch = _decode_reply(reply, "budget_check_batch", BatchResult, mode="submit")
    if batch.operation_id != forwarded.operation_id:
        raise Refusal(Code.INVALID_BUDGET_CHECK_BATCH_RESPONSE)
    for index, item in enumerate(batch.items):
        is_consistent = _is_coherent(item.result) if item.result else item.state != "completed"
        if item.index != index or not is_consistent:
            raise Refusal(Code.INVALID_BUDGET_CHECK_BATCH_RESPONSE)
    return batch.with_summaries()


async def _record_batch(forwarded: ForwardedCall, denials: tuple[BatchDenial, ...]) -> BatchResult:
    """Record denials from an earlier batch, after checking with the server that the batch did deny them."""
    forwarded.exchange.require(RequiredCredential.FULL_KEY)
    reply = await forwarded.send_change("budget_check_batch/recover", {})
    batch = replace(_decode_batch(forwarded, reply), mode="record_only")
    denied_checks = {item.index: item.result for item in batch.items if item.result and not item.result.allowed}
    to_record = []
    for denial in denials:
        is_from_this_batch = denial.event.call_id == ids.derived_id(forwarded.operation_id, f"denial:{denial.index}")
        if denial.index not in denied_checks or not is_from_this_batch or denial.event.status != "budget_denied":
            raise Refusal(Code.INVALID_BUDGET_CHECK_BATCH_REQUEST, "record_only: each as this batch returned it.")
        checked = denied_checks[denial.index]
        checked.call_id = denial.event.call_id
        to_record.append((checked, denial.event))
    await _record_denials(forwarded, batch, to_record)
    recordings = [checked.recorded for checked, _ in to_record if checked.recorded]
    return _require_recorded(forwarded, replace(batch.with_summaries(), recordings=recordings), recordings)
