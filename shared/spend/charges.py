"""Charging a call after it is made. Each call is charged once, however often and by whatever route it is reported."""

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
    """The cost event for a reported call. `is_new` is false if the report was a repeat that changed nothing."""

    event: CostEvent
    is_new: bool


def price_of(tx: Tx, receipt: Receipt, now: Instant) -> int | None:
    media = receipt.media_usage
    at = events.time_of(receipt, now)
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
    """Charge a call, unless it has been charged already.

    A second report of a call replaces the first in two cases: it supplies usage that the first one lacked, or the first
    was provisional and this one is not. `estimate` is the price that a check quoted beforehand.
    """
    earlier = _earlier_report(tx, project, receipt, is_provisional)
    if earlier and _supplies_missing_usage(tx, receipt, earlier, now):
        events.withdraw(tx, earlier)
        estimate = estimate or earlier.estimate
    elif earlier:
        if is_provisional or not earlier.is_provisional:
            return Charge(earlier, is_new=False)
        return Charge(_attribute(tx, project, earlier, receipt, now), is_new=True)
    price = price_of(tx, receipt, now)
    event = events.add(tx, project.id, receipt, price, now, estimate=estimate, is_provisional=is_provisional)
    if receipt.status != DENIED:
        _check_alerts(tx, project, receipt, now)
    return Charge(event, is_new=True)


def get_reservation(tx: Tx, project: Project, reservation_id: str) -> Hold:
    """Return the hold that a budget check opened, even if it has expired. A task's hold is refused."""
    hold = holds.get(tx, reservation_id.lower())
    if hold is None or hold.project_id != project.id or hold.expires_at == holds.UNTIL_CLOSED:
        raise Refusal(Code.RESERVATION_NOT_FOUND)
    return hold


def confirm(tx: Tx, project: Project, hold: Hold, receipt: Receipt, now: Instant, *, is_provisional: bool) -> Charge:
    """Replace a hold with the call's real cost. The first confirmation that reports usage is final."""
    if hold.call_id is not None:
        attempts = events.attempts_of_call(tx, project.id, hold.call_id)
        settled = max(attempts, key=lambda event: event.attempt_index == hold.attempt_index)
        if not _supplies_missing_usage(tx, receipt, settled, now):
            return Charge(settled, is_new=False)
        receipt = msgspec.structs.replace(receipt, call_id=settled.call_id, attempt_index=settled.attempt_index)
    holds.close(tx, hold, call_id=receipt.call_id, attempt_index=receipt.attempt_index)
    return record(tx, project, receipt, now, estimate=hold.estimate, is_provisional=is_provisional)


def _earlier_report(tx: Tx, project: Project, receipt: Receipt, is_provisional: bool) -> CostEvent | None:
    """Return the event that was already charged for the attempt that this receipt reports, if there is one."""
    attempts = events.attempts_of_call(tx, project.id, receipt.call_id)
    for event in attempts:
        if event.attempt_index == receipt.attempt_index:
            return event
    # A provisional report may not know its attempt's index, only that it was the attempt that succeeded.
    for event in attempts:
        if (is_provisional or event.is_provisional) and receipt.status == event.status == "success":
            return event
    return None


def _supplies_missing_usage(tx: Tx, later: Receipt, earlier: CostEvent, now: Instant) -> bool:
    """Return whether the earlier report cost nothing for lack of usage, and the later one has usage with a price."""
    if earlier.cost or DENIED in (earlier.status, later.status):
        return False
    first = earlier.receipt
    if (first.tokens, first.media_usage) == (later.tokens, later.media_usage):
        return False
    return bool(price_of(tx, later, now))


def _attribute(tx: Tx, project: Project, charged: CostEvent, later: Receipt, now: Instant) -> CostEvent:
    """Complete a provisional event with a later report's run, tags and other details. Its usage and cost stay."""
    first = charged.receipt
    usage_fields = ("provider", "model", "input_tokens", "output_tokens", "token_details", "media_usage")
    tags = (later.tags or {}) | (first.tags or {})
    receipt = msgspec.structs.replace(
        later,
        **{name: getattr(first, name) for name in usage_fields},
        # A confirmation over HTTP has no way to say that the call failed.
        status="error" if later.status == "error" else first.status,
        agent_run_id=first.agent_run_id or later.agent_run_id,
        tags=tags or None,
    )
    events.withdraw(tx, charged)
    event = events.add(tx, project.id, receipt, charged.price, charged.charged_at, estimate=charged.estimate)
    _check_alerts(tx, project, receipt, now)
    return event


def _check_alerts(tx: Tx, project: Project, receipt: Receipt, now: Instant) -> None:
    alerts.after_charge(tx, Rulebook.of(tx, project), events.spender_of(project.id, receipt), now)
