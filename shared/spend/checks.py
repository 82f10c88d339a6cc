"""The check before a call: its price is held, or it is denied."""

import msgspec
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

# A short prompt can have a long answer.
_LEAST_OUTPUT_TOKENS = 1000

STOPPED = "run_stopped"
UNPRICED = "unknown_model"


class Intent(Struct, frozen=True):
    """What a call is expected to use."""

    input_tokens: int
    output_tokens: int | None
    media: Media | None = None


class Quote(Struct, frozen=True):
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
    # Of the project's own limit, with this hold.
    standing: CapStanding
    quote: Quote | None
    outcome: Hold | Denial


def quote(tx: Tx, provider: str, model: str, intent: Intent, now: Instant) -> Quote | None:
    if (rates := prices.rates(tx, provider, model, None, intent.media, intent.input_tokens, now)) is None:
        return None
    given = Tokens(input_tokens=intent.input_tokens)
    output = max(intent.input_tokens, _LEAST_OUTPUT_TOKENS) if intent.output_tokens is None else intent.output_tokens
    total = rates.cost(msgspec.structs.replace(given, output_tokens=output * (rates.output is not None)), intent.media)
    return None if total is None else Quote(total, rates.cost(given, intent.media) or 0, rates.is_free)


def check(tx: Tx, project: Project, subject: Spender, intent: Intent, now: Instant) -> BudgetDecision:
    assert subject.model is not None
    price = quote(tx, subject.provider, subject.model, intent, now)
    book = Rulebook.of(tx, project)
    main, *others = book.caps_over(subject)
    standing = main.standing(tx, now)
    standings = [standing] * main.is_hard + [cap.standing(tx, now) for cap in others if cap.is_hard]
    if subject.agent_run_id and agent_runs.see(tx, project.id, subject.agent_run_id, None, None, now).stopped_at:
        denial: Denial | None = Denial(STOPPED, "run_terminated", "The owner stopped this run. End the job.")
    elif price is None:
        hint = f"Under a hard limit a call needs a price, and any quantity that it goes by. See `{solar()} prices set`."
        denial = Denial("model", UNPRICED, hint, standings[0].cap.rule_key) if standings else None
    else:
        denial = _shortage(tx, book, standings, price, now)
    if denial := denial or too_fast(tx, book, [found.cap for found in standings], now):
        return BudgetDecision(standing, price, denial)
    hold = holds.open_for(tx, ids.ordered_id(), subject, price.total if price else None, holds.expiry(now))
    return BudgetDecision(CapStanding(main, standing.spent, standing.held + hold.nanodollars), price, hold)


def too_fast(tx: Tx, book: Rulebook, hard: list[Cap], now: Instant) -> Denial | None:
    for cap in hard:
        if cap.period is None and (rule := book.rule_behind(cap)) and alerts.recent_calls(tx, cap, rule, now):
            hint = f"This run has lately made as many calls as the rule {cap.rule_key} allows."
            return Denial(cap.label, "call_rate", hint, cap.rule_key)
    return None


def lack_of_room(standing: CapStanding, needed: int, now: Instant) -> Denial:
    cap, resets_at = standing.cap, standing.cap.resets_at(now)
    hint = f"{cap.name} has {money.in_words(standing.room)} left, and this needs {money.in_words(needed)}."
    hint += f" Holds take {money.in_words(standing.held)} of it for now." if standing.held else ""
    if needed > cap.limit:
        hint += " That is more than the whole limit, so waiting will not help."
    elif resets_at:
        hint += f" It resets at {clock.in_words(resets_at)}."
    return Denial(cap.label, "over_limit", hint, cap.rule_key, standing.usage + needed - cap.limit, resets_at)


def _shortage(tx: Tx, book: Rulebook, standings: list[CapStanding], price: Quote, now: Instant) -> Denial | None:
    # An estimate of nothing must not get a paid call past a limit that is used up.
    needed = 0 if price.is_free else max(price.total, 1)
    for standing in standings:
        if needed > standing.room:
            alerts.after_denial(tx, book, standing, "denied a call", now)
            return lack_of_room(standing, needed, now)
    return None
