"""Which models have a price, and what past calls would have cost on another."""

from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from typing import Annotated

from msgspec import Meta, Struct

from gateway.calls import paging
from gateway.calls.call import Call
from gateway.operations.fields import Cursor, Query
from gateway.operations.spend.queries import Page, Pager, ProjectArguments, Window, WindowArguments
from gateway.operations.spend.tools import read_tool
from shared.base.errors import Code, Refusal
from shared.base.money import usd
from shared.spend.events import CostEvent
from shared.spend.pricing import list_prices, prices
from shared.spend.pricing.rates import Rates
from shared.spend.selection import Selection
from shared.spend.usage import Label, Media, Modality, Model, Provider
from shared.store import Tx

_MAX_SIMULATED_CALLS = 25_000
_MODELS_PER_PAGE = 500
# The providers of the agents that Solar runs come first, so that the first page has them.
_LEADING_PROVIDERS = ("anthropic", "openai", "google")


class ListModels(ProjectArguments, frozen=True, kw_only=True):
    provider: Provider | None = None
    query: Annotated[Query, Meta(description="A part of the model's name.")] = ""
    cursor: Cursor | None = None


class PricedModel(Struct, omit_defaults=True):
    provider: str
    model: str
    modality: Modality
    # For a million tokens of a short prompt.
    input_usd: float | None = None
    output_usd: float | None = None
    is_own_price: bool = False


class PricedModels(Page, kw_only=True):
    project_id: str
    pricing_version: str
    provenance: str = "owner_prices_then_genai_prices"
    models: list[PricedModel]


@read_tool("list_priced_models", "costs.priced-models")
def list_models(tx: Tx, args: ListModels, call: Call) -> PricedModels:
    """List the models that have a price, with the dollars for a million tokens. The owner's own prices come first."""
    project = args.project(tx, call)
    own = {(price.provider, price.model): price.rates for price in reversed(prices.own_prices(tx))}
    every = {**list_prices.every_model(call.now), **own}
    wanted = args.provider and prices.vendor(args.provider)
    names = [name for name in every if wanted in (None, name[0]) and args.query.lower() in name[1].lower()]
    names.sort(key=lambda name: (name not in own, name[0] not in _LEADING_PROVIDERS, name))

    def show(position: int) -> PricedModel:
        rates = every[name := names[position]]
        rate_in, rate_out = (None if rate is None else float(rate) for rate in (rates.input, rates.output))
        return PricedModel(*name, rates.modality, rate_in, rate_out, name in own)

    return Pager(call, args.cursor, _MODELS_PER_PAGE).read(
        lambda cursor, limit: range(paging.position_of(cursor, int) if cursor else 0, len(names))[:limit],
        show,
        lambda position: position + 1,
        lambda models, **page: PricedModels(
            project_id=project.id, pricing_version=list_prices.version(), models=models, **page
        ),
    )


class SimulateCosts(WindowArguments, frozen=True, kw_only=True):
    provider: Provider
    model: Model
    region: Label | None = None
    service_tier: Label | None = None


class SimulationTarget(Struct):
    provider: str
    model: str
    modality: Modality
    region: str | None
    service_tier: str | None


class ExcludedCalls(Struct):
    unpriced: int = 0
    local: int = 0
    modality_mismatch: int = 0
    missing_breakdown: int = 0


class SimulationCaveats(Struct):
    pricing_version: str
    current_rates_snapshot: bool = True
    baseline_uses_stored_actual_cost: bool = True
    tokenizer_equivalence_approximation: bool = True
    unpriced_and_local_excluded: bool = True
    modality_mismatches_excluded: bool = True


class CostSimulation(Struct, kw_only=True):
    project_id: str
    range: str
    window: Window
    target: SimulationTarget
    # Both are of the included calls.
    baseline_actual_cost: float
    simulated_cost: float
    delta_cost: float
    scanned_event_count: int
    baseline_event_count: int
    included_event_count: int
    excluded_event_count: int
    excluded: ExcludedCalls
    caveats: SimulationCaveats


@read_tool("simulate_costs", "costs.simulation", Code.UNKNOWN_MODEL, Code.INVALID_COST_QUERY)
def simulate_costs(tx: Tx, args: SimulateCosts, call: Call) -> CostSimulation:
    """Price a window's calls, 25,000 at most, as if another model had served them with the same tokens."""
    project, span, provider = args.project(tx, call), args.span(call), prices.vendor(args.provider)

    fixed = cache(partial(prices.fixed_rates, tx, provider, args.model))

    @cache
    def rates_for(media: Media | None, input_tokens: int) -> Rates | None:
        return fixed(media) or list_prices.rates(provider, args.model, args.service_tier, input_tokens, call.now)

    if (rates := rates_for(None, 0)) is None:
        raise Refusal(Code.UNKNOWN_MODEL)
    chosen = Selection(project.id, span.start, span.end)
    if chosen.total(tx).calls > _MAX_SIMULATED_CALLS:
        raise Refusal(Code.INVALID_COST_QUERY, f"The window has more than {_MAX_SIMULATED_CALLS:,} calls. Narrow it.")
    found = chosen.newest(tx, None, _MAX_SIMULATED_CALLS)
    outcomes = [_reprice(event, rates.modality, rates_for) for event in found]
    included = [(event.cost, cost) for event, cost in zip(found, outcomes, strict=True) if isinstance(cost, int)]
    actual, simulated = sum(cost for cost, _ in included), sum(cost for _, cost in included)
    return CostSimulation(
        project_id=project.id,
        range=span.name,
        window=span.window,
        target=SimulationTarget(provider, args.model, rates.modality, args.region, args.service_tier),
        baseline_actual_cost=usd(actual),
        simulated_cost=usd(simulated),
        delta_cost=usd(simulated - actual),
        scanned_event_count=len(found),
        baseline_event_count=len(included),
        included_event_count=len(included),
        excluded_event_count=len(found) - len(included),
        excluded=ExcludedCalls(**Counter(reason for reason in outcomes if isinstance(reason, str))),
        caveats=SimulationCaveats(list_prices.version()),
    )


def _reprice(event: CostEvent, modality: Modality, rates_for: Callable[[Media | None, int], Rates | None]) -> int | str:
    """The cost, or why the call is left out."""
    if event.unpriced_calls:
        return "unpriced"
    if event.local_calls:
        return "local"
    if event.modality != modality:
        return "modality_mismatch"
    receipt = event.receipt
    rates = rates_for(receipt.media_usage, receipt.input_tokens)
    cost = rates.cost(receipt.tokens, receipt.media_usage) if rates else None
    return "missing_breakdown" if cost is None or (event.cost and not receipt.has_usage) else cost
