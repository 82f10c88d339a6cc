import json

import pytest

from shared.base import clock
from shared.spend.usage import Tokens
from tests.support.repositories import write
from worker.providers import PROVIDERS
from worker.spend.transcript_reader import TranscriptReader


def now():
    return clock.to_datetime(clock.now()).isoformat()


def claude_entry(call_id, output, stop_reason, timestamp=None):
    usage = {
        "input_tokens": 10,
        "cache_read_input_tokens": 20,
        "cache_creation_input_tokens": 30,
        "output_tokens": output,
    }
    usage["cache_creation"] = {"ephemeral_1h_input_tokens": 25}
    message = {"id": call_id, "model": "m", "usage": usage, "stop_reason": stop_reason}
    return json.dumps({"type": "assistant", "timestamp": timestamp or now(), "message": message}) + "\n"


def test_each_of_this_runs_calls_is_read_once_and_only_when_it_has_ended(tmp_path):
    tail = TranscriptReader(PROVIDERS["claude"].transcripts, tmp_path, clock.now())
    write(
        tmp_path,
        {"p/c.jsonl": claude_entry("old", 5, "end_turn", "2020-01-01T00:00:00Z") + claude_entry("a", 1, None)},
    )
    assert tail.read("c") == []
    with (tmp_path / "p/c.jsonl").open("a", buffering=1) as file:
        file.write(claude_entry("a", 50, "tool_use") * 2 + '{"tokens": [\n' + claude_entry("b", 7, None))
        (call,) = tail.read("c")
    parts = {"cached_input_tokens": 20, "cache_creation_5m_tokens": 5, "cache_creation_1h_tokens": 25}
    assert call.tokens == Tokens(input_tokens=60, output_tokens=50, **parts)
    assert [call.id for call in tail.read("c", is_last=True)] == ["b"]


def stand_in(solar, provider, script):
    write(solar.user_home, {"agent": f"#!/bin/sh\n{script}\n"})
    solar.configure(f"[providers.{provider}]\ncommand = ['{solar.user_home}/agent']")


def says(*events):
    return "\n".join(f"echo '{json.dumps(event)}'" for event in events)


def test_codex_counts_cached_tokens_inside_its_input(solar):
    solar.data("prices", "set", "m", "--provider=openai", "--input=2", "--output=8", "--cache-read=0.20")
    answer = {"type": "item.completed", "item": {"type": "agent_message", "text": "done"}}
    stand_in(
        solar,
        "codex",
        says(answer, {"type": "turn.completed", "usage": {"input_tokens": 1000, "cached_input_tokens": 800}}),
    )
    assert solar.data("run", "go", "--provider=codex", "--model=m")["result"]["cost_usd"] == 0.00056


def test_what_the_totals_have_beyond_the_transcript_is_charged_too_and_nothing_twice(solar):
    solar.data("prices", "set", "m", "--provider=claude", "--input=0", "--output=1000")
    write(solar.user_home, {".claude/projects/p/c.jsonl": claude_entry("a", 50, "end_turn", "2100-01-01T00:00:00Z")})
    totals = {"m[1m]": {"outputTokens": 50}, "claude-haiku-4-5": {"outputTokens": 1000}}
    result = {"type": "result", "is_error": False, "result": "done", "model_usage_since_last_result": totals}
    stand_in(solar, "claude", says({"type": "system", "subtype": "init", "session_id": "c"}, result))
    assert solar.data("run", "go", "--provider=claude")["result"]["cost_usd"] == 0.055


@pytest.mark.parametrize(
    ("script", "cost", "basis"),
    [
        (says({"type": "result", "is_error": False, "result": "done"}), 2, "estimate_rest_of_hold"),
        ("echo unknown option >&2; exit 2", 0, "estimate_at_list_price"),
    ],
)
@pytest.mark.full
def test_an_agent_that_leaves_no_usage_is_charged_its_hold_if_it_did_any_work(solar, script, cost, basis):
    stand_in(solar, "claude", script)
    waited = solar.data("run", "go", "--provider=claude", "--budget-usd=2")
    result = waited["result"]
    assert result["task_cost_usd"] == cost
    assert (result["cost_usd"], result["cost_basis"], solar.data("budget")["spent_usd"]) == (cost, basis, cost)
    assert solar.data("budget", "withdraw-estimate", waited["task_id"])["withdrawn_usd"] == cost
    assert solar.data("budget")["spent_usd"] == 0


def test_a_run_with_a_budget_is_stopped_if_its_calls_cannot_be_counted(solar):
    step = {"type": "item.started", "item": {"type": "command_execution", "command": "true"}}
    stand_in(solar, "codex", says({"type": "thread.started", "thread_id": "t"}, step, step, step) + "\nsleep 100")
    assert solar.data("run", "go", "--provider=codex", "--budget-usd=2")["result"]["error_code"] == "usage_unreadable"
