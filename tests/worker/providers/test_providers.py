import json
from contextlib import closing
from types import SimpleNamespace

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shared.base import clock, paths
from shared.installation.providers import AGENTS, RECORDS
from shared.spend.pricing import list_prices
from shared.spend.usage import Tokens
from shared.tasks.spec import Spec
from worker.base.output import Output
from worker.providers import PROVIDERS


def feed(name, *events, exit_code=0, stderr=b""):
    with closing(Output("/dev/null", echo=False)) as output:
        provider = PROVIDERS[name](SimpleNamespace(spec=Spec(name, "/", "normal", 1)), output, [])
        provider.on_stderr(stderr)
        for event in events:
            provider.on_stdout(event if isinstance(event, bytes) else json.dumps(event).encode() + b"\n")
        failure = provider.conclude(exit_code)
    return failure.code if failure else None, output.result, provider


def test_half_an_emoji_does_not_cost_the_answer():
    assert feed("claude", {"type": "result", "is_error": False, "result": "a\ud83d"})[:2] == (None, "a\ufffd")


def test_a_step_after_the_last_message_does_not_cost_the_answer():
    items = [{"type": "agent_message", "text": "done"}, {"type": "file_change", "changes": []}]
    events = [*({"type": "item.completed", "item": item} for item in items), {"type": "turn.completed", "usage": {}}]
    assert feed("codex", *events)[:2] == (None, "done")


def test_gemini_counts_cached_tokens_once_and_thinking_as_output():
    used = {"input_tokens": 1000, "cached": 800, "output_tokens": 50, "total_tokens": 1060}
    speech = [{"type": "message", "role": "assistant", "content": piece} for piece in ("o", "k")]
    _, text, gemini = feed("gemini", *speech, {"type": "result", "status": "success", "stats": {"models": {"m": used}}})
    assert (text, gemini.totals[0].tokens) == (
        "ok",
        Tokens(input_tokens=1000, cached_input_tokens=800, output_tokens=60),
    )


def test_antigravity_is_charged_for_this_runs_steps_under_the_model_that_it_names():
    init = {"event": "init", "conversation_id": "c", "init": {"model": "gemini-2.5-pro"}}
    step = {"event": "step_update", "step_update": {"state": "DONE", "usage": {"input_tokens": 5}}}
    result = {
        "status": "SUCCESS",
        "response": "ok",
        "usage": {"input_tokens": 900},
        "denied_actions": [{"action": "mcp"}],
    }
    code, text, agy = feed("agy", init, step, {"event": "result", "result": result})
    assert (code, text, agy.report.denied_tool_calls) == (None, "ok", ["mcp null"])
    assert [(call.model, call.tokens.input_tokens) for call in agy.totals] == [("gemini-2.5-pro", 5)]


def test_cursors_answer_is_its_last_message_and_its_model_has_its_makers_price():
    init = {"type": "system", "subtype": "init", "session_id": "s", "model": "Claude 4 Sonnet"}
    speech = [{"type": "assistant", "message": {"content": [{"text": text}]}} for text in ("Reading.", "Done.")]
    result = {"type": "result", "result": "Reading.Done.", "usage": {"inputTokens": 5}}
    _, text, cursor = feed("agent", init, *speech, result)
    assert (text, list_prices.rates("cursor", cursor.totals[0].model, None, 0, clock.now()).input) == ("Done.", 3)


def test_what_geminis_own_tools_feed_it_is_input():
    used = {"input": 1000, "output": 50, "tool": 5000, "total": 6050}
    call, _ = PROVIDERS["gemini"].transcripts.call_in({"type": "gemini", "id": "1", "tokens": used}, "c")
    assert call.tokens == Tokens(input_tokens=6000, output_tokens=50, tool_use_input_tokens=5000)


@pytest.mark.parametrize("name", AGENTS)
@pytest.mark.parametrize(
    ("complaint", "code"),
    [
        (b"Error: Authentication required", "provider_authentication"),
        ("You\u2019ve hit your usage limit.".encode(), "provider_usage_limit"),
        ("You're out of extra usage \u00b7 resets 4pm (UTC)".encode(), "provider_usage_limit"),
        (b"exceeded retry limit, last status: 429", "provider_usage_limit"),
        (b"Quota exceeded. Check your plan and billing details.", "provider_out_of_credit"),
        (b"API Error: 400 messages.429.content: 401 blocks are too many", "exit_status"),
        (b"Segmentation fault", "exit_status"),
    ],
)
def test_errors_are_sorted(name, complaint, code):
    assert feed(name, stderr=complaint, exit_code=1)[0] == code


@pytest.mark.parametrize("name", AGENTS)
def test_a_clean_exit_with_no_answer_is_a_failure(name):
    assert feed(name, b"not JSON\n")[0] == "empty_result"


KEYS = [
    "type",
    "subtype",
    "result",
    "message",
    "content",
    "text",
    "item",
    "usage",
    "modelUsage",
    "stats",
    "models",
    "error",
    "status",
    "response",
    "event",
    "step_update",
]
WORDS = [
    "result",
    "assistant",
    "message",
    "item.completed",
    "turn.completed",
    "agent_message",
    "text",
    "success",
    "\ud83d",
    "\0",
]
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(WORDS),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=4),
    max_leaves=8,
)


@given(st.sampled_from(AGENTS), st.lists(values | st.binary(), max_size=4))
def test_any_output_gives_an_answer_or_a_failure_that_can_be_stored(name, events):
    code, text, provider = feed(name, *events)
    assert code or text
    assert b"\\u0000" not in msgspec.json.encode((text, provider.report, provider.totals))


def test_each_provider_has_both_a_record_and_a_class():
    assert PROVIDERS.keys() == RECORDS.keys()


@pytest.mark.parametrize("name", AGENTS)
def test_an_agents_own_settings_folder_is_hidden_from_copies(name):
    assert paths.is_hidden_name(PROVIDERS[name].home_names[0])


def test_a_second_refused_login_stops_the_run():
    refused = {"type": "system", "subtype": "api_retry", "error": "authentication_failed"}
    assert feed("claude", refused)[2].fatal_failure is None
    assert feed("claude", refused, refused)[2].fatal_failure.code == "provider_authentication"
