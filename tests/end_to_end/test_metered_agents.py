"""The real CLIs under a cap, against a model that never stops."""

import json

import pytest

from tests.support import agents
from tests.support.agents import CALL_USD
from tests.support.installation import eventually
from tests.support.raw_client import ref
from tests.support.repositories import write

pytestmark = pytest.mark.full

DELEGATE = {"tool": "Agent", "arguments": {"description": "d", "prompt": "zzsub", "subagent_type": "general-purpose"}}
each_agent = pytest.mark.parametrize("provider", ["claude", "codex", "gemini"])


def endless(provider):
    """Gemini ends a run that repeats one step. Each leaves time to stop the agent, even on a busy machine."""
    return [agents.shell_step(provider, f"sleep 0.6; echo {number}") for number in range(200)]


def three_calls_then_a_long_command(provider):
    return [*endless(provider)[:2], agents.shell_step(provider, "touch started; sleep 200")]


def assert_charged_for_what_was_served(solar, model, provider, task, result):
    served = len(model.requests())
    total = solar.data("costs", "--task", task["task_id"])
    assert (total["total_cost"], total["groups"][0]["call_count"]) == (
        pytest.approx(served * CALL_USD[provider]),
        served,
    )
    budget = solar.data("budget")
    assert (result["cost_usd"], budget["spent_usd"], budget["held_usd"]) == (
        total["total_cost"],
        total["total_cost"],
        0,
    )


@each_agent
@pytest.mark.parametrize("access", [{}, {"write": True}], ids=["unconfined", "confined"])
def test_a_task_ends_at_its_cap_and_is_charged_what_was_served(solar, model, provider, access):
    model.script(*endless(provider))
    solar.worker()
    client = solar.mcp()
    policy = {"mode": "write", "scopes": [str(solar.workspace)]} if access else None
    task = client.authorized(
        "go", provider=provider, budget_usd=3.5 * CALL_USD[provider], access_policy=policy, retries=2
    )
    waited = client.wait(task, 60)
    assert (waited["status"], waited["result"]["error_code"], len(model.requests())) == ("error", "budget_exceeded", 4)
    assert_charged_for_what_was_served(solar, model, provider, task, waited["result"])


@each_agent
@pytest.mark.parametrize("ending", ["cancel", "stop-run", "crash"])
def test_the_true_cost_is_charged_however_a_run_is_cut_short(solar, model, provider, ending):
    model.script(*three_calls_then_a_long_command(provider))
    worker, client = solar.worker(), solar.mcp()
    task = client.authorized("go", provider=provider)
    eventually((solar.workspace / "started").exists)
    if ending == "crash":
        worker.kill()
        worker.wait()
        solar.worker()
    elif ending == "cancel":
        client.ok("task.cancel", ref(client.view(task)))
    else:
        solar.data("budget", "stop-run", task["task_id"][:8])
    result = client.wait(task)["result"]
    assert result["error_code"] == {"cancel": "cancelled", "stop-run": "run_stopped", "crash": "executor_lost"}[ending]
    assert_charged_for_what_was_served(solar, model, provider, task, result)


def test_claudes_subagents_are_charged_call_by_call(solar, model):
    model.script(DELEGATE, {"text": "done"}, **{'"text": "zzsub': [{"text": "from the subagent"}]})
    waited = solar.data("run", "go", "--provider=claude")
    assert len(model.requests()) >= 3
    assert_charged_for_what_was_served(solar, model, "claude", waited, waited["result"])


def test_the_owners_price_is_the_one_that_caps_claude(solar, model):
    model.script(*endless("claude"))
    solar.data("prices", "set", "claude-opus-5-6", "--provider=claude", "--input=0", "--output=20")
    result = solar.data("run", "go", "--provider=claude", "--budget-usd=0.003")["result"]
    assert (result["error_code"], result["cost_usd"], len(model.requests())) == ("budget_exceeded", 0.003, 3)


def test_a_model_with_no_price_stops_under_a_hard_cap_and_names_the_command(solar, model):
    model.script(*endless("claude"))
    solar.data("budget", "set", "10")
    done = solar.cli("run", "go", "--provider=claude", "--model=unheard-of")
    assert (done.returncode, "prices set unheard-of --provider anthropic" in done.stderr) == (1, True)


def test_a_run_under_a_subscription_is_labelled_an_estimate_at_list_price(solar, model):
    login = {"accessToken": "made-up", "refreshToken": "made-up", "expiresAt": 2**43, "scopes": ["user:inference"]}
    (solar.user_home / ".claude").mkdir()
    (solar.user_home / ".claude" / ".credentials.json").write_text(
        json.dumps({"claudeAiOauth": login | {"subscriptionType": "max"}})
    )
    variables = {name: value for name, value in agents.CLAUDE_ENVIRONMENT.items() if name != "ANTHROPIC_API_KEY"}
    solar.configure(f"[providers.claude]\nenv = {agents.toml_table(variables)}")
    model.script({"text": "done"})
    done = solar.cli("run", "go", "--provider=claude")
    assert "Bearer made-up" in model.requests()[0]["headers"].values()
    assert "Cost: $0.00504, an estimate at list prices." in done.stderr


@each_agent
def test_a_run_that_fails_before_any_call_costs_nothing(solar, model, provider):
    model.script({"status": 400, "error": {"type": "invalid_request_error", "message": "no"}})
    assert solar.data("run", "go", f"--provider={provider}")["result"]["cost_usd"] == 0


def test_a_foreground_run_with_no_room_starts_no_agent(solar, model):
    solar.data("budget", "set", "1")
    solar.data("budget", "record", "--provider=openai", "--model=gpt-4o", "--input-tokens=1000000")
    done = solar.cli("run", "go", "--provider=claude")
    assert (
        done.returncode,
        "has $0.00 left" in done.stderr,
        model.requests(),
        solar.data("task", "list")["count"],
    ) == (4, True, [], 0)


@pytest.mark.parametrize("provider", ["codex", "gemini"])
def test_the_cap_holds_where_the_user_keeps_transcripts_elsewhere(solar, model, provider):
    (elsewhere := solar.root / "elsewhere").mkdir()
    if provider == "codex":
        (solar.user_home / ".codex").mkdir()
        (solar.user_home / ".codex" / "sessions").symlink_to(elsewhere)
    else:
        (solar.user_home / ".gemini").rename(elsewhere / ".gemini")
        solar.configure(agents.CONFIG.replace("GEMINI_API_KEY", f'GEMINI_CLI_HOME = "{elsewhere}", GEMINI_API_KEY'))
    model.script(*endless(provider))
    result = solar.data("run", "go", f"--provider={provider}", f"--budget-usd={1.5 * CALL_USD[provider]:.6f}")["result"]
    assert (result["error_code"], len(model.requests())) == ("budget_exceeded", 2)


def test_claude_has_not_completed_when_its_cap_cuts_off_a_subagent(solar, model):
    model.script(DELEGATE, {"text": "done"}, **{'"text": "zzsub': [agents.shell_step("claude", "true")]})
    assert (
        solar.data("run", "go", "--provider=claude", "--budget-usd=0.027")["result"]["error_code"] == "budget_exceeded"
    )


def test_codex_is_charged_at_its_fast_tier(solar, model):
    write(solar.user_home, {".codex/config.toml": 'service_tier = "fast"'})
    model.script(agents.shell_step("codex", "true"), {"text": "done"})
    cost = solar.data("run", "go", "--provider=codex")["result"]["cost_usd"]
    assert [request["body"]["service_tier"] for request in model.requests()] == ["priority"] * 2
    assert cost == pytest.approx(2 * 2 * CALL_USD["codex"])
