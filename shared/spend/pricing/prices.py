"""Choosing a model's rates. The owner's own price comes first, then zero for a local model, then the list price."""

from decimal import Decimal

import msgspec

from shared.base.clock import Instant
from shared.base.values import as_json
from shared.installation import providers
from shared.spend.pricing import list_prices
from shared.spend.pricing.rates import Rates
from shared.spend.usage import Media, model_names
from shared.store import Record, Table, Tx

LOCAL_PROVIDERS = ("ollama", "vllm", "lmstudio")
_FREE = Rates(input=Decimal(), output=Decimal())


class OwnPrice(Record, frozen=True):
    provider: str
    model: str
    # An empty resolution or quality matches any that a call reports.
    resolution: str
    quality: str
    rates_json: str

    @property
    def rates(self) -> Rates:
        return msgspec.json.decode(self.rates_json, type=Rates)


_PRICES = Table("prices", OwnPrice)


def vendor(provider: str) -> str:
    """Return a provider's name as the ledger keeps it. An agent CLI's name stands for the vendor of its models."""
    name = provider.lower()
    record = providers.RECORDS.get(name)
    return record.vendor if record and record.vendor else name


def rates(
    tx: Tx, provider: str, model: str, tier: str | None, media: Media | None, input_tokens: int, at: Instant
) -> Rates | None:
    return fixed_rates(tx, provider, model, media) or list_prices.rates(provider, model, tier, input_tokens, at)


def fixed_rates(tx: Tx, provider: str, model: str, media: Media | None) -> Rates | None:
    """Return the owner's own rates, or zero rates for a local model. Neither depends on tier, input length or time."""
    media = media or Media()
    vendor_name, exact_name, resolution, quality = _key(provider, model, media.resolution, media.quality)
    undated_name = model_names(model)[-1]
    own_price = _PRICES.first(
        tx,
        """WHERE provider = ? AND model IN (?, ?) AND resolution IN ('', ?) AND quality IN ('', ?)
           ORDER BY LENGTH(model) DESC, resolution DESC, quality DESC""",
        vendor_name,
        exact_name,
        undated_name,
        resolution,
        quality,
    )
    if own_price is not None:
        return own_price.rates
    return _FREE if provider in LOCAL_PROVIDERS else None


def own_prices(tx: Tx) -> list[OwnPrice]:
    return _PRICES.all(tx, "ORDER BY provider, model, resolution, quality")


def own_text_rates(tx: Tx, provider: str) -> dict[str, Rates]:
    """Return the owner's rates for a provider's models, leaving out those for a particular resolution or quality."""
    text_prices = _PRICES.all(tx, "WHERE provider = ? AND resolution = '' AND quality = ''", provider)
    return {price.model: price.rates for price in text_prices}


def put(tx: Tx, provider: str, model: str, resolution: str | None, quality: str | None, rates: Rates) -> OwnPrice:
    remove(tx, provider, model, resolution, quality)
    price = OwnPrice(*_key(provider, model, resolution, quality), rates_json=as_json(rates))
    _PRICES.insert(tx, price)
    return price


def remove(tx: Tx, provider: str, model: str, resolution: str | None, quality: str | None) -> bool:
    sql = "DELETE FROM prices WHERE provider = ? AND model = ? AND resolution = ? AND quality = ?"
    return bool(tx.execute(sql, *_key(provider, model, resolution, quality)))


def _key(provider: str, model: str, resolution: str | None, quality: str | None) -> tuple[str, str, str, str]:
    return vendor(provider), model.lower(), (resolution or "").lower(), (quality or "").lower()
