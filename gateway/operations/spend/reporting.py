"""Reporting a call that was made, or freeing the hold of one that was not."""

from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import Meta, Struct

from gateway.calls.arguments import Arguments
from gateway.calls.call import Call
from gateway.calls.envelope import Recoverable, RecoveryIds
from gateway.operations.fields import Id
from gateway.operations.spend.tools import ledger_write, write_tool
from shared.base import ids
from shared.base.clock import to_datetime
from shared.base.errors import Code, Refusal
from shared.base.money import usd
from shared.spend import charges, holds, projects, usage
from shared.spend.charges import Charge
from shared.spend.pricing import prices
from shared.spend.projects import Project
from shared.spend.totals import Spender
from shared.spend.usage import (
    CallId,
    Count,
    Label,
    Media,
    Modality,
    Model,
    Name,
    Provider,
    Quantity,
    Receipt,
    Tags,
    Tokens,
)
from shared.store import Tx
from shared.tasks import funding

# The `sdk_instance_id` of a receipt that Solar builds itself.
LOCAL = "local"


class Duplicate(Struct):
    index: int
    call_id: str
    reason: str = "call_id"


class Rejection(Struct):
    index: int
    code: str
    model: str


class Recording(Recoverable, kw_only=True):
    """What became of the record of one call."""

    # Only a remote ledger gives the last four statuses. The embedded one stores a call with no price as unpriced.
    status: Literal["ingested", "deduplicated", "not_recorded", "rejected", "failed", "stopped", "unknown"]
    ingested: int = 0
    rejected: tuple[Rejection, ...] = ()
    duplicates: tuple[Duplicate, ...] = ()
    call_ids: tuple[str, ...] = ()
    # The cost is None if the call has no price.
    cost_usd: float | None = None

    @classmethod
    def of(cls, charge: Charge) -> Self:
        call_id = charge.event.call_id
        cost = usd(charge.event.price)
        if charge.is_new:
            return cls(status="ingested", ingested=1, call_ids=(call_id,), cost_usd=cost)
        return cls(status="deduplicated", duplicates=(Duplicate(0, call_id),), call_ids=(call_id,), cost_usd=cost)

    def recovery(self) -> RecoveryIds:
        return RecoveryIds(call_id=self.call_ids[0], recording=self.status)


def record_receipt(tx: Tx, project: Project, receipt: Receipt, call: Call, estimate: int | None = None) -> Recording:
    """Validate a receipt, and charge its call to the project unless it has been charged already."""
    receipt = validate_receipt(receipt, Code.INVALID_RECORD_REQUEST)
    return Recording.of(charges.record(tx, project, receipt, call.now, estimate=estimate))


def validate_receipt(receipt: Receipt, refusal_code: Code) -> Receipt:
    """Return the receipt with its call id and provider normalised. Refuse a flawed one with `refusal_code`."""
    flaw = usage.receipt_problem(receipt)
    if flaw:
        raise Refusal(refusal_code, flaw)
    return msgspec.structs.replace(receipt, call_id=receipt.call_id.lower(), provider=prices.vendor(receipt.provider))


class ReportedCall(Arguments, frozen=True, kw_only=True):
    """The arguments that `record_call` and `budget_confirm` share. They describe a call that has been made."""

    call_id: CallId | None = None
    attempt_index: Annotated[Count, Meta(description="Raise it for a retry that was billed too.")] = 0
    status: Literal["success", "error"] = "success"
    modality: Modality = "text"
    media_usage: Media | None = None
    latency_ms: Quantity = 0
    service_tier: Label | None = None
    provider_region: Label | None = None
    is_provider_fallback: bool = False
    agent_run_id: Name | None = None
    tags: Tags | None = None

    def receipt(self, default_call_id: str, tokens: Tokens, call: Call, **overrides: Any) -> Receipt:
        """Build the call's receipt. `overrides` are its other fields, and replace any of the same name here."""
        shared_fields = {name: getattr(self, name) for name in ReportedCall.__struct_fields__}
        derived: dict[str, Any] = {
            "call_id": self.call_id or default_call_id,
            "timestamp": to_datetime(call.now),
            "sdk_instance_id": LOCAL,
            "input_tokens": tokens.input_tokens,
            "output_tokens": tokens.output_tokens,
            "token_details": tokens,
            "is_model_fallback": False,
        }
        return Receipt(**(shared_fields | derived | overrides))


class RecordCall(ReportedCall, frozen=True, kw_only=True):
    model: Model
    provider: Provider
    input_tokens: Annotated[Count, Meta(description="All of the input, cached tokens included.")] | None = None
    output_tokens: Count | None = None
    token_details: Tokens | None = None
    parent_agent_run_id: Name | None = None
    agent_run_name: Name | None = None
    is_model_fallback: bool = False
    requested_provider: Provider | None = None
    requested_model: Model | None = None
    failover_reason: Label | None = None
    failover_error_class: Name | None = None


@write_tool("record_call", "mcp.record", Code.INVALID_RECORD_REQUEST)
def record_call(tx: Tx, args: RecordCall, call: Call) -> Recording:
    """Report a call that was made with no check. It counts against the budget, and is never denied.

    A call that budget_confirm has settled needs no record. A model with no price is stored as unpriced.
    """
    project = projects.get(tx, call.project)
    return record_receipt(tx, project, receipt_for_record(args, ids.random_id(), call), call)


def receipt_for_record(args: RecordCall, default_call_id: str, call: Call) -> Receipt:
    """Build the receipt for the arguments of `record_call`."""
    tokens = args.token_details or Tokens()
    # A total that `token_details` leaves out is taken from the argument of the same name.
    if args.input_tokens is not None and not tokens.input_tokens:
        tokens = msgspec.structs.replace(tokens, input_tokens=args.input_tokens)
    if args.output_tokens is not None and not tokens.output_tokens:
        tokens = msgspec.structs.replace(tokens, output_tokens=args.output_tokens)
    own_fields = set(RecordCall.__struct_fields__) - {*ReportedCall.__struct_fields__, "token_details"}
    overrides = {name: getattr(args, name) for name in own_fields if getattr(args, name) is not None}
    agent_run_id = args.agent_run_id or call.caller.agent_run_id
    tags = call.caller.tags | (args.tags or {})
    return args.receipt(default_call_id, tokens, call, agent_run_id=agent_run_id, tags=tags or None, **overrides)


class ConfirmCall(ReportedCall, frozen=True, kw_only=True):
    reservation_id: Annotated[Id, Meta(description="From budget_check.")] | None = None
    model: Annotated[Model, Meta(description="The one that answered. By default, the check's.")] | None = None
    provider: Provider | None = None
    input_tokens: Annotated[Count, Meta(description="All of the input, cached tokens included.")] = 0
    output_tokens: Annotated[Count, Meta(description="All of the output, reasoning included.")] = 0
    cached_input_tokens: Count = 0
    cache_creation_5m_tokens: Count = 0
    cache_creation_1h_tokens: Count = 0
    audio_input_tokens: Count = 0
    image_input_tokens: Count = 0
    tool_use_input_tokens: Count = 0
    reasoning_tokens: Count = 0
    audio_output_tokens: Count = 0
    image_output_tokens: Count = 0
    accepted_prediction_tokens: Count = 0
    rejected_prediction_tokens: Count = 0
    is_estimated: bool = False
    parent_run_id: Name | None = None
    run_name: Name | None = None
    no_record: Annotated[bool, Meta(description="Charge it now, and let a later record say whose it was.")] = False
    record_only: (
        Annotated[Receipt, Meta(description="An earlier answer's recording_retry, with nothing else.")] | None
    ) = None

    def subject(self) -> str | Receipt:
        """Return the id of the reservation to settle, or with `record_only` the receipt to record."""
        if self.record_only is not None and self != ConfirmCall(record_only=self.record_only):
            raise Refusal(Code.INVALID_BUDGET_CONFIRM_REQUEST, "record_only: it takes no other argument.")
        subject = self.record_only or self.reservation_id
        if subject is None:
            raise Refusal(Code.INVALID_BUDGET_CONFIRM_REQUEST, "reservation_id: required. With none, use record_call.")
        return subject


class CallConfirmed(Recoverable, kw_only=True):
    reservation_id: str | None
    call_id: str
    settlement: Literal["confirmed", "not_submitted", "unknown"]
    cost_usd: float | None
    recorded: Recording
    recording_retry: Receipt | None

    def recovery(self) -> RecoveryIds:
        return RecoveryIds(
            reservation_id=self.reservation_id,
            call_id=self.call_id,
            settlement=self.settlement,
            recording=self.recorded.status,
        )


@write_tool("budget_confirm", "mcp.budget-confirm", Code.RESERVATION_NOT_FOUND, Code.INVALID_BUDGET_CONFIRM_REQUEST)
def confirm_call(tx: Tx, args: ConfirmCall, call: Call) -> CallConfirmed:
    """After an allowed call, give its reservation_id and the tokens that it used. That swaps the hold for its cost.

    The model, run and tags are the check's unless you give others. It is accepted after the hold has expired, and
    the first confirmation that gives usage stands. For a call that failed before it used anything, give status=error.
    """
    project = projects.get(tx, call.project)
    subject = args.subject()
    if isinstance(subject, Receipt):
        return build_confirmation(None, record_receipt(tx, project, subject, call), subject)
    hold = charges.get_reservation(tx, project, subject)
    receipt = validate_receipt(
        receipt_for_confirm(args, hold.id, hold.spender, call), Code.INVALID_BUDGET_CONFIRM_REQUEST
    )
    charge = charges.confirm(tx, project, hold, receipt, call.now, is_provisional=args.no_record)
    funding.unpark_waiting_tasks(tx)
    recorded = Recording.of(charge)
    if args.no_record and charge.is_new:
        recorded = msgspec.structs.replace(recorded, status="not_recorded", ingested=0)
    return build_confirmation(hold.id, recorded, charge.event.receipt)


def receipt_for_confirm(args: ConfirmCall, default_call_id: str, spender: Spender, call: Call) -> Receipt:
    """Build the receipt for the arguments of `budget_confirm`. `spender` supplies whatever they leave out."""
    media = args.media_usage
    if media:
        media = msgspec.structs.replace(
            media, resolution=media.resolution or spender.resolution, quality=media.quality or spender.quality
        )
    tokens = Tokens(**{name: getattr(args, name) for name in Tokens.__struct_fields__})
    tags = spender.tags | (args.tags or {})
    return args.receipt(
        default_call_id,
        tokens,
        call,
        provider=args.provider or spender.provider,
        model=args.model or spender.model,
        media_usage=media,
        agent_run_id=args.agent_run_id or spender.agent_run_id,
        parent_agent_run_id=args.parent_run_id,
        agent_run_name=args.run_name,
        tags=tags or None,
    )


def build_confirmation(reservation_id: str | None, recorded: Recording, receipt: Receipt | None) -> CallConfirmed:
    """Build the result of `budget_confirm`. With no reservation, the call was only recorded."""
    return CallConfirmed(
        reservation_id=reservation_id,
        call_id=recorded.call_ids[0],
        settlement="confirmed" if reservation_id else "not_submitted",
        cost_usd=recorded.cost_usd,
        recorded=recorded,
        recording_retry=receipt,
    )


class ReleaseHold(Arguments, frozen=True, kw_only=True):
    reservation_id: Annotated[Id, Meta(description="From budget_check.")]


class HoldReleased(Struct):
    reservation_id: str
    # This is False if the hold had already been confirmed or released, or had expired.
    released: bool
    released_usd: float


@ledger_write("budget_release", refusals=(Code.RESERVATION_NOT_FOUND,))
def release_hold(tx: Tx, args: ReleaseHold, call: Call) -> HoldReleased:
    """Free the hold of a call that will not be made."""
    hold = charges.get_reservation(tx, projects.get(tx, call.project), args.reservation_id)
    freed = hold.nanodollars if hold.expires_at > call.now else 0
    holds.close(tx, hold)
    funding.unpark_waiting_tasks(tx)
    return HoldReleased(reservation_id=hold.id, released=freed > 0, released_usd=usd(freed))
