"""Calls through the real proxy and ledger, to a scripted upstream server."""

import json
import logging
import random
import tracemalloc

import anyio
import httpx
import pytest

from tests.support import model_server
from tests.support.proxied import KEY, events, exchange_raw, proxied
from worker.proxy.apis.anthropic import AnthropicApi
from worker.proxy.apis.openai import OpenAiApi
from worker.spend import call_log

pytestmark = [pytest.mark.anyio, pytest.mark.only_on("sqlite")]

PATH = "/v1/messages"
REQUEST = {"model": "claude-sonnet-4-5", "max_tokens": 1000, "messages": [{"role": "user", "content": "Hello"}]}
REPLY = list(model_server.anthropic({"text": "Hi"}, REQUEST))
CALL_USD = (1000 * 3 + 200 * 0.3 + 50 * 15) / 1e6


@pytest.fixture
def opening(gateway):
    return lambda **options: proxied(gateway, AnthropicApi(), **options)


async def charged(gateway, count):
    with anyio.fail_after(10):
        while len(found := (await gateway.ok("list_cost_events"))["items"]) < count:
            await anyio.sleep(0.01)
    return found


async def test_a_call_goes_on_unchanged_under_the_real_key_and_is_charged_with_its_latency(gateway, opening):
    async with opening() as run:
        run.upstream.parts = [events(*REPLY)]
        sent = {"anthropic-beta": "a", "accept-encoding": "gzip", "x-portkey-custom-host": "elsewhere", "cookie": "c"}
        body = json.dumps(REQUEST, indent=1).encode()
        reply = await run.http.post(f"{PATH}?beta=true&key=another", content=body, headers=sent)
        ((head, forwarded),) = run.upstream.requests
        assert (reply.content, head.target, forwarded) == (events(*REPLY), b"/base/v1/messages?beta=true", body)
        headers = {name.decode(): value.decode() for name, value in head.headers}
        assert headers.items() >= {"x-api-key": KEY, "x-team": "search", "anthropic-beta": "a"}.items()
        assert (headers["accept-encoding"], headers.keys() & {"x-portkey-custom-host", "cookie"}) == ("identity", set())
        (event,) = await charged(gateway, 1)
    assert (event["cost"], event["status"], event["latency_ms"] > 0) == (pytest.approx(CALL_USD), "success", True)


async def test_a_reply_is_passed_on_while_it_streams(opening):
    async with opening() as run:
        run.upstream.parts = [events(*REPLY[:3]), rest := anyio.Event(), events(*REPLY[3:])]
        async with run.http.stream("POST", PATH, json=REQUEST) as reply:
            async for _ in reply.aiter_raw():
                rest.set()
        assert run.budget.calls[0].tokens.output_tokens == 50


@pytest.mark.parametrize(("closes_when_idle", "connections"), [(False, 1), (True, 3)])
async def test_a_connection_is_kept_unless_the_server_has_closed_it(opening, closes_when_idle, connections):
    async with opening() as run:
        run.upstream.parts, run.upstream.closes_when_idle = [events(*REPLY)], closes_when_idle
        for _ in range(3):
            assert (await run.http.post(PATH, json=REQUEST)).status_code == 200
            await anyio.sleep(0.02)
        assert run.upstream.connections == connections


async def test_a_broken_stream_is_charged_its_input_and_an_estimate_of_its_output(gateway, opening):
    words = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "word" * 400}}
    async with opening() as run:
        run.upstream.parts = [events(REPLY[0], words), None]
        with pytest.raises(httpx.RemoteProtocolError):
            await run.http.post(PATH, json=REQUEST)
        (call,) = run.budget.calls
        assert (call.tokens.input_tokens, call.tokens.is_estimated, call.has_failed) == (1200, True, True)
        assert 400 <= call.tokens.output_tokens < 500
        assert (await charged(gateway, 1))[0]["cost"] > CALL_USD


async def test_a_call_is_on_the_disk_while_it_is_in_flight_and_its_true_usage_replaces_that(opening):
    async with opening() as run:
        run.upstream.parts = [events(REPLY[0]), rest := anyio.Event(), events(*REPLY[1:])]
        async with run.http.stream("POST", PATH, json=REQUEST) as reply:
            assert [call.tokens.is_estimated for call in call_log.read(run.log)] == [True]
            rest.set()
            await reply.aread()
        assert call_log.read(run.log) == run.budget.calls


async def test_an_error_is_passed_on_without_the_key_and_costs_nothing(gateway, opening):
    async with opening() as run:
        run.upstream.status, run.upstream.parts = 401, [f"{KEY} is not valid".encode()]
        reply = await run.http.post(PATH, json=REQUEST)
        assert (reply.status_code, reply.text) == (401, "[hidden] is not valid")
        (event,) = await charged(gateway, 1)
    assert (event["cost"], event["status"]) == (0, "error")


async def test_a_request_whose_input_alone_would_pass_the_cap_is_not_sent(opening):
    long = REQUEST | {"messages": [{"role": "user", "content": "word" * 100_000}]}
    image = {"type": "image", "source": {"type": "base64", "data": "AAAA" * 100_000}}
    async with opening(budget_usd=0.1) as run:
        run.upstream.parts = [events(*REPLY)]
        assert (await run.http.post(PATH, json=REQUEST | {"messages": [{"content": [image]}]})).status_code == 200
        refusal = await run.http.post(PATH, json=long)
        assert (refusal.status_code, refusal.json()["error"]["type"]) == (402, "billing_error")
        assert (len(run.upstream.requests), run.stop_switch.reason.code) == (1, "budget_exceeded")


@pytest.mark.parametrize(("budget_usd", "at_once"), [(0.02, 2), (1, 8)])
async def test_calls_in_flight_count_at_their_worst_and_the_others_wait_for_them(opening, budget_usd, at_once):
    async with opening(budget_usd=budget_usd) as run, anyio.create_task_group() as tasks:
        run.upstream.parts = [go_on := anyio.Event(), events(*REPLY)]
        for _ in range(8):
            tasks.start_soon(lambda: run.http.post(PATH, json=REQUEST))
        await anyio.sleep(0.3)
        assert (len(run.upstream.requests), run.stop_switch.reason) == (at_once, None)
        go_on.set()
    assert len(run.budget.calls) == min(8, int(budget_usd / CALL_USD) + 1)


async def test_a_hard_limit_on_one_model_refuses_only_that_model(gateway, operator, opening):
    rule = {
        "type": "scoped_budget",
        "scope": "model",
        "match": "claude-sonnet-4-5",
        "limit": 0.001,
        "mode": "hard_deny",
    }
    await operator.ok("budget.rule.add", {"condition": rule})
    async with opening() as run:
        run.upstream.parts = [events(*REPLY)]
        assert (await run.http.post(PATH, json=REQUEST)).status_code == 200
        await charged(gateway, 1)
        run.upstream.parts = [events(*model_server.anthropic({"text": "Hi"}, {"model": "claude-haiku-4-5"}))]
        assert (await run.http.post(PATH, json=REQUEST | {"model": "claude-haiku-4-5"})).status_code == 200
        assert (await run.http.post(PATH, json=REQUEST)).status_code == 402


async def test_a_chat_is_made_to_report_its_usage(gateway):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 400}}
    async with proxied(gateway, OpenAiApi(), "codex") as run:
        run.upstream.parts = [events({"usage": None}, {"model": "gpt-4o", "usage": usage}), b"data: [DONE]\n\n"]
        await run.http.post("/chat/completions", json={"model": "gpt-4o", "stream": True, "messages": []})
        assert json.loads(run.upstream.requests[0][1])["stream_options"] == {"include_usage": True}
        assert (await charged(gateway, 1))[0]["cost"] == pytest.approx((600 * 2.5 + 400 * 1.25 + 100 * 10) / 1e6)


@pytest.mark.parametrize(
    ("method", "path", "headers", "status"),
    [
        ("POST", PATH, {"x-api-key": "another"}, 402),
        ("POST", PATH, {"authorization": "Bearer another"}, 402),
        ("POST", "/v1/files", {}, 404),
        ("POST", "/v1/messages/batches", {}, 404),
        ("POST", "/v1/messages%2f..%2ffiles", {}, 404),
        ("DELETE", PATH, {}, 404),
    ],
)
async def test_only_listed_paths_under_the_runs_own_credential_are_forwarded(opening, method, path, headers, status):
    async with opening() as run:
        assert (await run.http.request(method, path, json=REQUEST, headers=headers)).status_code == status
        assert (run.upstream.requests, run.stop_switch.reason) == ([], None)


async def test_memory_does_not_grow_with_the_length_of_a_reply(opening):
    async with opening() as run:
        words = REPLY[2] | {"delta": {"type": "text_delta", "text": "word" * 1000}}
        run.upstream.parts = [events(REPLY[0]), *[events(*[words] * 20)] * 1000, events(*REPLY[3:])]
        tracemalloc.start()
        try:
            async with run.http.stream("POST", PATH, json=REQUEST) as reply:
                size = sum([len(part) async for part in reply.aiter_raw()])
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert size > 80_000_000 > 4 * peak


async def test_no_mangled_request_breaks_the_proxy_or_passes_without_the_credential(opening, caplog):
    dice = random.Random(0)
    body = json.dumps(REQUEST).encode()
    templates = [
        b"POST /v1/messages HTTP/1.1\r\nhost: a\r\nx-api-key: wrong\r\ncontent-length: %d\r\n\r\n%s"
        % (len(body), body),
        b"POST /v1/messages HTTP/1.1\r\nhost: a\r\ntransfer-encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n\r\n",
        b"CONNECT refused.invalid:443 HTTP/1.1\r\nhost: a\r\n\r\nearly",
        b"GET http://me:pass@[::1]:81/a?b#c HTTP/1.0\r\nexpect: 100-continue\r\n\r\n",
        b"HEAD /api/hello HTTP/1.1\r\nhost: a\r\n\r\nGET * HTTP/1.1\r\nhost: a\r\n\r\n",
    ]
    async with opening() as run:
        for _ in range(400):
            data = bytearray(dice.choice(templates))
            for _ in range(dice.randrange(4)):
                place = dice.randrange(len(data))
                data[place : place + dice.randrange(3)] = dice.choice(
                    [b"\r\n", b":", b"[", b" ", b"9", dice.randbytes(2)]
                )
            answer = await exchange_raw(run.port, bytes(data))
            assert not answer.startswith(b"HTTP/1.1 2")
        run.upstream.parts = [events(*REPLY)]
        assert (await run.http.post(PATH, json=REQUEST)).status_code == 200
        assert len(run.upstream.requests) == 1
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []


async def test_a_listener_that_other_programs_can_reach_asks_for_the_runs_password(opening):
    async with opening(password="made-up") as run:
        connect = b"CONNECT refused.invalid:443 HTTP/1.1\r\nhost: a\r\n%s\r\n"
        assert (await exchange_raw(run.port, connect % b"")).startswith(b"HTTP/1.1 407")
        with_password = connect % b"proxy-authorization: Basic c29sYXI6bWFkZS11cA==\r\n"
        assert (await exchange_raw(run.port, with_password)).startswith(
            b"HTTP/1.1 403 Solar's sandbox refused refused.invalid"
        )
        assert run.refused_hosts == ["refused.invalid"]
