"""`solar prices`."""

from typing import Any

import click

from gateway.cli import fields, render
from gateway.cli.options import SolarGroup
from gateway.cli.session import CliSession, in_session
from gateway.operations.spend.own_prices import Price, PriceKey, Prices, SetPrice
from gateway.operations.spend.pricing import ListModels, PricedModels

_model = click.argument("model")


@click.group(cls=SolarGroup)
def prices() -> None:
    """List prices, and your own, which come first. A token's price is in dollars for a million."""


@prices.command("set", params=fields.options_for(SetPrice, without=("model",)))
@_model
@in_session
async def set_price(session: CliSession, /, **given: Any) -> None:
    """Price a model. It holds for every project, from now on."""
    session.show(_show, Prices([await session.call("prices.set", Price, **given)]))


@prices.command("list")
@in_session
async def list_prices(session: CliSession) -> None:
    """List your own prices."""
    session.show(_show, await session.call("prices.list", Prices))


@prices.command(params=fields.options_for(PriceKey, without=("model",)))
@_model
@in_session
async def remove(session: CliSession, /, **given: Any) -> None:
    """Remove one of your own prices."""
    session.show(_show, await session.call("prices.remove", Prices, **given))


@prices.command(params=fields.options_for(ListModels, without=("project_id", "query")))
@click.argument("query", metavar="[TEXT]", required=False)
@in_session
async def search(session: CliSession, /, **given: Any) -> None:
    """List the priced models whose name has TEXT in it."""

    def show(found: PricedModels) -> None:
        rows = (
            (one.provider, render.usd(one.input_usd), render.usd(one.output_usd), "yours" * one.is_own_price, one.model)
            for one in found.models
        )
        render.table(("provider", "input", "output", "", "model"), rows)
        render.more(found.next_cursor)

    session.show(show, await session.call("list_priced_models", PricedModels, **given))


def _show(found: Prices) -> None:
    if not found.prices:
        render.line("You have no prices of your own, so the list's apply.")
        return
    rows = (
        (
            one.provider,
            " ".join(filter(None, (one.model, one.resolution, one.quality))),
            " ".join(f"{name}={render.usd(rate)}" for name, rate in one.rates.items()),
        )
        for one in found.prices
    )
    render.table(("provider", "model", "rates"), rows)
