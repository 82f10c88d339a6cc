"""Fixtures for a ledger on another machine: Solar's own server, a stand-in for Solwyn's, and clients of both."""

from contextlib import asynccontextmanager

import httpx
import keyring
import msgspec
import pytest
from keyring.backends import fail

from gateway.calls.call import Caller, Role
from gateway.operations import registry
from gateway.pipeline.pipeline import serve_pipeline
from gateway.server import listener
from shared.installation.home import Home
from shared.store import open_store
from tests.support import solwyn_api
from tests.support.in_process import ROLES, Gateway
from tests.support.team import Team


class Operator(Gateway):
    def within(self, project):
        return Caller(Role.OPERATOR, "cli", str(self.workspace), project)


@pytest.fixture(autouse=True)
def _no_credentials(monkeypatch):
    """No test finds a key of the machine's own."""
    monkeypatch.delenv("SOLAR_API_KEY", raising=False)
    keyring.set_keyring(fail.Keyring())


@pytest.fixture
async def team(tmp_path, clock):
    """`cheap` costs $1 in and $2 out by the million."""
    home, place = Home(tmp_path / "server"), listener.ListenAddress()
    with listener.listen(place) as bound:
        async with (
            open_store(home, clock) as store,
            serve_pipeline(home, store, Caller(Role.OPERATOR, "cli", str(tmp_path))) as pipeline,
            listener.serving(home, store, place, bound) as url,
            httpx.AsyncClient(base_url=url, trust_env=False, verify=False) as http,
        ):
            owner = Operator(pipeline, store, clock, tmp_path)
            await owner.ok("prices.set", {"provider": "acme", "model": "cheap", "input": 1, "output": 2})
            yield Team(url, owner, http)


@pytest.fixture
def connect(home, store, clock, tmp_path):
    @asynccontextmanager
    async def connected(url, channel="mcp", **more):
        async with serve_pipeline(
            home, store, Caller(ROLES[channel], channel, str(tmp_path), api_url=url, **more)
        ) as pipeline:
            yield Gateway(pipeline, store, clock, tmp_path)

    return connected


@pytest.fixture
async def api():
    async with solwyn_api.SolwynApi().serving() as serving:
        yield serving


@pytest.fixture
async def client(api, connect, monkeypatch):
    """Of `api`, with a key and its project."""
    monkeypatch.setenv("SOLAR_API_KEY", solwyn_api.KEY)
    async with connect(api.url, project=solwyn_api.PROJECT) as connected:
        yield connected


@pytest.fixture
def hurry(monkeypatch):
    def shorten(name):
        found = msgspec.structs.replace(registry.find(name, Role.OPERATOR), deadline_seconds=0.5)
        monkeypatch.setitem(registry._OPERATIONS, name, found)

    return shorten
