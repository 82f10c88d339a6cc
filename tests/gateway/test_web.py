"""The connections of `solar serve` and the console: none may stay for ever, or keep others out."""

import resource
import socket
import ssl
import subprocess
from contextlib import ExitStack, asynccontextmanager, suppress

import anyio
import httpx
import pytest
from starlette.responses import Response

from gateway import web
from tests.support.installation import SOLAR

REQUEST = b"GET / HTTP/1.1\r\nHost: solar\r\n\r\n"


@asynccontextmanager
async def serving(app):
    with socket.create_server(("127.0.0.1", 0)) as listener, anyio.fail_after(30):
        async with web.serving(app, listener):
            yield listener.getsockname()


async def trickle_until_closed(stream, data):
    with suppress(anyio.BrokenResourceError, anyio.EndOfStream):
        while True:
            if data:
                await stream.send(data)
            with anyio.move_on_after(0.02):
                await stream.receive()


@pytest.mark.anyio
@pytest.mark.parametrize("trickled", [b"", b"x"])
@pytest.mark.parametrize(("first", "limit"), [(b"", "FIRST_REQUEST_SECONDS"), (REQUEST, "KEEP_ALIVE_SECONDS")])
async def test_a_connection_that_never_completes_a_request_is_closed(monkeypatch, first, limit, trickled):
    monkeypatch.setattr(web, limit, 0.2)
    async with serving(Response()) as address, await anyio.connect_tcp(*address) as stream:
        await stream.send(first + b"GET /")
        with anyio.move_on_after(8) as patience:
            await trickle_until_closed(stream, trickled)
    assert not patience.cancelled_caught


@pytest.mark.anyio
async def test_a_full_server_closes_an_idle_connection_and_never_one_that_it_is_answering(monkeypatch):
    monkeypatch.setattr(web, "_MOST_CONNECTIONS", 2)
    asked, may_answer = anyio.Event(), anyio.Event()

    async def app(scope, receive, send):
        if not asked.is_set():
            asked.set()
            await may_answer.wait()
        await Response()(scope, receive, send)

    async with serving(app) as address, await anyio.connect_tcp(*address) as busy:
        await busy.send(REQUEST)
        await asked.wait()
        async with await anyio.connect_tcp(*address) as idle, await anyio.connect_tcp(*address) as late:
            await late.send(REQUEST)
            assert b"200 OK" in await late.receive()
            with pytest.raises((anyio.EndOfStream, anyio.BrokenResourceError)):
                await idle.receive()
        may_answer.set()
        assert b"200 OK" in await busy.receive()


@pytest.fixture
def descriptors():
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(before[0], 2048), before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


@pytest.mark.full
@pytest.mark.parametrize("command", ["serve", "serve --tls-cert=both.pem", "console"])
def test_it_answers_beside_1100_idle_connections_with_1024_descriptors(solar, descriptors, command):
    tls = ssl.create_default_context()
    if "tls" in command:
        make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=solar -addext subjectAltName=IP:127.0.0.1"
        certificate = solar.workspace / "both.pem"
        certificate.write_bytes(subprocess.run([*make.split(), "-keyout", "-"], check=True, capture_output=True).stdout)
        tls.load_verify_locations(certificate)
    limited = f"ulimit -n 1024; exec {SOLAR} {command} --port=0"
    process = solar.spawn("-c", limited, program="sh", stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    url = httpx.URL(process.stdout.readline().decode().strip())
    page = url if command == "console" else url.join("/health")
    with ExitStack() as idle, httpx.Client(trust_env=False, verify=tls, follow_redirects=True, timeout=30) as client:
        for _ in range(1100):
            idle.enter_context(socket.create_connection((url.host, url.port)))
        assert client.get(page).status_code == 200
    process.terminate()
    complaints = process.communicate(timeout=30)[1].decode()
    assert (process.returncode, complaints.count("All 768 connections are taken")) == (0, 1)
    assert "Traceback" not in complaints
