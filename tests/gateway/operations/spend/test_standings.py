import click
import msgspec
import pytest

from gateway.cli import budget_display
from gateway.operations.spend.analysis import CostForecast
from gateway.operations.spend.budget import BudgetStatus

pytestmark = pytest.mark.anyio


async def standings(ledger):
    budget = msgspec.convert(await ledger.ok("budget_status"), BudgetStatus)
    return [(limit.coverage, limit.effect) for limit in budget.standings]


async def test_the_limit_with_the_least_room_leads_until_a_longer_one_is_spent(ledger, clock):
    await ledger.limit(20, sub_period="daily", sub_limit_usd=10)
    await ledger.spend(1)
    assert (await standings(ledger))[0] == ("today", "Work stops at the limit.")
    await ledger.spend(14)
    assert (await standings(ledger))[0] == ("today", "Work has stopped.")
    clock.set("2027-03-11T12:00:00Z")
    assert (await standings(ledger))[0] == ("this month", "Work stops at the limit.")
    await ledger.spend(10)
    assert await standings(ledger) == [("this month", "Work has stopped."), ("today", "Work has stopped.")]


async def test_neither_a_hold_nor_a_limit_that_only_alerts_is_said_to_stop_work(ledger):
    await ledger.limit(0.3)
    await ledger.spend(0.1)
    checked = await ledger.check(0.2)
    assert await standings(ledger) == [("this month", "All that is left is held, so new work waits.")]
    await ledger.confirm(checked, 1)
    await ledger.limit(0.3, mode="alert_only")
    assert await standings(ledger) == [("this month", "The limit is spent, but it only alerts, so work goes on.")]


async def test_a_scoped_cap_leads_once_it_is_spent_unless_it_is_paused_or_on_one_run(ledger):
    await ledger.rule("scoped_budget", scope="agent_run", match="job", limit=1)
    key = await ledger.rule("scoped_budget", scope="tag", match="team", match_value="a", limit=2)
    await ledger.spend(1, agent_run_id="job", tags={"team": "a"})
    project, tag, run = "this month", "this month on tag team=a", "in all on agent run job"
    assert [coverage for coverage, _ in await standings(ledger)] == [project, tag, run]
    await ledger.spend(1, tags={"team": "a"})
    assert (await standings(ledger))[0] == (tag, "Work on tag team=a has stopped.")
    await ledger.change(key, "pause")
    assert [coverage for coverage, _ in await standings(ledger)] == [project, run]


async def test_the_terminal_shows_the_forecast_and_whether_it_passes_the_limit(ledger, capsys):
    await ledger.spend(9.5)
    forecast = msgspec.convert(await ledger.ok("get_forecast"), CostForecast)
    for limit, words in ((30, "$31.00 for the month, past its limit (likely"), (40, "$31.00 for the month (likely")):
        budget = msgspec.convert(await ledger.limit(limit), BudgetStatus)
        with click.Context(click.Command("budget")):
            budget_display.show_status(budget, forecast)
        assert words in capsys.readouterr().out


async def test_a_server_that_lists_no_limits_still_has_its_main_one_shown(ledger):
    await ledger.spend(1)
    status = await ledger.ok("budget_status")
    listed = msgspec.convert(status, BudgetStatus).standings
    del status["limits"]
    assert msgspec.convert(status, BudgetStatus).standings == listed
