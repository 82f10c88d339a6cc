"""The budget check before a call. It either holds the call's estimated price or denies the call."""

from msgspec import Struct

from shared.base import clock, ids, money
from shared.base.clock import Instant
from shared.installation.invocation import solar
from shared.spend import agent_runs, alerts, holds
from shared.spend.caps import Cap, CapStanding, Rulebook
from shared.spend.holds import Hold
from shared.spend.pricing import prices
from shared.spend.projects import Project
from shared.spend.totals import Spender
from shared.spend.usage import Media, Tokens
from shared.store import Tx

# A short prompt can have a long answer, so a call with no output estimate is priced with at least this many.
_LEAST_OUTPUT_TOKENS = 1000

STOPPED = "run_stopped"
UNPRICED = "unknown_model"


class Intent(Struct, frozen=True):
    """What a call is expected to use."""

    input_tokens: int
    output_tokens: int | None
    media: Media | None = None


class Quote(Struct, frozen=True):
    """A call's estimated price in nanodollars, in total and for its input alone."""

    total: int
    input_only: int
    is_free: bool


class Denial(Struct, frozen=True):
    label: str
    reason: str
    hint: str
    rule_key: str | None = None
    shortfall: int | None = None
    resets_at: Instant | None = None


class BudgetDecision(Struct, frozen=True):
    # The standing of the project's own limit, including the hold that this check opened.
    standing: CapStanding
    quote: Quote | None
    outcome: Hold | Denial


def quote(tx: Tx, provider: str, model: str, intent: Intent, now: Instant) -> Quote | None:
    """Estimate a call's price. Return None if the model has no rates for this usage."""
    rates = prices.rates(tx, provider, model, None, intent.media, intent.input_tokens, now)
    if rates is None:
        return None
    if rates.output is None:
        output_tokens = 0
    elif intent.output_tokens is None:
        output_tokens = max(intent.input_tokens, _LEAST_OUTPUT_TOKENS)
    else:
        output_tokens = intent.output_tokens
    total = rates.cost(Tokens(input_tokens=intent.input_tokens, output_tokens=output_tokens), intent.media)
    if total is None:
        return None
    input_only = rates.cost(Tokens(input_tokens=intent.input_tokens), intent.media) or 0
    return Quote(total, input_only, rates.is_free)


def check(tx: Tx, project: Project, spender: Spender, intent: Intent, now: Instant) -> BudgetDecision:
    """Open a hold for a call's estimated price, or deny the call."""
    assert spender.model is not None
    price = quote(tx, spender.provider, spender.model, intent, now)
    rulebook = Rulebook.of(tx, project)
    project_cap, *other_caps = rulebook.caps_over(spender)
    standing = project_cap.standing(tx, now)
    hard_standings = [standing] if project_cap.is_hard else []
    hard_standings += [cap.standing(tx, now) for cap in other_caps if cap.is_hard]
    hard_caps = [hard_standing.cap for hard_standing in hard_standings]

    run = None
    if spender.agent_run_id:
        run = agent_runs.record_activity(tx, project.id, spender.agent_run_id, name=None, parent=None, at=now)

    denial = None
    if run and run.stopped_at:
        denial = Denial(STOPPED, "run_terminated", "The owner stopped this run. End the job.")
    elif price is not None:
        denial = _deny_if_over_limit(tx, rulebook, hard_standings, price, now)
    elif hard_caps:
        hint = f"Under a hard limit a call needs a price, and any quantity that it goes by. See `{solar()} prices set`."
        denial = Denial("model", UNPRICED, hint, hard_caps[0].rule_key)
    if denial is None:
        denial = call_rate_denial(tx, rulebook, hard_caps, now)
    if denial is not None:
        return BudgetDecision(standing, price, denial)

    estimate = price.total if price else None
    hold = holds.open_hold(tx, ids.ordered_id(), spender, estimate, holds.expiry(now))
    return BudgetDecision(CapStanding(project_cap, standing.spent, standing.held + hold.nanodollars), price, hold)


def call_rate_denial(tx: Tx, rulebook: Rulebook, hard_caps: list[Cap], now: Instant) -> Denial | None:
    """Return a denial if a run has recently made as many calls as one of its hard rules allows."""
    for cap in hard_caps:
        if cap.period is not None:
            continue
        rule = rulebook.rule_behind(cap)
        if rule and alerts.calls_at_rate_limit(tx, cap, rule, now):
            hint = f"This run has lately made as many calls as the rule {cap.rule_key} allows."
            return Denial(cap.label, "call_rate", hint, cap.rule_key)
    return None


def over_limit_denial(standing: CapStanding, needed: int, now: Instant) -> Denial:
    cap = standing.cap
    resets_at = cap.resets_at(now)
    hint = f"{cap.name} has {money.in_words(standing.room)} left, and this needs {money.in_words(needed)}."
    if standing.held:
        hint += f" Holds take {money.in_words(standing.held)} of it for now."
    if needed > cap.limit:
        hint += " That is more than the whole limit, so waiting will not help."
    elif resets_at:
        hint += f" It resets at {clock.in_words(resets_at)}."
    shortfall = standing.usage + needed - cap.limit
    return Denial(cap.label, "over_limit", hint, rule_key=cap.rule_key, shortfall=shortfall, resets_at=resets_at)


def _deny_if_over_limit(
    tx: Tx, rulebook: Rulebook, standings: list[CapStanding], price: Quote, now: Instant
) -> Denial | None:
    # An estimate of zero must not get a paid call past a limit that is used up.
    needed = 0 if price.is_free else max(price.total, 1)
    for standing in standings:
        if needed > standing.room:
            alerts.after_denial(tx, rulebook, standing, "denied a call", now)
            return over_limit_denial(standing, needed, now)
    return None
