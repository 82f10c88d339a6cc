"""List prices, from the table that comes with genai-prices. Nothing is fetched."""

import re
from collections.abc import Mapping
from decimal import Decimal
from functools import cache, lru_cache
from typing import TYPE_CHECKING

import anyio

from shared.base.clock import MINUTE, Instant, to_datetime
from shared.spend.pricing.rates import Rates

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

# The table's names for the providers that Solar names differently. Providers are looked up exactly, because the table's
# own matching takes any name that contains "openai", even a local proxy's, for OpenAI.
_TABLE_NAMES = {"bedrock": "aws", "xai": "x-ai", "azure_openai": "azure"}
# The other providers under which a model is looked up. Claude Code can run on Bedrock, and Cursor charges the prices of
# its models' vendors.
_ALSO_UNDER = {"anthropic": ("aws",), "cursor": ("anthropic", "openai", "google")}
# Maps each price key of the table to the field of `Rates`, and to the number of units that the table's price covers.
_RATES = {
    "input_mtok": ("input", 1),
    "output_mtok": ("output", 1),
    "cache_read_mtok": ("cache_read", 1),
    "cache_write_mtok": ("cache_write", 1),
    "cache_write_1h_mtok": ("cache_write_1h", 1),
    "input_audio_mtok": ("audio_input", 1),
    "output_audio_mtok": ("audio_output", 1),
    "input_image_mtok": ("image_input", 1),
    "output_image_mtok": ("image_output", 1),
    "input_mchars": ("characters", 1),
    "audio_hours": ("audio_second", 3600),
    "requests_kcount": ("request", 1000),
}
# A client of these APIs is often pointed at a gateway or a cloud, which serves any maker's models under its own names.
_MAKERS = ("anthropic", "openai", "google")
_REACHED_THROUGH_GATEWAYS = (*_MAKERS, "bedrock", "azure_openai", "openrouter")
_LOCAL_PREFIXES = frozenset({"ollama", "ollama_chat", "vllm", "hosted_vllm", "lmstudio", "lm_studio"})
_CLOUD_ADDITIONS = re.compile(
    r"^([a-z-]+\.)?(anthropic|openai|google)\.|-v\d+(:\d+)?$|\[\w+\]$|@(default|latest)$|:(online|nitro|floor|thinking|beta)$"
)
_SEARCH_SUFFIX = " web search"
# Dollars for a thousand searches, where the table has no price for the model's.
_SEARCH_USD = {"google": Decimal(14)}
_USUAL_SEARCH_USD = Decimal(10)
_BEDROCK_TIERS = {"flex": Decimal("0.5"), "optimized": Decimal("1.25"), "priority": Decimal("1.75")}


async def load() -> None:
    """Load the price table on a thread.

    Loading takes a quarter of a second. Await this before a rule needs a price, so that the rule does not load the
    table while it holds the write lock.
    """
    if not _providers.cache_info().currsize:
        await anyio.to_thread.run_sync(_providers)


def version() -> str:
    import genai_prices

    return f"genai-prices {genai_prices.__version__}"


def rates(provider: str, model: str, tier: str | None, input_tokens: int, at: Instant) -> Rates | None:
    """Return a model's list rates. `input_tokens` matters because a long input changes the rate of every token."""
    if model.endswith(_SEARCH_SUFFIX):
        return _search_rates(provider, model.removesuffix(_SEARCH_SUFFIX), at)
    info = _find_model(provider, model)
    if info is None:
        return None
    factor = _BEDROCK_TIERS.get(tier or "") if provider == "bedrock" else None
    return _model_rates(info, tier, input_tokens, at, factor)


def search_of(model: str) -> str:
    """Return the name under which the fees for a model's web searches are priced and charged."""
    return model + _SEARCH_SUFFIX


def every_model(at: Instant) -> Mapping[tuple[str, str], Rates]:
    """Return the rates of every model that has a price, keyed by provider and model name."""
    # Some prices depend on the time of day, but none changes within a minute, so the result is cached by the minute.
    return _every_model(at - at % MINUTE)


@lru_cache(maxsize=1)
def _every_model(at: Instant) -> dict[tuple[str, str], Rates]:
    our_names = {table_name: our_name for our_name, table_name in _TABLE_NAMES.items()}
    rates_by_model = {}
    for name, provider in _providers().items():
        for info in provider.models:
            model_rates = _model_rates(info, tier=None, input_tokens=0, at=at, factor=None)
            if model_rates:
                rates_by_model[our_names.get(name, name), info.id] = model_rates
    return rates_by_model


@cache
def _providers() -> dict[str, "Provider"]:
    from genai_prices.data_snapshot import get_snapshot

    return {provider.id: provider for provider in get_snapshot().providers}


@lru_cache(maxsize=1024)
def _find_model(provider: str, model: str) -> "ModelInfo | None":
    """Look a model up as it is spelled, and then as its maker would spell it."""
    own_tables = (_TABLE_NAMES.get(provider, provider), *_ALSO_UNDER.get(provider, ()))
    candidates = [(table, model) for table in own_tables]
    if provider in _REACHED_THROUGH_GATEWAYS:
        *prefixes, bare_name = model.lower().split("/")
        makers = [_TABLE_NAMES.get(prefix, prefix) for prefix in reversed(prefixes)]
        # A model behind one of these prefixes runs on the user's own machine, whatever it is named after.
        if _LOCAL_PREFIXES.isdisjoint(prefixes):
            for name in _makers_spellings(bare_name):
                candidates += [(table, name) for table in (*makers, *own_tables, *_MAKERS)]
    for table, name in candidates:
        table_provider = _providers().get(table)
        info = table_provider.find_model(name, all_providers=list(_providers().values())) if table_provider else None
        if info:
            return info
    return None


def _makers_spellings(name: str) -> tuple[str, ...]:
    """Undo what clouds and gateways add to a name, as in `us.anthropic.claude-sonnet-4-5-20250929-v1:0`."""
    name = _CLOUD_ADDITIONS.sub("", name).replace("@", "-")
    # Anthropic writes a version with dashes, where OpenRouter writes it with a dot.
    return (name.replace(".", "-"), name) if name.startswith("claude") else (name,)


def _search_rates(provider: str, model: str, at: Instant) -> Rates:
    info = _find_model(provider, model)
    listed = getattr(info.get_prices(to_datetime(at), None), "web_searches_kcount", None) if info else None
    by_the_thousand = listed if isinstance(listed, Decimal) else _SEARCH_USD.get(provider, _USUAL_SEARCH_USD)
    return Rates(generation=by_the_thousand / 1000)


def _model_rates(
    info: "ModelInfo", tier: str | None, input_tokens: int, at: Instant, factor: Decimal | None
) -> Rates | None:
    # The table has three names for what Solar calls a tier.
    conditions = dict.fromkeys(("service_tier", "speed", "processing"), tier) if tier else None
    prices = info.get_prices(to_datetime(at), conditions)
    fields = {}
    for key, price in vars(prices).items():
        if price is not None and key in _RATES:
            if not isinstance(price, Decimal):
                price = next((step.price for step in reversed(price.tiers) if input_tokens > step.start), price.base)
            name, units = _RATES[key]
            fields[name] = price * (factor or 1) / units
    # Some models are listed with no price at all, which does not mean that they are free.
    return Rates(**fields) if fields else None
