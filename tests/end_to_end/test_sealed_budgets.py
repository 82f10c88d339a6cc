"""The proxy holds a sealed run to its cap, whatever happens to the worker and whatever the agent does."""

import signal
import time

import psutil
import pytest

from tests.support import agents, stand_ins
from tests.support.agents import CALL_USD
from tests.support.installation import eventually
from tests.support.raw_client import ref
from tests.support.repositories import commit

pytestmark = pytest.mark.full

each_agent = pytest.mark.parametrize("provider", ["claude", "codex", "gemini"])
CURL = (
    'curl -s -o /dev/null -H "x-api-key: $ANTHROPIC_API_KEY" "$ANTHROPIC_BASE_URL/v1/messages?beta=true" '
    """-d '{"model": "claude-opus-5-6", "max_tokens": 1000, "stream": true, "messages": []}'"""
)


@pytest.fixture(autouse=True)
def _repository(solar):
    commit(solar.workspace, {"a": ""})


@pytest.fixture
def curler(solar, model):
    """A stand-in for Claude that has its way to the model."""
    stand_ins.install(solar, config=f"env = {agents.toml_table(agents.CLAUDE_ENVIRONMENT)}")
    model.script({"text": "answered"})


def endless(provider):
    return [agents.shell_step(provider, f"echo {number}") for number in range(200)]


def spent(solar):
    budget = solar.data("budget")
    assert budget["held_usd"] == 0
    return budget["spent_usd"]


@each_agent
def test_the_cap_holds_while_the_worker_is_suspended(solar, model, provider):
    model.script(*(step | {"seconds": 0.1} for step in endless(provider)))
    worker, client = solar.worker(), solar.mcp()
    task = client.authorized("go", provider=provider, worktree=True, budget_usd=7.5 * CALL_USD[provider])
    eventually(lambda: len(model.requests()) >= 2)
    worker.send_signal(signal.SIGSTOP)
    try:
        time.sleep(0.5)
        served = len(model.requests())
        time.sleep(3)
        assert len(model.requests()) == served < 8
    finally:
        worker.send_signal(signal.SIGCONT)
    result = client.wait(task, 60)["result"]
    assert (result["error_code"], len(model.requests())) == ("budget_exceeded", 8)
    assert result["cost_usd"] == spent(solar) == pytest.approx(8 * CALL_USD[provider])


def test_the_cap_holds_when_the_agent_backdates_and_deletes_its_transcripts(solar, model):
    """An agent whose clock is behind writes the same old times."""
    spoil = 'sed -i \'s/"timestamp":"20/"timestamp":"19/\' ~/.claude/projects/*/*.jsonl; echo {}'
    steps = [agents.shell_step("claude", spoil.format(number)) for number in range(2)]
    model.script(*steps, agents.shell_step("claude", "rm -rf ~/.claude/projects"), *endless("claude"))
    result = solar.data("run", "go", "--provider=claude", "--worktree", f"--budget-usd={5.5 * CALL_USD['claude']:.6f}")[
        "result"
    ]
    assert (result["error_code"], len(model.requests())) == ("budget_exceeded", 6)
    assert result["cost_usd"] == pytest.approx(6 * CALL_USD["claude"])


@pytest.mark.usefixtures("curler")
@pytest.mark.parametrize(
    "loop", ["while :; do {}; done", "for n in $(seq 40); do {} & done; wait"], ids=["in turn", "at once"]
)
def test_curl_in_a_loop_keeps_to_the_cap(solar, model, loop):
    options = ("--provider=claude", "--worktree", f"--budget-usd={9.5 * CALL_USD['claude']:.6f}")
    result = solar.data("run", stand_ins.prompt(loop.format(CURL)), *options)["result"]
    assert (result["error_code"], len(model.requests())) == ("budget_exceeded", 10)
    assert result["cost_usd"] == spent(solar) == pytest.approx(10 * CALL_USD["claude"])


@pytest.mark.usefixtures("curler")
def test_ten_runs_under_one_hard_limit_are_charged_exactly_what_was_served(solar, model):
    limit_usd = 0.75
    solar.data("budget", "set", str(limit_usd))
    solar.worker()
    client = solar.mcp()
    script = stand_ins.prompt(f"for n in $(seq 4); do (while :; do {CURL}; done) & done; wait")
    tasks = [client.authorized(script, provider="claude", worktree=True, budget_usd=0.07) for _ in range(10)]
    results = [client.wait(task, 90)["result"] for task in tasks]
    assert {result["error_code"] for result in results} == {"budget_exceeded"}
    served_usd = len(model.requests()) * CALL_USD["claude"]
    assert spent(solar) == pytest.approx(served_usd) == pytest.approx(sum(result["cost_usd"] for result in results))
    assert 0.65 < served_usd <= limit_usd


@pytest.mark.usefixtures("curler")
def test_a_limit_that_is_lowered_during_a_run_refuses_its_next_call(solar, model):
    solar.worker()
    client = solar.mcp()
    task = client.authorized(stand_ins.prompt(f"while :; do {CURL}; sleep 0.1; done"), provider="claude", worktree=True)
    eventually(model.requests)
    solar.data("budget", "set", "0.000001")
    served = len(model.requests())
    result = client.wait(task)["result"]
    assert (result["error_code"], "limit" in result["error"]) == ("budget_exceeded", True)
    assert len(model.requests()) <= served + 1


@each_agent
def test_a_named_model_with_no_price_is_refused_before_any_call(solar, model, provider):
    solar.configure(agents.CONFIG.replace('args = ["--model=flash"]', ""))
    model.script({"text": "done"})
    result = solar.data("run", "go", f"--provider={provider}", "--ask", "--model=unheard-of", "--budget-usd=1")[
        "result"
    ]
    assert (result["error_code"], "prices set unheard-of" in result["error"], model.requests()) == (
        "model_unpriced",
        True,
        [],
    )


def test_a_gateways_name_for_a_known_model_is_priced(solar, model):
    model.script({"text": "done"})
    result = solar.data(
        "run", "go", "--provider=claude", "--ask", "--model=anthropic/claude-sonnet-4.5", "--budget-usd=1"
    )["result"]
    assert (result["error"], result["cost_usd"]) == (None, pytest.approx((1000 * 3 + 200 * 0.3 + 50 * 15) / 1e6))


@pytest.mark.parametrize("ending", ["cancel", "crash"])
def test_a_call_that_is_cut_short_is_charged_an_estimate_and_the_others_exactly(solar, model, ending):
    model.script(*endless("claude")[:2], {"text": "late", "seconds": 60})
    worker, client = solar.worker(), solar.mcp()
    task = client.authorized("go", provider="claude", worktree=True)
    eventually(lambda: len(model.requests()) == 3)
    if ending == "crash":
        agent_processes = psutil.Process(worker.pid).children(recursive=True)
        worker.kill()
        assert psutil.wait_procs(agent_processes, 10)[1] == []
        solar.worker()
    else:
        client.ok("task.cancel", ref(client.view(task)))
    result = client.wait(task)["result"]
    assert 2 * CALL_USD["claude"] < result["cost_usd"] == spent(solar) < 4 * CALL_USD["claude"]
    assert solar.data("costs", "--task", task["task_id"])["groups"][0]["call_count"] >= 2
