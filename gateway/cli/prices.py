"""`solar prices`."""

from typing import Any

import click

from gateway.cli import fields, render
from gateway.cli.options import SolarGroup
from gateway.cli.session import CliSession, in_session
from gateway.operations.spend.own_prices import PriceItem, PriceKey, PriceList, SetPrice
from gateway.operations.spend.pricing import ListModels, PricedModels

_model_argument = click.argument("model")


@click.group(cls=SolarGroup)
def prices() -> None:
    """List prices, and your own, which come first. A token's price is in dollars for a million."""


@prices.command("set", params=fields.options_for(SetPrice, without=("model",)))
@_model_argument
@in_session
async def set_price(session: CliSession, /, **values: Any) -> None:
    """Price a model. It holds for every project, from now on."""
    price = await session.call("prices.set", PriceItem, **values)
    session.show(_show, PriceList([price]))


@prices.command("list")
@in_session
async def list_prices(session: CliSession) -> None:
    """List your own prices."""
    session.show(_show, await session.call("prices.list", PriceList))


@prices.command(params=fields.options_for(PriceKey, without=("model",)))
@_model_argument
@in_session
async def remove(session: CliSession, /, **values: Any) -> None:
    """Remove one of your own prices."""
    session.show(_show, await session.call("prices.remove", PriceList, **values))


@prices.command(params=fields.options_for(ListModels, without=("project_id", "query")))
@click.argument("query", metavar="[TEXT]", required=False)
@in_session
async def search(session: CliSession, /, **values: Any) -> None:
    """List the priced models whose name has TEXT in it."""

    def show(page: PricedModels) -> None:
        rows = []
        for item in page.models:
            owner = "yours" if item.is_own_price else ""
            rows.append((item.provider, render.usd(item.input_usd), render.usd(item.output_usd), owner, item.model))
        render.table(("provider", "input", "output", "", "model"), rows)
        render.next_page_hint(page.next_cursor)

    session.show(show, await session.call("list_priced_models", PricedModels, **values))


def _show(own_prices: PriceList) -> None:
    if not own_prices.prices:
        render.line("You have no prices of your own, so the list's apply.")
        return
    rows = []
    for price in own_prices.prices:
        model = " ".join(filter(None, (price.model, price.resolution, price.quality)))
        rates = " ".join(f"{name}={render.usd(rate)}" for name, rate in price.rates.items())
        rows.append((price.provider, model, rates))
    render.table(("provider", "model", "rates"), rows)
