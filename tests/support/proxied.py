"""A run's real proxy and budget in this process, between a plain HTTP client and a scripted upstream server."""

import json
import socket
from contextlib import AsyncExitStack, asynccontextmanager

import anyio
import h11
import httpx
from anyio.abc import SocketListener

from shared.base.concurrency import background
from shared.spend.pricing import list_prices
from shared.tasks.runs import metering, runs
from worker.base.stop_switch import StopSwitch
from worker.logins.access import ModelKey
from worker.logins.keys import HiddenKey
from worker.proxy.dialer import Dialer
from worker.proxy.model_calls import ModelRelay
from worker.proxy.server import Proxy
from worker.proxy.tunnels import Tunnels
from worker.proxy.upstream import Endpoint, Upstream
from worker.proxy.wire import CONNECTION_ERRORS, HttpConnection
from worker.spend.run_budget import RunBudget

KEY = "made-up-real-key"


def events(*documents):
    return "".join(f"data: {json.dumps(document)}\n\n" for document in documents).encode()


class ScriptedUpstream:
    """Answers each request with `status` and `parts`.

    A part that is None drops the connection, and an event is awaited.
    """

    def __init__(self):
        self.status, self.content_type, self.parts = 200, "text/event-stream", []
        self.requests, self.connections = [], 0
        self.closes_when_idle = False

    async def serve(self, stream):
        self.connections += 1
        connection = HttpConnection(stream, h11.SERVER)
        async with stream:
            try:
                while await self._answer(connection) and connection.start_next_exchange() and not self.closes_when_idle:
                    pass
            except CONNECTION_ERRORS:
                pass

    async def _answer(self, connection):
        head = await connection.receive_request()
        self.requests.append((head, await connection.receive_body(2**26)))
        await connection.send(h11.Response(status_code=self.status, headers=[("content-type", self.content_type)]))
        for part in self.parts:
            if part is None:
                return False
            await (part.wait() if isinstance(part, anyio.Event) else connection.send(h11.Data(part)))
        await connection.send(h11.EndOfMessage())
        return True


class Proxied:
    def __init__(self):
        self.upstream = ScriptedUpstream()
        self.stop_switch = StopSwitch()
        self.refused_hosts = []


async def _listen(stack):
    bound = socket.create_server(("127.0.0.1", 0))
    return await stack.enter_async_context(await SocketListener.from_socket(bound)), bound.getsockname()[1]


@asynccontextmanager
async def proxied(gateway, api, provider="claude", *, password=None, hosts=(), allows_search=False, **fields):
    run = Proxied()
    run.task, run.claim = await gateway.active(provider=provider, **fields)
    store, run_id = gateway.store, run.claim.run_id
    await list_prices.load()
    spec = (await store.read(runs.claimed_task, run.claim)).spec
    run.log = gateway.workspace / "calls.jsonl"
    run.budget = RunBudget(
        store, run_id, spec, await store.read(metering.get_allowance, run_id), run.log, run.stop_switch
    )

    async def screen(body):
        pass

    async with AsyncExitStack() as stack:
        (upstream_listener, run.upstream_port), (listener, run.port) = await _listen(stack), await _listen(stack)
        endpoint = Endpoint(api, f"http://127.0.0.1:{run.upstream_port}/base", {"x-team": "search"})
        upstream = Upstream(endpoint, Dialer({}))
        stack.push_async_callback(upstream.aclose)
        key = HiddenKey(ModelKey(headers=("x-api-key",), value=KEY), {}, print)
        run.headers = {"x-api-key": key.placeholder}
        proxy = Proxy(Tunnels(hosts, Dialer({}), run.refused_hosts.append), password)
        proxy.model = ModelRelay(
            endpoint,
            upstream,
            key,
            run.budget,
            screen=screen,
            on_refusal=str,
            on_status=lambda *reply: None,
            allows_search=allows_search,
        )
        tasks = await stack.enter_async_context(background())
        tasks.start_soon(upstream_listener.serve, run.upstream.serve)
        tasks.start_soon(proxy.serve, listener)
        tasks.start_soon(run.budget.keep_charging)
        run.http = await stack.enter_async_context(
            httpx.AsyncClient(
                base_url=f"http://127.0.0.1:{run.port}", headers=run.headers, trust_env=False, verify=False
            )
        )
        yield run


async def exchange_raw(port, data):
    """Send bytes, and return all that comes back before the proxy closes the connection."""
    received = b""
    async with await anyio.connect_tcp("127.0.0.1", port) as stream:
        try:
            await stream.send(data)
            await stream.send_eof()
            async for part in stream:
                received += part
        except CONNECTION_ERRORS:
            pass
    return received
