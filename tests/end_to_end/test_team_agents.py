"""The real CLIs, charged to a remote ledger."""

import pytest

from tests.support import agents
from tests.support.agents import CALL_USD
from tests.support.installation import eventually
from tests.support.repositories import commit
from tests.support.team import Served

pytestmark = pytest.mark.full


@pytest.fixture
def server(solar, model):
    served = Served(solar)
    served.data("budget", "set", "10")
    served.admit(solar)
    return served


def steps(provider, count):
    return [agents.shell_step(provider, f"sleep 0.3; echo {number}") for number in range(count)]


def pause(provider):
    return agents.shell_step(provider, "touch started; while [ ! -e go ]; do sleep 0.1; done")


def assert_charged_once_for_each_call(solar, server, model, provider):
    eventually(lambda: solar.sql("SELECT COUNT(*) FROM ledger_outbox") == [(0,)], 60)
    served, budget = len(model.requests()), server.data("budget")
    assert (budget["spent_usd"], budget["held_usd"]) == (pytest.approx(served * CALL_USD[provider]), 0)
    assert server.sql("SELECT COUNT(*) FROM spend_events") == [(served,)]


@pytest.mark.parametrize("provider", ["claude", "codex", "gemini"])
@pytest.mark.parametrize("options", [(), ("--worktree",)], ids=["unconfined", "sealed"])
def test_a_default_cap_shrinks_to_the_teams_room_and_the_run_ends_there(solar, server, model, provider, options):
    commit(solar.workspace)
    model.script(*steps(provider, 200))
    server.data("budget", "set", str(3.5 * CALL_USD[provider]))
    waited = solar.data("run", "go", f"--provider={provider}", *options)
    assert (waited["result"]["error_code"], len(model.requests())) == ("budget_exceeded", 4)
    assert solar.sql("SELECT COUNT(*) FROM ledger_outbox") == [(0,)]
    assert_charged_once_for_each_call(solar, server, model, provider)
    assert solar.data("costs", "--task", waited["task_id"])["total_cost"] == server.data("costs")["total_cost"]


@pytest.mark.parametrize("trouble", ["the server is away", "the worker is killed", "the run is stopped"])
def test_a_run_is_held_and_then_charged_once_whatever_happens(solar, server, model, trouble):
    model.script(*steps("claude", 1), pause("claude"), {"text": "done"})
    worker, client = solar.worker(), solar.mcp()
    task = client.authorized("go", provider="claude", budget_usd=4)
    eventually((solar.workspace / "started").exists)
    budget = eventually(lambda: (found := server.data("budget"))["spent_usd"] and found)
    assert budget["current_usage"] == 4
    if trouble == "the server is away":
        server.stop()
        (solar.workspace / "go").touch()
        assert client.wait(task)["status"] == "completed"
        eventually(lambda: "yet to be told" in solar.cli("doctor").stdout)
        server.start_again()
    elif trouble == "the worker is killed":
        worker.kill()
        worker.wait()
        solar.worker()
        assert client.wait(task)["result"]["error_code"] == "executor_lost"
    else:
        server.data("budget", "stop-run", server.data("budget", "runs")["runs"][0]["id"])
        assert client.wait(task)["result"]["error_code"] == "run_stopped"
    assert_charged_once_for_each_call(solar, server, model, "claude")


def test_the_servers_price_caps_a_model_that_this_machine_has_no_price_for(solar, server, model):
    model.script(*steps("claude", 200))
    run = ("run", "go", "--provider=claude", "--model=unheard-of")
    assert solar.data(*run)["result"]["error_code"] == "model_unpriced"
    server.data("prices", "set", "unheard-of", "--provider=claude", "--input=0", "--output=20")
    assert solar.data(*run, "--budget-usd=0.003")["result"]["error_code"] == "budget_exceeded"
    assert 0.003 <= server.data("budget")["spent_usd"] <= 0.005
