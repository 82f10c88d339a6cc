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

# The table's own matching takes any name with "openai" in it, a local proxy's too, for OpenAI.
_TABLE_NAMES = {"bedrock": "aws", "xai": "x-ai", "azure_openai": "azure"}
# Claude Code can run on Bedrock, and Cursor passes on the prices of its models' makers.
_ALSO_UNDER = {"anthropic": ("aws",), "cursor": ("anthropic", "openai", "google")}
# Each of the table's keys, with our rate and how many of its units the table's price is for.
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
    """Loading takes a quarter of a second. Await this first, so that no rule does it while it holds the lock."""
    if not _providers.cache_info().currsize:
        await anyio.to_thread.run_sync(_providers)


def version() -> str:
    import genai_prices

    return f"genai-prices {genai_prices.__version__}"


def rates(provider: str, model: str, tier: str | None, input_tokens: int, at: Instant) -> Rates | None:
    """A long input changes the rate of all of a call's tokens."""
    if (info := _find(provider, model)) is None:
        return None
    return _rates(info, tier, input_tokens, at, _BEDROCK_TIERS.get(tier or "") if provider == "bedrock" else None)


def every_model(at: Instant) -> Mapping[tuple[str, str], Rates]:
    """By provider and name."""
    return _every_model(at - at % MINUTE)


@lru_cache(maxsize=1)
def _every_model(at: Instant) -> dict[tuple[str, str], Rates]:
    """Some prices go by the time of day, and none changes within a minute."""
    our_names = {theirs: ours for ours, theirs in _TABLE_NAMES.items()}
    return {
        (our_names.get(name, name), info.id): found
        for name, provider in _providers().items()
        for info in provider.models
        if (found := _rates(info, None, 0, at, None))
    }


@cache
def _providers() -> dict[str, "Provider"]:
    from genai_prices.data_snapshot import get_snapshot

    return {provider.id: provider for provider in get_snapshot().providers}


@lru_cache(maxsize=1024)
def _find(provider: str, model: str) -> "ModelInfo | None":
    for name in (_TABLE_NAMES.get(provider, provider), *_ALSO_UNDER.get(provider, ())):
        found = _providers().get(name)
        if found and (info := found.find_model(model, all_providers=list(_providers().values()))):
            return info
    return None


def _rates(info: "ModelInfo", tier: str | None, input_tokens: int, at: Instant, factor: Decimal | None) -> Rates | None:
    prices = info.get_prices(to_datetime(at), {"service_tier": tier, "speed": tier} if tier else None)
    found = {}
    for key, price in vars(prices).items():
        if price is not None and key in _RATES:
            if not isinstance(price, Decimal):
                price = next((step.price for step in reversed(price.tiers) if input_tokens > step.start), price.base)
            name, units = _RATES[key]
            found[name] = price * (factor or 1) / units
    # Some models are listed with no price at all, which is not to say that they are free.
    return Rates(**found) if found else None
