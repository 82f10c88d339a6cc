"""The overview: what needs a person, what runs, what failed and what it costs."""

import anyio
from starlette.responses import Response

from gateway.console.page_request import PageRequest
from gateway.console.problems import SLOW_LEDGER, PageRefused
from gateway.operations.spend.analysis import CostForecast
from gateway.operations.spend.budget import BudgetStatus
from gateway.operations.status import StatusOverview

_LEDGER_SECONDS = 3


async def show(page_request: PageRequest) -> Response:
    overview = await page_request.call("status", StatusOverview)
    try:
        with anyio.fail_after(_LEDGER_SECONDS):
            spend = {
                "budget": await page_request.call("budget_status", BudgetStatus),
                "forecast": await page_request.call("get_forecast", CostForecast),
            }
    except TimeoutError:
        return await page_request.render("overview.html", overview=overview, spend_problem=SLOW_LEDGER)
    except PageRefused as refused:
        # The rest of the page is still shown, because it is needed most when the settings have a mistake.
        return await page_request.render("overview.html", overview=overview, spend_problem=refused.problem)
    return await page_request.render("overview.html", overview=overview, spend_problem=None, **spend)
