"""List prices, from the table that comes with genai-prices. Nothing is fetched."""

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
    info = _find_model(provider, model)
    if info is None:
        return None
    factor = _BEDROCK_TIERS.get(tier or "") if provider == "bedrock" else None
    return _model_rates(info, tier, input_tokens, at, factor)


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
    for name in (_TABLE_NAMES.get(provider, provider), *_ALSO_UNDER.get(provider, ())):
        table_provider = _providers().get(name)
        if not table_provider:
            continue
        info = table_provider.find_model(model, all_providers=list(_providers().values()))
        if info:
            return info
    return None


def _model_rates(
    info: "ModelInfo", tier: str | None, input_tokens: int, at: Instant, factor: Decimal | None
) -> Rates | None:
    prices = info.get_prices(to_datetime(at), {"service_tier": tier, "speed": tier} if tier else None)
    fields = {}
    for key, price in vars(prices).items():
        if price is not None and key in _RATES:
            if not isinstance(price, Decimal):
                price = next((step.price for step in reversed(price.tiers) if input_tokens > step.start), price.base)
            name, units = _RATES[key]
            fields[name] = price * (factor or 1) / units
    # Some models are listed with no price at all, which does not mean that they are free.
    return Rates(**fields) if fields else None
