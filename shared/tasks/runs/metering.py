"""Charging a run's calls as it makes them: each moves money from its hold to what is spent."""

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
from shared.spend.usage import WORKER, Receipt, Tokens, names_of
from shared.store import Tx
from shared.tasks import funding
from shared.tasks.endings import BUDGET_EXCEEDED, CostBasis, ModelCall, ModelUsage, RunReport

UNKNOWN_MODEL = "unknown"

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
    cap: int
    spent: int
    started_at: Instant
    # The owner's, for this provider's models. Its CLI does not know them.
    own_prices: dict[str, Rates]
    stopped_by_owner: bool
    # It is under a hard limit, or nobody authorized it. So it may not go on where its cost cannot be counted.
    is_strict: bool


def terms(tx: Tx, run_id: str) -> SpendAllowance | None:
    """None for a run that holds nothing."""
    if (hold := holds.get(tx, run_id)) is None:
        return None
    run, own_prices = _agent_run(tx, hold), _own_prices(tx, hold.subject)
    is_strict = hold.subject.unattended or bool(_rulebook(tx, hold).hard_caps(hold.subject))
    return SpendAllowance(
        hold.estimate or 0, run.cost, run.started_at, own_prices, run.stopped_at is not None, is_strict
    )


def at_cap(cap: int) -> Stop:
    return Stop(BUDGET_EXCEEDED, f"It reached its cap of {money.in_words(cap)}. A task's budget_usd sets that.")


def price(provider: str, own_prices: dict[str, Rates], call: ModelCall, now: Instant) -> int | None:
    prompt_tokens = 0 if call.is_total else call.tokens.input_tokens
    own = next((own_prices[name] for name in names_of(call.model) if name in own_prices), None)
    rates = own or list_prices.rates(prices.vendor(provider), call.model, call.service_tier, prompt_tokens, now)
    return rates.cost(call.tokens, None) if rates else None


def charge(tx: Tx, run_id: str, calls: list[ModelCall], has_own_budget: bool, now: Instant) -> Stop | None:
    """Charge those that are new, and say whether any limit but the run's own cap now stops it."""
    hold = holds.get(tx, run_id)
    assert hold is not None
    book = _rulebook(tx, hold)
    for subject, is_priced in _charge(tx, book, hold, calls, now):
        if stop := judge(tx, book, subject, now, is_priced=is_priced, has_own_budget=has_own_budget):
            return stop
    return None


def judge(
    tx: Tx, book: Rulebook, subject: Spender, now: Instant, *, is_priced: bool, has_own_budget: bool
) -> Stop | None:
    """Whether a run that has called this subject's model must stop."""
    hard = book.hard_caps(subject)
    if not is_priced and (hard or has_own_budget or subject.unattended):
        model = shlex.quote(subject.model or UNKNOWN_MODEL)
        fix = f"{solar()} prices set {model} --provider {subject.provider} --input USD --output USD"
        return Stop("model_unpriced", f"Its model has no price, so no cap could hold it. Give it one: `{fix}`.")
    if full := next((cap for cap in hard if cap.standing(tx, now).spent >= cap.limit), None):
        return Stop(BUDGET_EXCEEDED, f"{full.name} is reached.")
    denial = checks.too_fast(tx, book, hard, now)
    return Stop(BUDGET_EXCEEDED, denial.hint) if denial else None


def apply_remote_terms(
    tx: Tx, run_id: str, ledger: Ledger, cap: int, own_prices: dict[str, Rates] | None, now: Instant
) -> None:
    """Take on what a remote ledger granted: no more than this cap, at its prices, and in that project and no other."""
    if hold := holds.get(tx, run_id):
        subject = msgspec.structs.replace(hold.subject, ledger=ledger, ledger_prices=own_prices)
        subject_json = as_json(subject)
        cap = min(cap, hold.nanodollars)
        holds.reduce(tx, hold, hold.nanodollars - cap, estimate=cap, subject_json=subject_json)


def settle(tx: Tx, run_id: str, calls: list[ModelCall] | None, report: RunReport, now: Instant) -> RunReport:
    """Charge what is left to charge, free the rest of the hold, and return the report with the run's cost."""
    if (hold := holds.get(tx, run_id)) is None:
        return report
    book = _rulebook(tx, hold)
    if calls is None:
        guess = ModelCall(_REST_OF_HOLD, hold.subject.model or UNKNOWN_MODEL, _GUESSED)
        _charge(tx, book, hold, [guess] if hold.nanodollars else [], now)
        basis = CostBasis.REST_OF_HOLD
    else:
        # A run that was given up for lost may yet give its own account.
        for guessed in events.of_call(tx, hold.project_id, ids.derived_id(run_id, _REST_OF_HOLD)):
            events.withdraw(tx, guessed)
        is_priced = all(is_priced for _, is_priced in _charge(tx, book, hold, calls, now))
        basis = CostBasis.LIST_PRICE if is_priced else CostBasis.UNPRICED
    _free(tx, run_id)
    if ledger := hold.subject.ledger:
        ledger_outbox.post_end(tx, ledger, run_id, now, is_unaccounted=calls is None)
    cost = _agent_run(tx, hold).cost
    known = None if basis is CostBasis.UNPRICED and not cost else cost
    usage = _by_model(calls or [])
    return msgspec.structs.replace(
        report, cap_nanodollars=hold.estimate, cost_nanodollars=known, cost_basis=basis, usage=usage
    )


def is_guess(event: events.CostEvent) -> bool:
    return event.receipt.tokens == _GUESSED and event.receipt.is_from_transcript


def withdraw_guess(tx: Tx, run: AgentRun) -> int:
    """Take back what a run was charged in place of usage that it did not leave. Returns how much that was."""
    last = Selection(run.project_id, 0, holds.UNTIL_CLOSED, {}, {totals.RUN: run.id}).newest(tx, None, 1)
    guesses = [event for event in last if is_guess(event)]
    for event in guesses:
        events.withdraw(tx, event)
    funding.reconsider(tx)
    return sum(event.cost for event in guesses)


def give_back(tx: Tx, run_id: str) -> None:
    """The run never began."""
    if hold := holds.get(tx, run_id):
        _free(tx, run_id)
        agent_runs.forget(tx, hold.project_id, run_id)
        tx.execute("DELETE FROM holds WHERE id = ?", run_id)


def _free(tx: Tx, run_id: str) -> None:
    if (hold := holds.get(tx, run_id)) and hold.nanodollars:
        holds.close(tx, hold)
    funding.reconsider(tx)


def _charge(tx: Tx, book: Rulebook, hold: Hold, calls: list[ModelCall], now: Instant) -> list[tuple[Spender, bool]]:
    """Returns whose money each model's calls were, and whether all of them had a price."""
    whose = hold.subject
    own_prices = _own_prices(tx, whose)
    priced: dict[str, bool] = {}
    for call in calls:
        call_id = ids.derived_id(hold.id, call.id)
        event = next(iter(events.of_call(tx, hold.project_id, call_id)), None)
        if event is None:
            cost = hold.nanodollars if call.id == _REST_OF_HOLD else price(whose.provider, own_prices, call, now)
            receipt = _receipt(call_id, call, whose, now)
            event = events.add(tx, hold.project_id, receipt, cost, now, unattended=whose.unattended)
            hold = holds.reduce(tx, hold, event.cost)
            if whose.ledger and call.id != _REST_OF_HOLD:
                ledger_outbox.post_call(tx, whose.ledger, hold.id, receipt, now)
        priced[call.model] = priced.get(call.model, True) and event.price is not None
    charged = [(msgspec.structs.replace(whose, model=model), is_priced) for model, is_priced in priced.items()]
    for subject, _ in charged:
        alerts.after_charge(tx, book, subject, now)
    return charged


def _rulebook(tx: Tx, hold: Hold) -> Rulebook:
    return Rulebook.of(tx, projects.get(tx, hold.project_id))


def _own_prices(tx: Tx, whose: Spender) -> dict[str, Rates]:
    return prices.own_for_text(tx, whose.provider) if whose.ledger_prices is None else whose.ledger_prices


def _receipt(call_id: str, call: ModelCall, whose: Spender, now: Instant) -> Receipt:
    return Receipt(
        call_id=call_id,
        timestamp=to_datetime(now),
        sdk_instance_id=WORKER,
        provider=whose.provider,
        model=call.model,
        status="success",
        input_tokens=call.tokens.input_tokens,
        output_tokens=call.tokens.output_tokens,
        token_details=call.tokens,
        latency_ms=0,
        service_tier=call.service_tier,
        agent_run_id=whose.agent_run_id,
        tags=whose.tags,
        is_model_fallback=False,
    )


def _agent_run(tx: Tx, hold: Hold) -> AgentRun:
    return agent_runs.find(tx, hold.project_id, hold.subject.agent_run_id or hold.id)


def _by_model(calls: list[ModelCall]) -> list[ModelUsage]:
    buckets: defaultdict[str, list[tuple[int, ...]]] = defaultdict(list)
    for call in calls:
        used = call.tokens
        written = used.cache_tokens - used.cached_input_tokens
        fresh = max(0, used.input_tokens - used.cache_tokens)
        buckets[call.model].append((fresh, used.cached_input_tokens, written, used.output_tokens))
    return [ModelUsage(model, *map(sum, zip(*counts, strict=True))) for model, counts in buckets.items()]
