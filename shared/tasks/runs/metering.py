"""Metering a task's run: charging its calls as it makes them, and settling its hold when it ends.

A claim opens a hold for the run's whole cap (see `shared/tasks/funding.py`). While the agent works, the runner passes
its calls to `charge`. Each call becomes a cost event, and its cost moves from the hold to what is spent. The id of the
event's call is derived from the ids of the hold and the call, so a call that is reported again is not charged again.

A confined run's calls go through the proxy, which asks `ceiling_for_call` before it forwards each one. Any other run's
calls are read from its transcript after they have been made, so that run can only be stopped after the call that
crosses a limit. There the runner enforces the run's own cap, and `charge` returns a `Stop` for the other reasons: a
hard cap is reached, the run calls too often, or its model has no price and so no cap could restrain it.

When the run ends, `settle` charges the calls that are left and frees the rest of the hold. If the run left no record of
its usage, the rest of the hold is charged instead, as a guess. The guess is withdrawn if the run's real calls are
reported later, or if the owner withdraws it.

A run that a remote ledger pays for is metered here in the same way, in the mirror project and at that ledger's prices
if it gives them. Each call, and the end of the run, is also posted to the ledger outbox in the same transaction.
"""

import shlex
from collections import defaultdict

import msgspec
from msgspec import Struct

from shared.base import ids, money
from shared.base.clock import Instant, to_datetime
from shared.base.values import as_json
from shared.installation.invocation import solar
from shared.spend import agent_runs, alerts, checks, events, holds, projects, totals
from shared.spend.agent_runs import AgentRun
from shared.spend.caps import Rulebook
from shared.spend.holds import Hold
from shared.spend.pricing import list_prices, prices
from shared.spend.pricing.rates import Rates
from shared.spend.remote import Ledger, ledger_outbox
from shared.spend.selection import Selection
from shared.spend.totals import Spender
from shared.spend.usage import WORKER, Media, Receipt, Tokens, model_names
from shared.store import Tx
from shared.tasks import funding
from shared.tasks.endings import BUDGET_EXCEEDED, CostBasis, ModelCall, ModelUsage, RunReport

UNKNOWN_MODEL = "unknown"

# The id and the tokens of the made-up call by which a run is charged the rest of its hold.
_REST_OF_HOLD = "rest of hold"
_GUESSED = Tokens(is_estimated=True)


class Stop(Struct, frozen=True):
    """Why a run may not go on."""

    code: str
    message: str


STOPPED = Stop("run_stopped", "The owner stopped it, with `budget stop-run`.")

UNCOUNTED = Stop(
    "usage_unreadable", "It keeps no transcript, so no cap could hold it. Remove any setting that turns those off."
)


class SpendAllowance(Struct, frozen=True):
    """What a run may spend and has spent, with what its runner needs to enforce the cap."""

    cap: int
    spent: int
    started_at: Instant
    # The owner's prices for this provider's models, which the agent's CLI does not know.
    own_prices: dict[str, Rates]
    stopped_by_owner: bool
    # A run is strict if it is under a hard limit or nobody authorized it. It must stop if its cost cannot be counted.
    is_strict: bool

    @property
    def room(self) -> int:
        """What is left of the cap. It is never zero, which a CLI would take for no cap at all."""
        return max(1, self.cap - self.spent)


def get_allowance(tx: Tx, run_id: str) -> SpendAllowance | None:
    """Return a run's allowance, or None for a run that holds nothing."""
    hold = holds.get(tx, run_id)
    if hold is None:
        return None
    run = _agent_run(tx, hold)
    own_prices = _own_prices(tx, hold.spender)
    is_strict = hold.spender.unattended or bool(_rulebook(tx, hold).hard_caps(hold.spender))
    return SpendAllowance(
        cap=hold.estimate or 0,
        spent=run.cost,
        started_at=run.started_at,
        own_prices=own_prices,
        stopped_by_owner=run.stopped_at is not None,
        is_strict=is_strict,
    )


def stop_at_cap(cap: int) -> Stop:
    return Stop(
        BUDGET_EXCEEDED,
        f"It reached its cap of {money.in_words(cap)}. That is its budget_usd, or else a default in config.toml.",
    )


def price(provider: str, own_prices: dict[str, Rates], call: ModelCall, now: Instant) -> int | None:
    """Return a call's cost at the owner's price, or else at the list price. Return None if it has neither."""
    if call.has_failed and call.tokens == Tokens():
        return 0
    prompt_tokens = 0 if call.is_total else call.tokens.input_tokens
    own_rates = next((own_prices[name] for name in model_names(call.model) if name in own_prices), None)
    rates = own_rates or list_prices.rates(prices.vendor(provider), call.model, call.service_tier, prompt_tokens, now)
    return rates.cost(call.tokens, _media_of(call)) if rates else None


class Ceiling(Struct, frozen=True):
    """The most that a run may have cost in all, and why it must stop if its next call would pass that."""

    nanodollars: int
    stop: Stop


def ceiling_for_call(tx: Tx, run_id: str, model: str, is_priced: bool, has_own_budget: bool, now: Instant) -> Ceiling:
    """Return a run's ceiling for a call to this model. It is 0 if the run may make no such call at any price."""
    hold = holds.get(tx, run_id)
    if hold is None:
        return Ceiling(0, STOPPED)
    run = _agent_run(tx, hold)
    if run.stopped_at is not None:
        return Ceiling(0, STOPPED)
    rulebook = _rulebook(tx, hold)
    spender = msgspec.structs.replace(hold.spender, model=model)
    stop = reason_to_stop(tx, rulebook, spender, now, is_priced=is_priced, has_own_budget=has_own_budget)
    if stop is not None:
        return Ceiling(0, stop)
    own_cap = hold.estimate or 0
    ceilings = [Ceiling(own_cap, stop_at_cap(own_cap))]
    for cap in rulebook.hard_caps(spender):
        # The hold kept the run's cap under each limit. But a limit may have been lowered since, or be for this model.
        spent_by_others = cap.standing(tx, now).spent - run.cost
        ceilings.append(Ceiling(cap.limit - spent_by_others, Stop(BUDGET_EXCEEDED, f"{cap.name} is reached.")))
    return min(ceilings, key=lambda ceiling: ceiling.nanodollars)


def charge(tx: Tx, run_id: str, calls: list[ModelCall], has_own_budget: bool, now: Instant) -> Stop | None:
    """Charge the calls that are new. Return a stop if any limit other than the run's own cap now ends the run."""
    hold = holds.get(tx, run_id)
    assert hold is not None
    rulebook = _rulebook(tx, hold)
    for spender, is_priced in _charge_calls(tx, rulebook, hold, calls, now):
        stop = reason_to_stop(tx, rulebook, spender, now, is_priced=is_priced, has_own_budget=has_own_budget)
        if stop:
            return stop
    return None


def reason_to_stop(
    tx: Tx, rulebook: Rulebook, spender: Spender, now: Instant, *, is_priced: bool, has_own_budget: bool
) -> Stop | None:
    """Return why a run that has called this spender's model must stop, or None if it may go on."""
    hard_caps = rulebook.hard_caps(spender)
    if not is_priced and (hard_caps or has_own_budget or spender.unattended):
        model = shlex.quote(spender.model or UNKNOWN_MODEL)
        fix = f"{solar()} prices set {model} --provider {spender.provider} --input USD --output USD"
        return Stop("model_unpriced", f"Its model has no price, so no cap could hold it. Give it one: `{fix}`.")
    for cap in hard_caps:
        if cap.standing(tx, now).spent >= cap.limit:
            return Stop(BUDGET_EXCEEDED, f"{cap.name} is reached.")
    denial = checks.call_rate_denial(tx, rulebook, hard_caps, now)
    return Stop(BUDGET_EXCEEDED, denial.hint) if denial else None


def apply_remote_terms(
    tx: Tx, run_id: str, ledger: Ledger, cap: int, own_prices: dict[str, Rates] | None, now: Instant
) -> None:
    """Apply a remote ledger's grant to the local hold: lower it to the cap, and record the project and the prices."""
    hold = holds.get(tx, run_id)
    if hold is None:
        return
    spender = msgspec.structs.replace(hold.spender, ledger=ledger, ledger_prices=own_prices)
    cap = min(cap, hold.nanodollars)
    holds.reduce(tx, hold, hold.nanodollars - cap, estimate=cap, subject_json=as_json(spender))


def settle(tx: Tx, run_id: str, calls: list[ModelCall] | None, report: RunReport, now: Instant) -> RunReport:
    """Charge what is left to charge, free the rest of the hold, and return the report with the run's cost.

    `calls` is None if the run left no record of its usage.
    """
    hold = holds.get(tx, run_id)
    if hold is None:
        return report
    rulebook = _rulebook(tx, hold)
    if calls is None:
        guess = ModelCall(_REST_OF_HOLD, hold.spender.model or UNKNOWN_MODEL, _GUESSED)
        _charge_calls(tx, rulebook, hold, [guess] if hold.nanodollars else [], now)
        basis = CostBasis.REST_OF_HOLD
    else:
        # A run that was given up as lost may still report its real calls, which then replace the guess.
        for guessed in events.attempts_of_call(tx, hold.project_id, ids.derived_id(run_id, _REST_OF_HOLD)):
            events.withdraw(tx, guessed)
        charged = _charge_calls(tx, rulebook, hold, calls, now)
        all_priced = all(is_priced for _, is_priced in charged)
        basis = CostBasis.LIST_PRICE if all_priced else CostBasis.UNPRICED
    _free_hold(tx, run_id)
    ledger = hold.spender.ledger
    if ledger:
        ledger_outbox.post_end(tx, ledger, run_id, now, is_unaccounted=calls is None)
    cost = _agent_run(tx, hold).cost
    known_cost = None if basis is CostBasis.UNPRICED and not cost else cost
    usage = _usage_by_model(calls or [])
    return msgspec.structs.replace(
        report, cap_nanodollars=hold.estimate, cost_nanodollars=known_cost, cost_basis=basis, usage=usage
    )


def is_guess(event: events.CostEvent) -> bool:
    """Return whether an event charged the rest of a hold, in place of usage that a run did not report."""
    return event.receipt.tokens == _GUESSED and event.receipt.is_from_transcript


def withdraw_guess(tx: Tx, run: AgentRun) -> int:
    """Withdraw what a run was charged in place of usage that it did not report, and return the amount."""
    run_events = Selection(run.project_id, start=0, end=holds.UNTIL_CLOSED, facets={totals.RUN: run.id})
    last = run_events.newest(tx, before=None, limit=1)
    guesses = [event for event in last if is_guess(event)]
    for event in guesses:
        events.withdraw(tx, event)
    funding.unpark_waiting_tasks(tx)
    return sum(event.cost for event in guesses)


def cancel_hold(tx: Tx, run_id: str) -> None:
    """Free and delete the hold of a run that never began, and delete the run from the ledger."""
    hold = holds.get(tx, run_id)
    if hold:
        _free_hold(tx, run_id)
        agent_runs.delete(tx, hold.project_id, run_id)
        tx.execute("DELETE FROM holds WHERE id = ?", run_id)


def _free_hold(tx: Tx, run_id: str) -> None:
    hold = holds.get(tx, run_id)
    if hold and hold.nanodollars:
        holds.close(tx, hold)
    funding.unpark_waiting_tasks(tx)


def _charge_calls(
    tx: Tx, rulebook: Rulebook, hold: Hold, calls: list[ModelCall], now: Instant
) -> list[tuple[Spender, bool]]:
    """Charge the calls that are new. For each model, return its spender and whether all its calls had a price."""
    spender = hold.spender
    own_prices = _own_prices(tx, spender)
    priced: dict[str, bool] = {}
    for call in calls:
        call_id = ids.derived_id(hold.id, call.id)
        event = next(iter(events.attempts_of_call(tx, hold.project_id, call_id)), None)
        if event is None:
            is_rest_of_hold = call.id == _REST_OF_HOLD
            cost = hold.nanodollars if is_rest_of_hold else price(spender.provider, own_prices, call, now)
            receipt = _receipt(call_id, call, spender, now)
            event = events.add(tx, hold.project_id, receipt, cost, now, unattended=spender.unattended)
            hold = holds.reduce(tx, hold, event.cost)
            if spender.ledger and not is_rest_of_hold:
                ledger_outbox.post_call(tx, spender.ledger, hold.id, receipt, now)
        priced[call.model] = priced.get(call.model, True) and event.price is not None
    charged = [(msgspec.structs.replace(spender, model=model), is_priced) for model, is_priced in priced.items()]
    for model_spender, _ in charged:
        alerts.after_charge(tx, rulebook, model_spender, now)
    return charged


def _rulebook(tx: Tx, hold: Hold) -> Rulebook:
    return Rulebook.of(tx, projects.get(tx, hold.project_id))


def _own_prices(tx: Tx, spender: Spender) -> dict[str, Rates]:
    return prices.own_text_rates(tx, spender.provider) if spender.ledger_prices is None else spender.ledger_prices


def _receipt(call_id: str, call: ModelCall, spender: Spender, now: Instant) -> Receipt:
    return Receipt(
        call_id=call_id,
        timestamp=to_datetime(now),
        sdk_instance_id=WORKER,
        provider=spender.provider,
        model=call.model,
        status="error" if call.has_failed else "success",
        input_tokens=call.tokens.input_tokens,
        output_tokens=call.tokens.output_tokens,
        token_details=call.tokens,
        media_usage=_media_of(call),
        latency_ms=call.latency_ms,
        service_tier=call.service_tier,
        agent_run_id=spender.agent_run_id,
        tags=spender.tags,
        is_model_fallback=False,
    )


def _media_of(call: ModelCall) -> Media | None:
    """A receipt has no field for searches, so they are counted as generations of the model that prices them."""
    return Media(generation_count=call.searches) if call.searches else None


def _agent_run(tx: Tx, hold: Hold) -> AgentRun:
    return agent_runs.find(tx, hold.project_id, hold.spender.agent_run_id or hold.id)


def _usage_by_model(calls: list[ModelCall]) -> list[ModelUsage]:
    tokens_by_model: defaultdict[str, list[Tokens]] = defaultdict(list)
    for call in calls:
        if call.tokens != Tokens():
            tokens_by_model[call.model].append(call.tokens)
    return [
        ModelUsage(
            model=model,
            input_tokens=sum(max(0, tokens.input_tokens - tokens.cache_tokens) for tokens in used),
            cache_read_tokens=sum(tokens.cached_input_tokens for tokens in used),
            cache_write_tokens=sum(tokens.cache_tokens - tokens.cached_input_tokens for tokens in used),
            output_tokens=sum(tokens.output_tokens for tokens in used),
        )
        for model, used in tokens_by_model.items()
    ]
