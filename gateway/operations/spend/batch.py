"""Making several budget checks under one operation id."""

from datetime import datetime
from typing import Annotated, Literal, Self

import msgspec
from msgspec import Meta, Struct

from gateway.calls.arguments import Arguments
from gateway.calls.call import Call, Caller
from gateway.calls.envelope import Recoverable, RecoveryIds, RecoveryItem
from gateway.operations.spend.checking import CheckDecision, CheckResult, PlannedCall, check_planned_call
from gateway.operations.spend.reporting import Recording, record_receipt
from gateway.operations.spend.tools import write_tool
from shared.base import ids, limits
from shared.base.clock import to_datetime
from shared.base.errors import Code, Refusal
from shared.base.money import nanodollars
from shared.records import audit, journal
from shared.records.journal import JournalKey
from shared.spend import gaps, holds, projects
from shared.spend.checks import Intent
from shared.spend.projects import Project
from shared.spend.usage import Count, Media, Receipt
from shared.store import Tx

_OPERATION_NAME = "budget_check_batch"
_MAX_CHECKS = 32


class BatchItem(PlannedCall, frozen=True, kw_only=True):
    estimated_media: Media | None = None
    uncounted_calls: Annotated[Count, Meta(description="Calls that went ahead while no ledger answered.")] = 0
    uncounted_tokens: Count = 0
    # Some callers opt in to price hints and run control with these. Solar gives both whether or not they do.
    price_hints_version: Literal["1"] | None = None
    run_directive_version: Literal["1"] | None = None

    def intent(self, batch: "CheckBatch") -> Intent:
        output_tokens = self.estimated_output_tokens
        if output_tokens is None:
            output_tokens = batch.estimated_output_tokens
        return Intent(self.estimated_input_tokens, output_tokens, self.estimated_media)

    def for_caller(self, caller: Caller) -> Self:
        """Return the item with the caller's run and tags in place of any that it leaves out."""
        tags = self.tags
        if tags is None:
            tags = caller.tags or None
        return msgspec.structs.replace(self, agent_run_id=self.agent_run_id or caller.agent_run_id, tags=tags)


class BatchDenial(Arguments, frozen=True, kw_only=True):
    """The receipt of a denied check, which the caller can send back in `record_only` to have it recorded."""

    index: Annotated[int, Meta(ge=0, le=_MAX_CHECKS - 1)]
    event: Receipt


class CheckBatch(Arguments, frozen=True, kw_only=True):
    checks: Annotated[tuple[BatchItem, ...], Meta(min_length=1, max_length=_MAX_CHECKS)] | None = None
    estimated_output_tokens: Annotated[Count, Meta(description="For each check that gives none.")] | None = None
    no_record: Annotated[bool, Meta(description="Keep denials out of the reports.")] = False
    record_only: (
        Annotated[
            tuple[BatchDenial, ...],
            Meta(min_length=1, max_length=_MAX_CHECKS, description="In place of checks: items' recording_retry."),
        ]
        | None
    ) = None

    @property
    def follows_up(self) -> bool:
        return self.record_only is not None

    def require_one_mode(self) -> None:
        if (self.checks is None) == (self.record_only is None):
            raise Refusal(Code.INVALID_BUDGET_CHECK_BATCH_REQUEST, "Give one of checks, record_only and recover_only.")


class BatchItemOutcome(Struct, kw_only=True):
    index: int
    # The embedded ledger commits a batch's checks together, so only a remote ledger gives any state but "completed".
    state: Literal["completed", "failed", "unknown", "unattempted"] = "completed"
    result: CheckResult | None = None
    error_code: str | None = None
    checked_at: datetime | None = None
    reservation_expires_at: datetime | None = None
    recording_retry: BatchDenial | None = None


class BatchItemSummary(Struct):
    result: CheckResult | None
    error_code: str | None = None
    error_message: str | None = None


class BatchResult(Recoverable, kw_only=True):
    operation_id: str
    mode: Literal["submit", "recover", "record_only"]
    status: Literal["running", "finished", "interrupted"] = "finished"
    expires_at: datetime
    items: list[BatchItemOutcome]
    recordings: list[Recording] = msgspec.field(default_factory=list)
    results: list[BatchItemSummary] = msgspec.field(default_factory=list)

    def with_summaries(self) -> Self:
        """Return the result with `recordings` and `results` filled in from `items`."""
        recordings = [item.result.recorded for item in self.items if item.result and item.result.recorded]
        results = [BatchItemSummary(item.result, item.error_code) for item in self.items]
        return msgspec.structs.replace(self, recordings=recordings, results=results)

    def recovery(self) -> RecoveryIds:
        items = []
        for item in self.items:
            check_ids = item.result.recovery() if item.result else RecoveryIds()
            items.append(
                RecoveryItem(
                    index=item.index,
                    state=item.state,
                    reservation_id=check_ids.reservation_id,
                    call_id=check_ids.call_id,
                    recording_status=check_ids.recording,
                    checked_at=item.checked_at,
                    reservation_expires_at=item.reservation_expires_at,
                )
            )
        return RecoveryIds(state=self.status, items=items)

    def recovered(self) -> Self:
        return msgspec.structs.replace(self, mode="recover")


class _ItemAnswer(Struct):
    result: CheckDecision | None = None


class _BatchAnswers(Struct):
    items: list[_ItemAnswer]


def _audit_outcome(data_json: bytes | str) -> str:
    items = msgspec.json.decode(data_json, type=_BatchAnswers).items
    denied = [item for item in items if item.result and not item.result.allowed]
    if not denied:
        return audit.OK
    return str(Code.BUDGET_DENIED) if len(denied) == len(items) else "partly_denied"


@write_tool(
    _OPERATION_NAME,
    "budget.check.batch",
    Code.INVALID_BUDGET_CHECK_BATCH_REQUEST,
    Code.FALLBACK_ALIGNMENT_REQUIRED,
    audit_outcome=_audit_outcome,
)
def check_batch(tx: Tx, args: CheckBatch, call: Call) -> BatchResult:
    """Make up to 32 checks in order, each with its own hold. Confirm each allowed call by its own reservation_id.

    Keep an operation_id before you call. If the reply is lost, send only that and recover_only=true: you get the
    same reservation ids, and nothing more is held. They still expire 300 seconds after their check.
    """
    assert call.operation_id is not None
    project = projects.get(tx, call.project)
    args.require_one_mode()
    if args.record_only is not None:
        return _record_denials(tx, project, call.operation_id, args.record_only, call)
    items = [_check_item(tx, project, index, item, args, call) for index, item in enumerate(args.checks or ())]
    return BatchResult(
        operation_id=call.operation_id,
        mode="submit",
        expires_at=to_datetime(ids.minted_at(call.operation_id) + limits.OPERATION_ID_LIFE),
        items=items,
    ).with_summaries()


def _check_item(
    tx: Tx, project: Project, index: int, item: BatchItem, batch: CheckBatch, call: Call
) -> BatchItemOutcome:
    assert call.operation_id is not None
    if item.uncounted_calls or item.uncounted_tokens:
        gaps.record_uncounted(tx, project.id, item.uncounted_calls, item.uncounted_tokens, call.now)
    denial_id = ids.derived_id(call.operation_id, f"denial:{index}")
    planned = item.for_caller(call.caller)
    result, receipt = check_planned_call(tx, project, planned, item.intent(batch), denial_id, batch.no_record, call)
    return BatchItemOutcome(
        index=index,
        result=result,
        checked_at=to_datetime(holds.expiry(call.now) - holds.LIFE),
        reservation_expires_at=result.reservation_expires_at,
        recording_retry=BatchDenial(index=index, event=receipt) if receipt else None,
    )


def _record_denials(
    tx: Tx, project: Project, operation_id: str, denials: tuple[BatchDenial, ...], call: Call
) -> BatchResult:
    """Record denials from an earlier batch. Each must be exactly as that batch's journal entry has it."""
    entry = journal.look_up(tx, JournalKey(project.id, operation_id, _OPERATION_NAME, None), call.now)
    if entry is None or entry.data_json is None:
        raise Refusal(Code.OPERATION_NOT_FOUND, "operation_id: that of the batch in which these were denied.")
    batch = msgspec.json.decode(entry.data_json, type=BatchResult)
    recordings = []
    for denied in denials:
        item = next((item for item in batch.items if item.recording_retry == denied), None)
        if item is None or item.result is None:
            raise Refusal(Code.INVALID_BUDGET_CHECK_BATCH_REQUEST, "record_only: each as this batch returned it.")
        estimate = None if item.result.cost_usd is None else nanodollars(item.result.cost_usd)
        recording = record_receipt(tx, project, denied.event, call, estimate)
        item.result.recorded = recording
        recordings.append(recording)
    return msgspec.structs.replace(batch.with_summaries(), mode="record_only", recordings=recordings)
