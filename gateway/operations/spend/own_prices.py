"""The prices that the owner sets in place of list prices. No MCP client is offered these operations."""

from decimal import Decimal
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from gateway.calls.arguments import Arguments
from gateway.calls.call import Call
from gateway.operations import declare
from gateway.operations.spend.change_log import log_budget_change
from gateway.operations.spend.tools import OWNER_ROLES, TEAM_ROLES, owner_write
from shared.base.errors import Code, Refusal
from shared.spend.pricing import prices
from shared.spend.pricing.rates import Rates
from shared.spend.usage import Label, Model, Provider
from shared.store import Tx


def _rate(description: str) -> Meta:
    return Meta(ge=0, le=100_000, description=description)


class PriceKey(Arguments, frozen=True, kw_only=True):
    model: Model
    provider: Provider
    resolution: Annotated[Label, Meta(description="Only for calls at this resolution.")] | None = None
    quality: Annotated[Label, Meta(description="Only for calls at this quality.")] | None = None


class SetPrice(PriceKey, frozen=True, kw_only=True):
    input: Annotated[float, _rate("Dollars for a million tokens.")] | None = None
    output: Annotated[float, _rate("Dollars for a million tokens.")] | None = None
    cache_read: Annotated[float, _rate("By default the input's.")] | None = None
    cache_write: Annotated[float, _rate("For five minutes. By default 1.25 times the input's.")] | None = None
    cache_write_1h: Annotated[float, _rate("By default twice the input's.")] | None = None
    audio_input: Annotated[float, _rate("By default the input's.")] | None = None
    audio_output: Annotated[float, _rate("By default the output's.")] | None = None
    image_input: Annotated[float, _rate("By default the input's.")] | None = None
    image_output: Annotated[float, _rate("By default the output's.")] | None = None
    characters: Annotated[float, _rate("Dollars for a million characters of input.")] | None = None
    image: Annotated[float, _rate("Dollars for one image.")] | None = None
    generation: Annotated[float, _rate("Dollars for one generation.")] | None = None
    video_second: Annotated[float, _rate("Dollars for one second.")] | None = None
    audio_second: Annotated[float, _rate("Dollars for one second.")] | None = None
    request: Annotated[float, _rate("Dollars for each call, beside the rest.")] | None = None


class PriceItem(Struct):
    provider: str
    model: str
    resolution: str | None
    quality: str | None
    rates: dict[str, float]

    @classmethod
    def of(cls, price: prices.OwnPrice) -> "PriceItem":
        rates = {name: float(rate) for name, rate in msgspec.structs.asdict(price.rates).items() if rate is not None}
        return cls(
            provider=price.provider,
            model=price.model,
            resolution=price.resolution or None,
            quality=price.quality or None,
            rates=rates,
        )


class PriceList(Struct):
    prices: list[PriceItem]


@owner_write("prices.set", Code.RULE_INVALID)
def set_price(tx: Tx, args: SetPrice, call: Call) -> PriceItem:
    """Give a model the owner's own price, in place of the list's. Calls that are charged already keep their cost."""
    rates = {}
    for name in Rates.__struct_fields__:
        rate = getattr(args, name)
        if rate is not None:
            rates[name] = Decimal(str(rate))
    if not rates or (args.input is None) != (args.output is None):
        raise Refusal(Code.RULE_INVALID, "Give both the input's and the output's price, or that of a unit of media.")
    if "input" in rates:
        rates.setdefault("cache_write", rates["input"] * Decimal("1.25"))
    price = PriceItem.of(prices.put(tx, args.provider, args.model, args.resolution, args.quality, Rates(**rates)))
    log_budget_change(tx, "price.set", f"{price.provider}/{price.model}", price, call)
    return price


@declare.read("prices.list", roles=OWNER_ROLES | TEAM_ROLES, is_forwarded=True)
def list_own_prices(tx: Tx, args: Arguments, call: Call) -> PriceList:
    """List the owner's own prices."""
    return PriceList([PriceItem.of(price) for price in prices.own_prices(tx)])


@owner_write("prices.remove", Code.UNKNOWN_MODEL)
def remove_price(tx: Tx, args: PriceKey, call: Call) -> PriceList:
    """Go back to the list's price for a model, if it has one."""
    if not prices.remove(tx, args.provider, args.model, args.resolution, args.quality):
        raise Refusal(Code.UNKNOWN_MODEL, "`prices list` shows your own prices, and this is not one of them.")
    log_budget_change(tx, "price.remove", f"{prices.vendor(args.provider)}/{args.model.lower()}", args, call)
    return list_own_prices(tx, args, call)
