"""Holds for runs on other machines. This ledger cannot see such a run die, so its hold lapses unless it is renewed."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from shared.base import ids, money
from shared.base.clock import Instant
from shared.spend import agent_runs, holds, totals
from shared.spend.caps import Rulebook
from shared.spend.events import CostEvent
from shared.spend.holds import Hold
from shared.spend.pricing import prices
from shared.spend.pricing.rates import Rates
from shared.spend.projects import Project
from shared.spend.totals import Spender
from shared.spend.usage import CallId, Model, Name, Provider, Reported, Tags
from shared.store import Tx
from shared.tasks import funding
from shared.tasks.endings import BUDGET_EXCEEDED, ModelCall, RunReport
from shared.tasks.runs import metering
from shared.tasks.runs.metering import Stop

# The stop code for a run that the budget has no room for now, but may have later.
NO_ROOM = "no_room"


class HoldRequest(Reported, frozen=True, kw_only=True):
    run_id: CallId
    name: Name
    provider: Provider
    model: Model | None = None
    tags: Tags
    nanodollars: Annotated[int, Meta(ge=0, le=money.MAX_USD * money.DOLLAR)]
    # The task has an explicit `budget_usd`, so it accepts no smaller hold.
    is_exact: bool = False


class HoldDecision(Struct, frozen=True, kw_only=True):
    project_id: str
    cap: int = 0
    # The owner's prices, or None from a ledger that does not share them.
    own_prices: dict[str, Rates] | None = None
    # Why the run may not begin or go on.
    stop: Stop | None = None


def hold(tx: Tx, project: Project, request: HoldRequest, now: Instant) -> HoldDecision:
    """Open the run's hold, or renew it."""
    spender = Spender(
        project_id=project.id,
        provider=prices.vendor(request.provider),
        model=request.model,
        agent_run_id=request.run_id,
        tags=request.tags,
    )
    rulebook = Rulebook.of(tx, project)
    existing = _find_hold(tx, project.id, request.run_id)
    outcome = _renew(tx, rulebook, existing, request, now) if existing else _open(tx, rulebook, spender, request, now)
    if isinstance(outcome, Stop):
        return HoldDecision(project_id=project.id, stop=outcome)
    allowance = metering.get_allowance(tx, outcome.id)
    assert allowance is not None
    return HoldDecision(project_id=project.id, cap=allowance.cap, own_prices=allowance.own_prices)


def reduce_for_call(tx: Tx, event: CostEvent) -> None:
    """Reduce a run's hold by the cost of one of its calls that has just been charged."""
    run_id = event.receipt.agent_run_id
    run_hold = _find_hold(tx, event.project_id, run_id) if run_id else None
    if run_hold:
        holds.reduce(tx, run_hold, event.cost)


def end(tx: Tx, project: Project, run_id: str, now: Instant, *, is_unaccounted: bool) -> None:
    """Close a run's hold. If the run left no record of its usage, it is charged the rest of the hold."""
    calls: list[ModelCall] | None = None if is_unaccounted else []
    metering.settle(tx, _hold_id(project.id, run_id), calls, RunReport(), now)


def _hold_id(project_id: str, run_id: str) -> str:
    """Return the id of a run's hold. It depends on the project, so that no key can name another project's hold."""
    return ids.derived_id(ids.NIL, f"{project_id} {run_id}")


def _find_hold(tx: Tx, project_id: str, run_id: str) -> Hold | None:
    return holds.get(tx, _hold_id(project_id, run_id))


def _open(tx: Tx, rulebook: Rulebook, spender: Spender, request: HoldRequest, now: Instant) -> Hold | Stop:
    project = rulebook.project
    hard_caps = rulebook.hard_caps(spender)
    if request.is_exact:
        funding.require_within_caps(hard_caps, request.nanodollars)
    granted = funding.fit_within_caps(tx, hard_caps, request.nanodollars, now, is_exact=request.is_exact)
    if isinstance(granted, funding.Shortage):
        if granted.is_spent:
            funding.alert_task_waiting(tx, rulebook, granted.standing, now)
        return Stop(NO_ROOM, granted.in_words(now))
    agent_runs.record_activity(tx, project.id, request.run_id, request.name, parent=None, at=now)
    return holds.open_hold(tx, _hold_id(project.id, request.run_id), spender, granted, holds.expiry(now))


def _renew(tx: Tx, rulebook: Rulebook, existing: Hold, request: HoldRequest, now: Instant) -> Hold | Stop:
    run = agent_runs.find(tx, rulebook.project.id, request.run_id)
    if run.stopped_at is not None:
        return metering.STOPPED
    cap = existing.estimate or 0
    if run.cost >= cap:
        return metering.stop_at_cap(cap)
    for model, unpriced_calls in _models_called(tx, run):
        spender = msgspec.structs.replace(existing.spender, model=model)
        stop = metering.reason_to_stop(
            tx, rulebook, spender, now, is_priced=not unpriced_calls, has_own_budget=request.is_exact
        )
        if stop:
            return stop
    if existing.expires_at <= now:
        # The hold has lapsed, so other calls may have been given its money since.
        hard_caps = rulebook.hard_caps(existing.spender)
        granted = funding.fit_within_caps(tx, hard_caps, existing.nanodollars, now, is_exact=True)
        if isinstance(granted, funding.Shortage):
            return Stop(BUDGET_EXCEEDED, f"Its hold had lapsed. {granted.in_words(now)}")
    return holds.extend(tx, existing, holds.expiry(now))


def _models_called(tx: Tx, run: agent_runs.AgentRun) -> list[tuple[str, int]]:
    """Return each model that the run has called, with the number of those calls that had no price."""
    return tx.rows(
        """SELECT model, CAST(SUM(unpriced_calls) AS BIGINT) FROM spend_hours
           WHERE project_id = ? AND facet = ? AND value = ? AND calls > 0 GROUP BY model""",
        run.project_id,
        totals.RUN,
        run.id,
    )
