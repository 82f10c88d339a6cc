"""Charging a call once it is made. Each call is charged once, however often and by whichever way it is reported."""

import msgspec
from msgspec import Struct

from shared.base.clock import Instant
from shared.base.errors import Code, Refusal
from shared.spend import alerts, events, holds
from shared.spend.caps import Rulebook
from shared.spend.events import DENIED, CostEvent
from shared.spend.holds import Hold
from shared.spend.pricing import prices
from shared.spend.projects import Project
from shared.spend.usage import Receipt
from shared.store import Tx


class Charge(Struct, frozen=True):
    event: CostEvent
    is_new: bool


def price_of(tx: Tx, receipt: Receipt, now: Instant) -> int | None:
    media, at = receipt.media_usage, events.time_of(receipt, now)
    rates = prices.rates(tx, receipt.provider, receipt.model, receipt.service_tier, media, receipt.input_tokens, at)
    return rates.cost(receipt.tokens, media) if rates else None


def record(
    tx: Tx,
    project: Project,
    receipt: Receipt,
    now: Instant,
    *,
    estimate: int | None = None,
    is_provisional: bool = False,
) -> Charge:
    earlier = _same_call(tx, project, receipt, is_provisional)
    if earlier and _fills_in(tx, receipt, earlier, now):
        events.withdraw(tx, earlier)
        estimate = estimate or earlier.estimate
    elif earlier:
        if is_provisional or not earlier.is_provisional:
            return Charge(earlier, is_new=False)
        return Charge(_attribute(tx, project, earlier, receipt, now), is_new=True)
    price = price_of(tx, receipt, now)
    event = events.add(tx, project.id, receipt, price, now, estimate=estimate, is_provisional=is_provisional)
    if receipt.status != DENIED:
        _alert(tx, project, receipt, now)
    return Charge(event, is_new=True)


def reservation(tx: Tx, project: Project, reservation_id: str) -> Hold:
    """A check's hold, even one that has expired."""
    hold = holds.get(tx, reservation_id.lower())
    if hold is None or hold.project_id != project.id or hold.expires_at == holds.UNTIL_CLOSED:
        raise Refusal(Code.RESERVATION_NOT_FOUND)
    return hold


def confirm(tx: Tx, project: Project, hold: Hold, receipt: Receipt, now: Instant, *, is_provisional: bool) -> Charge:
    """Swap a hold for the call's real cost. The first settlement that gave usage stands."""
    if hold.call_id is not None:
        found = events.of_call(tx, project.id, hold.call_id)
        settled = max(found, key=lambda event: event.attempt_index == hold.attempt_index)
        if not _fills_in(tx, receipt, settled, now):
            return Charge(settled, is_new=False)
        receipt = msgspec.structs.replace(receipt, call_id=settled.call_id, attempt_index=settled.attempt_index)
    holds.close(tx, hold, call_id=receipt.call_id, attempt_index=receipt.attempt_index)
    return record(tx, project, receipt, now, estimate=hold.estimate, is_provisional=is_provisional)


def _same_call(tx: Tx, project: Project, receipt: Receipt, is_provisional: bool) -> CostEvent | None:
    attempts = events.of_call(tx, project.id, receipt.call_id)
    same = (event for event in attempts if event.attempt_index == receipt.attempt_index)
    # What is provisional may not know which attempt it was, only that it was the one that was served.
    served = (
        event
        for event in attempts
        if (is_provisional or event.is_provisional) and receipt.status == event.status == "success"
    )
    return next(same, None) or next(served, None)


def _fills_in(tx: Tx, later: Receipt, earlier: CostEvent, now: Instant) -> bool:
    """The first report lacked what the price goes by, and this one has it."""
    if earlier.cost or DENIED in (earlier.status, later.status):
        return False
    first = earlier.receipt
    return (first.tokens, first.media_usage) != (later.tokens, later.media_usage) and bool(price_of(tx, later, now))


def _attribute(tx: Tx, project: Project, charged: CostEvent, later: Receipt, now: Instant) -> CostEvent:
    """Say whose a call was. What it used and cost stays as it was first reported."""
    first = charged.receipt
    usage = ("provider", "model", "input_tokens", "output_tokens", "token_details", "media_usage")
    receipt = msgspec.structs.replace(
        later,
        **{name: getattr(first, name) for name in usage},
        # A confirmation over HTTP has no way to say that the call failed.
        status="error" if later.status == "error" else first.status,
        agent_run_id=first.agent_run_id or later.agent_run_id,
        tags=(later.tags or {}) | (first.tags or {}) or None,
    )
    events.withdraw(tx, charged)
    event = events.add(tx, project.id, receipt, charged.price, charged.charged_at, estimate=charged.estimate)
    _alert(tx, project, receipt, now)
    return event


def _alert(tx: Tx, project: Project, receipt: Receipt, now: Instant) -> None:
    alerts.after_charge(tx, Rulebook.of(tx, project), events.subject_of(project.id, receipt), now)
