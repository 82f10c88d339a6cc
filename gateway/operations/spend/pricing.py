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
    # The prices are for a million tokens, at the rate for a short prompt.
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
    own_rates = {(price.provider, price.model): price.rates for price in reversed(prices.own_prices(tx))}
    all_rates = {**list_prices.every_model(call.now), **own_rates}
    wanted_provider = args.provider and prices.vendor(args.provider)
    query = args.query.lower()
    keys = [
        (provider, model)
        for provider, model in all_rates
        if wanted_provider in (None, provider) and query in model.lower()
    ]
    keys.sort(key=lambda key: (key not in own_rates, key[0] not in _LEADING_PROVIDERS, key))

    def fetch(cursor: str | None, limit: int) -> range:
        start = paging.decode_cursor(cursor, int) if cursor else 0
        return range(start, len(keys))[:limit]

    def show(index: int) -> PricedModel:
        provider, model = keys[index]
        rates = all_rates[provider, model]
        return PricedModel(
            provider=provider,
            model=model,
            modality=rates.modality,
            input_usd=None if rates.input is None else float(rates.input),
            output_usd=None if rates.output is None else float(rates.output),
            is_own_price=(provider, model) in own_rates,
        )

    return Pager(call, args.cursor, _MODELS_PER_PAGE).read(
        fetch,
        show,
        position=lambda index: index + 1,
        result=lambda models, **page: PricedModels(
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
    """The number of calls that a simulation left out, for each reason."""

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
    # These costs cover only the included calls.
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
    project = args.project(tx, call)
    span = args.span(call)
    provider = prices.vendor(args.provider)
    fixed_rates = cache(partial(prices.fixed_rates, tx, provider, args.model))

    @cache
    def rates_for(media: Media | None, input_tokens: int) -> Rates | None:
        return fixed_rates(media) or list_prices.rates(provider, args.model, args.service_tier, input_tokens, call.now)

    rates = rates_for(None, 0)
    if rates is None:
        raise Refusal(Code.UNKNOWN_MODEL)
    selection = Selection(project.id, span.start, span.end)
    if selection.total(tx).calls > _MAX_SIMULATED_CALLS:
        raise Refusal(Code.INVALID_COST_QUERY, f"The window has more than {_MAX_SIMULATED_CALLS:,} calls. Narrow it.")
    events = selection.newest(tx, None, _MAX_SIMULATED_CALLS)
    actual_cost = simulated_cost = included_count = 0
    excluded: Counter[str] = Counter()
    for event in events:
        cost_or_reason = _reprice(event, rates.modality, rates_for)
        if isinstance(cost_or_reason, str):
            excluded[cost_or_reason] += 1
        else:
            included_count += 1
            actual_cost += event.cost
            simulated_cost += cost_or_reason
    target = SimulationTarget(
        provider=provider, model=args.model, modality=rates.modality, region=args.region, service_tier=args.service_tier
    )
    return CostSimulation(
        project_id=project.id,
        range=span.name,
        window=span.window,
        target=target,
        baseline_actual_cost=usd(actual_cost),
        simulated_cost=usd(simulated_cost),
        delta_cost=usd(simulated_cost - actual_cost),
        scanned_event_count=len(events),
        baseline_event_count=included_count,
        included_event_count=included_count,
        excluded_event_count=len(events) - included_count,
        excluded=ExcludedCalls(**excluded),
        caveats=SimulationCaveats(list_prices.version()),
    )


def _reprice(event: CostEvent, modality: Modality, rates_for: Callable[[Media | None, int], Rates | None]) -> int | str:
    """Return the call's cost at the other model's rates, or the field of `ExcludedCalls` that says why it has none."""
    if event.unpriced_calls:
        return "unpriced"
    if event.local_calls:
        return "local"
    if event.modality != modality:
        return "modality_mismatch"
    receipt = event.receipt
    rates = rates_for(receipt.media_usage, receipt.input_tokens)
    cost = rates.cost(receipt.tokens, receipt.media_usage) if rates else None
    if cost is None or (event.cost and not receipt.has_usage):
        return "missing_breakdown"
    return cost
