"""Money is kept in whole nano-dollars. It is a float only on its way to or from a caller."""

from decimal import Decimal
from typing import Annotated, TypeAlias, overload

from msgspec import Meta

DOLLAR = 10**9
# No limit or charge is larger, so sums of them fit the store's integers.
MAX_USD = 10_000_000

Usd: TypeAlias = Annotated[float, Meta(ge=0.000001, le=MAX_USD, description="US dollars.")]


def nanodollars(dollars: float) -> int:
    return round(Decimal(str(dollars)) * DOLLAR)


@overload
def usd(amount: int) -> float: ...
@overload
def usd(amount: None) -> None: ...
def usd(amount: int | None) -> float | None:
    return None if amount is None else amount / DOLLAR


def in_words(amount: int) -> str:
    """Format an amount for a person. Below a dollar it has up to six decimals, as many calls cost under a cent."""
    if amount >= DOLLAR:
        return f"${amount / DOLLAR:,.2f}"
    return f"${amount / DOLLAR:.6f}".rstrip("0").ljust(len("$0.00"), "0")
