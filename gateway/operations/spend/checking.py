"""The check that a caller makes before its own call to a model."""

from datetime import datetime
from typing import Annotated, Self

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from gateway.calls.arguments import Arguments
from gateway.calls.call import Call, Caller
from gateway.calls.envelope import Recoverable, RecoveryIds
from gateway.operations.spend.reporting import LOCAL, Recording, record_receipt
from gateway.operations.spend.tools import write_tool
from shared.base import ids
from shared.base.clock import to_datetime
from shared.base.errors import Code, Refusal
from shared.base.money import usd
from shared.records import audit
from shared.spend import checks, projects, usage
from shared.spend.checks import Denial, Intent
from shared.spend.holds import Hold
from shared.spend.pricing import prices
from shared.spend.projects import Project
from shared.spend.rules import Mode
from shared.spend.totals import Spender
from shared.spend.usage import (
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
)
from shared.store import Tx

_FALLBACKS = Meta(max_length=8, description="In pairs, for price_hints.")


class PlannedCall(Arguments, frozen=True, kw_only=True):
    """The arguments that describe a call to a model that is about to be made."""

    estimated_input_tokens: Annotated[int, Meta(ge=0, le=10**12)]
    model: Model
    provider: Provider
    estimated_output_tokens: Annotated[Count, Meta(description="By default the input's, and at least 1000.")] | None = (
        None
    )
    modality: Modality = "text"
    fallback_providers: Annotated[tuple[Provider, ...], _FALLBACKS] | None = None
    fallback_models: Annotated[tuple[Model, ...], _FALLBACKS] | None = None
    agent_run_id: Name | None = None
    tags: Tags | None = None

    def fallback_chain(self) -> list[tuple[str, str]]:
        """Return each provider and model that might serve the call, in order. Refuse fallbacks that are not paired."""
        providers = self.fallback_providers or ()
        models = self.fallback_models or ()
        if len(providers) != len(models):
            raise Refusal(Code.FALLBACK_ALIGNMENT_REQUIRED)
        return [(self.provider, self.model), *zip(providers, models, strict=True)]


class RunControl(Struct):
    """Tells the caller to end an agent run that the owner has stopped."""

    agent_run_id: str
    version: str = "1"
    action: str = "terminate"
    reason: str = "manual_kill"


class CheckResult(Recoverable, kw_only=True):
    allowed: bool
    reservation_id: str | None = None
    reservation_expires_at: datetime | None = None
    # The price of the estimated usage.
    cost_usd: float | None = None
    mode: Mode
    budget_limit: float
    current_usage: float
    remaining_budget: float
    project_id: str
    price_hints: dict[str, float] | None = None
    # Only a denial has the remaining fields.
    denied_by_period: str | None = None
    reason: str | None = None
    rule: str | None = None
    shortfall_usd: float | None = None
    resets_at: datetime | None = None
    hint: str | None = None
    run_control: RunControl | None = None
    call_id: str | None = None
    recorded: Recording | None = None

    def recovery(self) -> RecoveryIds:
        return RecoveryIds(
            reservation_id=self.reservation_id,
            call_id=self.call_id,
            recording=self.recorded.status if self.recorded else None,
        )


def check_planned_call(
    tx: Tx, project: Project, planned: PlannedCall, intent: Intent, denial_id: str, no_record: bool, call: Call
) -> tuple[CheckResult, Receipt | None]:
    """Check one call against the budget. Return the result, and for a denial also its receipt.

    `planned` must already have the caller's default run and tags. `denial_id` becomes the call id of a denial.
    """
    chain = planned.fallback_chain()
    spender = Spender(
        project.id, prices.vendor(planned.provider), planned.model, planned.agent_run_id, planned.tags or {}
    )
    if intent.media:
        spender = replace(spender, resolution=intent.media.resolution, quality=intent.media.quality)
    decision = checks.check(tx, project, spender, intent, call.now)
    standing = decision.standing
    outcome = decision.outcome
    estimate = decision.quote.total if decision.quote else None
    checked = CheckResult(
        allowed=isinstance(outcome, Hold),
        cost_usd=usd(estimate),
        mode=project.mode,
        budget_limit=usd(standing.cap.limit),
        current_usage=usd(standing.usage),
        remaining_budget=usd(standing.room),
        project_id=project.id,
        price_hints=_price_hints(tx, chain, intent, call),
    )
    if isinstance(outcome, Hold):
        checked.reservation_id = outcome.id
        checked.reservation_expires_at = to_datetime(outcome.expires_at)
        return checked, None
    receipt = denial_receipt(denial_id, planned, intent, outcome.label, outcome.reason, call)
    recorded = Recording(status="not_recorded") if no_record else record_receipt(tx, project, receipt, call, estimate)
    return _with_denial(checked, outcome, receipt, recorded), receipt


def _price_hints(tx: Tx, chain: list[tuple[str, str]], intent: Intent, call: Call) -> dict[str, float] | None:
    """Return each provider's price for the call, as a multiple of the lowest price that is not zero."""
    if len(chain) == 1:
        return None
    costs = {}
    # The chain is read backwards, so that a provider that comes twice gets the price of its first model.
    for provider, model in reversed(chain):
        quote = checks.quote(tx, prices.vendor(provider), model, intent, call.now)
        if quote:
            costs[provider] = quote.total
    cheapest = min((cost for cost in costs.values() if cost), default=1)
    return {provider: round(cost / cheapest, 4) for provider, cost in costs.items()}


def _with_denial(checked: CheckResult, denial: Denial, receipt: Receipt, recorded: Recording) -> CheckResult:
    is_stopped = denial.label == checks.STOPPED
    return msgspec.structs.replace(
        checked,
        # Clients let a denied call through unless the mode is hard_deny, so the project's own mode is not shown.
        mode="hard_deny",
        remaining_budget=0.0 if is_stopped else checked.remaining_budget,
        denied_by_period=denial.label,
        reason=denial.reason,
        rule=denial.rule_key,
        shortfall_usd=usd(denial.shortfall),
        resets_at=to_datetime(denial.resets_at),
        hint=denial.hint,
        run_control=RunControl(receipt.agent_run_id or "") if is_stopped else None,
        call_id=receipt.call_id,
        recorded=recorded,
    )


def denial_receipt(
    call_id: str, planned: PlannedCall, intent: Intent, label: str | None, reason: str | None, call: Call
) -> Receipt:
    return Receipt(
        call_id=call_id,
        timestamp=to_datetime(call.now),
        sdk_instance_id=LOCAL,
        provider=prices.vendor(planned.provider),
        model=planned.model,
        status="budget_denied",
        modality=planned.modality,
        input_tokens=min(intent.input_tokens, usage.MOST_UNITS),
        output_tokens=0,
        media_usage=intent.media,
        latency_ms=0,
        agent_run_id=planned.agent_run_id,
        tags=planned.tags or None,
        is_model_fallback=False,
        deny_source="run_terminated" if label == checks.STOPPED else "server",
        deny_reason=reason,
        denied_by_period=label,
        estimated_output_bound=intent.output_tokens,
    )


class CheckBudget(PlannedCall, frozen=True, kw_only=True):
    image_count: Count | None = None
    generation_count: Count | None = None
    input_characters: Count | None = None
    video_seconds: Quantity | None = None
    audio_seconds: Quantity | None = None
    resolution: Label | None = None
    quality: Label | None = None
    is_estimated: bool = False
    no_record: Annotated[bool, Meta(description="Keep a denial out of the reports.")] = False

    def intent(self) -> Intent:
        media = Media(**{name: getattr(self, name) for name in Media.__struct_fields__})
        return Intent(self.estimated_input_tokens, self.estimated_output_tokens, None if media == Media() else media)

    def for_caller(self, caller: Caller) -> Self:
        """Return the check with the caller's default run, and with the caller's tags under its own."""
        tags = caller.tags | (self.tags or {})
        return msgspec.structs.replace(self, agent_run_id=self.agent_run_id or caller.agent_run_id, tags=tags or None)


class CheckDecision(Struct):
    """The part of a check's result that the audit goes by."""

    allowed: bool


def _audit_outcome(data_json: bytes | str) -> str:
    answer = msgspec.json.decode(data_json, type=CheckDecision)
    return audit.OK if answer.allowed else str(Code.BUDGET_DENIED)


@write_tool("budget_check", "mcp.budget-check", Code.FALLBACK_ALIGNMENT_REQUIRED, audit_outcome=_audit_outcome)
def check_budget(tx: Tx, args: CheckBudget, call: Call) -> CheckResult:
    """Ask before a call to a model that nothing else meters. If it is allowed, its price is held for 300 seconds.

    A denial is an answer and no error: allowed is false, and the call must not be made. If its reason is
    run_terminated, end the job. Each check holds money, so to watch the budget use budget_status.
    Keep one agent_run_id for a whole job. price_hints are only advice.
    """
    assert call.operation_id is not None
    planned = args.for_caller(call.caller)
    denial_id = ids.derived_id(call.operation_id, "denial")
    project = projects.get(tx, call.project)
    result, _ = check_planned_call(tx, project, planned, args.intent(), denial_id, args.no_record, call)
    return result
