"""The holds of runs on other machines. Nobody here sees such a run die, so its hold lapses unless it is renewed."""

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
from shared.tasks.endings import BUDGET_EXCEEDED, RunReport
from shared.tasks.runs import metering
from shared.tasks.runs.metering import Stop

# The budget may have room later.
NO_ROOM = "no_room"


class HoldRequest(Reported, frozen=True, kw_only=True):
    run_id: CallId
    name: Name
    provider: Provider
    model: Model | None = None
    tags: Tags
    nanodollars: Annotated[int, Meta(ge=0, le=money.MOST_USD * money.DOLLAR)]
    # The task has a budget_usd, so no less will do.
    is_exact: bool = False


class HoldDecision(Struct, frozen=True, kw_only=True):
    project_id: str
    cap: int = 0
    # None from a ledger that does not tell its prices.
    own_prices: dict[str, Rates] | None = None
    # Why the run may not begin, or go on.
    stop: Stop | None = None


def hold(tx: Tx, project: Project, request: HoldRequest, now: Instant) -> HoldDecision:
    """Open the run's hold, or renew it."""
    subject = Spender(project.id, prices.vendor(request.provider), request.model, request.run_id, request.tags)
    book, found = Rulebook.of(tx, project), _of_run(tx, project.id, request.run_id)
    outcome = _renew(tx, book, found, request, now) if found else _open(tx, book, subject, request, now)
    if isinstance(outcome, Stop):
        return HoldDecision(project_id=project.id, stop=outcome)
    terms = metering.terms(tx, outcome.id)
    assert terms is not None
    return HoldDecision(project_id=project.id, cap=terms.cap, own_prices=terms.own_prices)


def draw(tx: Tx, event: CostEvent) -> None:
    """A run's call was charged, so that much less is held for it."""
    if (run_id := event.receipt.agent_run_id) and (found := _of_run(tx, event.project_id, run_id)):
        holds.reduce(tx, found, event.cost)


def end(tx: Tx, project: Project, run_id: str, now: Instant, *, is_unaccounted: bool) -> None:
    metering.settle(tx, _hold_id(project.id, run_id), None if is_unaccounted else [], RunReport(), now)


def _hold_id(project_id: str, run_id: str) -> str:
    """No key can name another project's."""
    return ids.derived_id(ids.NIL, f"{project_id} {run_id}")


def _of_run(tx: Tx, project_id: str, run_id: str) -> Hold | None:
    return holds.get(tx, _hold_id(project_id, run_id))


def _open(tx: Tx, book: Rulebook, subject: Spender, request: HoldRequest, now: Instant) -> Hold | Stop:
    project, hard = book.project, book.hard_caps(subject)
    if request.is_exact:
        funding.require_within(hard, request.nanodollars)
    granted = funding.share(tx, hard, request.nanodollars, now, is_exact=request.is_exact)
    if isinstance(granted, funding.Shortage):
        if granted.is_spent:
            funding.tell_of_wait(tx, book, granted.standing, now)
        return Stop(NO_ROOM, granted.in_words(now))
    agent_runs.see(tx, project.id, request.run_id, request.name, None, now)
    return holds.open_for(tx, _hold_id(project.id, request.run_id), subject, granted, holds.expiry(now))


def _renew(tx: Tx, book: Rulebook, found: Hold, request: HoldRequest, now: Instant) -> Hold | Stop:
    run = agent_runs.find(tx, book.project.id, request.run_id)
    if run.stopped_at is not None:
        return metering.STOPPED
    if run.cost >= (found.estimate or 0):
        return metering.at_cap(found.estimate or 0)
    for model, unpriced in _models(tx, run):
        subject = msgspec.structs.replace(found.subject, model=model)
        if stop := metering.judge(tx, book, subject, now, is_priced=not unpriced, has_own_budget=request.is_exact):
            return stop
    if found.expires_at <= now:
        # Others may have been given its money since.
        hard = book.hard_caps(found.subject)
        if isinstance(short := funding.share(tx, hard, found.nanodollars, now, is_exact=True), funding.Shortage):
            return Stop(BUDGET_EXCEEDED, f"Its hold had lapsed. {short.in_words(now)}")
    return holds.extend(tx, found, holds.expiry(now))


def _models(tx: Tx, run: agent_runs.AgentRun) -> list[tuple[str, int]]:
    """Each model that the run has called, with how many of those calls had no price."""
    return tx.rows(
        """SELECT model, CAST(SUM(unpriced_calls) AS BIGINT) FROM spend_hours
           WHERE project_id = ? AND facet = ? AND value = ? AND calls > 0 GROUP BY model""",
        *(run.project_id, totals.RUN, run.id),
    )
