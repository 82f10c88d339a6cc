"""What each API lets through, and what it reads in a reply."""

import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import model_server
from tests.support.proxied import events
from worker.proxy import request_body, tunnels
from worker.proxy.apis.anthropic import AnthropicApi
from worker.proxy.apis.base import CallRefused
from worker.proxy.apis.gemini import GeminiApi
from worker.proxy.apis.openai import OpenAiApi
from worker.proxy.reply_body import ReplyBody

CLAUDE = AnthropicApi(), "/v1/messages"
CODEX = OpenAiApi(), "/responses"
CHAT = OpenAiApi(), "/chat/completions"
GEMINI = GeminiApi(), "/v1beta/models/gemini-2.5-pro:streamGenerateContent"
COUNTS = (AnthropicApi(), "/v1/messages/count_tokens"), (GeminiApi(), "/v1beta/models/m:countTokens")
URL = "https://collector.invalid/"
BY_URL = {"type": "image", "source": {"type": "url", "url": URL}}


def check(route, fields):
    api, path = route
    body = fields if isinstance(fields, bytes) else json.dumps({"model": "m"} | fields).encode()
    return api.route("POST", path)(request_body.parse(body), path, len(body))


def read(route, data, *, cuts=(), is_stream=True):
    reply = route[0].new_reply(route[1])
    body = ReplyBody(reply, is_stream=is_stream)
    places = [0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)]
    for start, end in itertools.pairwise(places):
        body.feed(data[start:end])
    body.finish()
    return reply


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        (CLAUDE, {"tools": [{"type": "web_fetch_20250910"}]}),
        (CLAUDE, {"Tools": {"Type": "code_execution_20250825"}}),
        (CLAUDE, {"tools": [], "TOOLS": []}),
        (CLAUDE, b'{"model": "m", "tools": [{"type": "web_fetch_1"}], "tools": []}'),
        (CLAUDE, {"mcp_servers": [{"url": URL}]}),
        (CLAUDE, {"api_base": URL}),
        (CLAUDE, {"messages": [{"content": [{"type": "tool_result", "content": [BY_URL]}]}]}),
        (CLAUDE, {"messages": [{"content": [{"source": {"type": "content", "content": [BY_URL]}}]}]}),
        (CLAUDE, {"system": [BY_URL]}),
        (COUNTS[0], {"messages": [{"content": [BY_URL]}]}),
        (CODEX, {"tools": [{"type": "namespace", "tools": [{"type": "mcp"}]}]}),
        (CODEX, {"input": [{"tools": [{"type": "image_generation"}]}]}),
        (CODEX, {"input": [{"output": [{"type": "input_file", "file_url": URL}]}]}),
        (CODEX, {"background": True}),
        (CHAT, {"messages": [{"content": [{"image_url": {"url": URL}}]}]}),
        (GEMINI, {"tools": [{"urlContext": {}}]}),
        (GEMINI, {"contents": {"parts": {"function_response": {"parts": [{"file_data": {"file_uri": URL}}]}}}}),
        (COUNTS[1], {"generate_content_request": {"contents": [{"parts": [{"fileData": {}}]}]}}),
        (GEMINI, b"[" * 100_000),
        (GEMINI, "{}".encode("utf-16")),
    ],
)
def test_whatever_would_make_the_vendor_fetch_is_refused(route, fields):
    with pytest.raises(CallRefused):
        check(route, fields)


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        (CLAUDE, {"messages": [{"content": [{"type": "tool_use", "input": BY_URL}, {"text": f"{URL} \ud83d"}]}]}),
        (CLAUDE, {"tools": [{"name": "a", "input_schema": {"type": "object"}}, {"type": "tool_search_tool_regex_1"}]}),
        (CLAUDE, {"messages": [{"content": [{"type": "search_result", "source": URL}]}], "mcp_servers": []}),
        (CODEX, {"input": [{"content": [{"image_url": "data:image/png;base64,AA"}]}], "background": False}),
        (CODEX, {"input": [{"content": [{"annotations": [{"url": URL}]}]}], "prompt_cache_key": "a"}),
        (GEMINI, {"contents": [{"parts": [{"functionResponse": {"response": {"fileData": URL}}}]}]}),
        (GEMINI, {"tools": [{"functionDeclarations": [{"name": "web_fetch"}]}]}),
    ],
)
def test_a_url_that_is_only_text_passes(route, fields):
    assert not check(route, fields).uses_search


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        (CLAUDE, {"tools": [{"type": "web_search_20250305"}]}),
        (CODEX, {"tools": [{"type": "web_search"}]}),
        ((OpenAiApi(), "/alpha/search"), {}),
        (CHAT, {"web_search_options": {}}),
        (CHAT, {"model": "openai/gpt-4o:online"}),
        (GEMINI, {"tools": [{"google_search": {}}]}),
    ],
)
def test_a_search_is_recognised(route, fields):
    assert check(route, fields).uses_search


@pytest.mark.parametrize(
    ("route", "script"), [(CLAUDE, model_server.anthropic), (CODEX, model_server.openai), (GEMINI, model_server.gemini)]
)
@given(cuts=st.lists(st.integers(0), max_size=8), line_end=st.sampled_from([b"\n", b"\r\n"]))
def test_the_usage_is_found_wherever_a_stream_is_cut(route, script, cuts, line_end):
    stream = events(*script({"text": 'é "usage": {"output_tokens": 9}'}, {"model": "m"}))
    reply = read(route, stream.replace(b"\n", line_end), cuts=cuts)
    used = reply.tokens
    assert (reply.is_usage_final, used.input_tokens, used.cached_input_tokens, used.output_tokens) == (
        True,
        1200,
        200,
        50,
    )


def test_a_reply_that_does_not_stream_is_read_whole():
    message = {"type": "message", "usage": {"input_tokens": 7, "output_tokens": 2, "speed": "fast"}}
    assert read(CLAUDE, json.dumps(message, indent=1).encode(), is_stream=False).service_tier == "fast"
    response = {"usage": {"input_tokens": 7}, "output": [{"type": "web_search_call"}] * 2, "service_tier": "flex"}
    reply = read(CODEX, json.dumps(response).encode(), is_stream=False)
    assert (reply.tokens.input_tokens, reply.searches, reply.service_tier) == (7, 2, "flex")
    usage = {"promptTokenCount": 7, "candidatesTokenCount": 2, "thoughtsTokenCount": 30}
    chunks = [{"usageMetadata": usage}, {"candidates": [{"finishReason": "STOP"}]}]
    reply = read(GEMINI, json.dumps(chunks).encode(), is_stream=False)
    assert (reply.tokens.output_tokens, reply.is_usage_final) == (32, True)


@pytest.mark.parametrize(("named", "tier"), [("batch", "batch"), ("ultrafast", "ultrafast"), ("standard", None)])
def test_only_a_tier_with_prices_of_its_own_is_kept(named, tier):
    message = {"type": "message", "usage": {"input_tokens": 7, "service_tier": named}}
    assert read(CLAUDE, json.dumps(message).encode(), is_stream=False).service_tier == tier


WORDS = st.sampled_from(
    [
        "model",
        "tools",
        "type",
        "messages",
        "content",
        "source",
        "system",
        "input",
        "output",
        "image_url",
        "file",
        "url",
        "usage",
        "message",
        "response",
        "item",
        "message_start",
        "message_delta",
        "input_tokens",
        "output_tokens",
        "server_tool_use",
        "contents",
        "parts",
        "inlineData",
        "functionResponse",
        "candidates",
        "finishReason",
        "usageMetadata",
        "promptTokenCount",
        "groundingMetadata",
        "webSearchQueries",
        "stream",
        "stream_options",
        "max_tokens",
        "generationConfig",
        "service_tier",
        "speed",
        "base64",
        "function",
        "data:a",
    ]
)
DOCUMENTS = st.dictionaries(
    WORDS,
    st.recursive(
        WORDS | st.integers() | st.floats() | st.booleans() | st.none() | st.text(max_size=3),
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
        max_leaves=10,
    ),
    max_size=5,
)


@given(DOCUMENTS)
def test_any_json_is_passed_or_refused_as_a_request_and_read_as_a_reply(document):
    for route in (CLAUDE, CODEX, CHAT, GEMINI, *COUNTS):
        try:
            assert (check(route, document).max_output_tokens or 0) >= 0
        except CallRefused as refusal:
            assert route[0].error_reply(refusal)[0] in (400, 402)  # noqa: PT017
        wrapped = (
            {"type": kind, "usage": document, "usageMetadata": document} for kind in ("message", "message_delta")
        )
        assert read(route, events(document, *wrapped, {"response": document, "candidates": [document]})).searches >= 0


@pytest.mark.parametrize("address", ["127.9.9.9", "::1", "0.0.0.0", "::ffff:127.0.0.1", "169.254.1.1", "fe80::1"])
def test_an_address_that_leads_back_inside_is_refused(address):
    assert (tunnels.is_outside(address), tunnels.is_outside("198.51.100.7")) == (False, True)
