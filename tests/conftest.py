import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack

import anyio
import pytest
from hypothesis import HealthCheck, settings

from gateway.calls.call import Caller
from gateway.pipeline.pipeline import serve_pipeline
from shared.installation.home import Home
from shared.store import open_store
from tests.support import postgres
from tests.support.agents import Model
from tests.support.bot_api import BotApi
from tests.support.confined import Agent
from tests.support.in_process import ROLES, Clock, Gateway
from tests.support.installation import Installation
from tests.support.ledger import Ledger
from tests.support.outside import Outside
from tests.support.relay import relaying
from tests.support.released import Released

pytest_plugins = ["tests.support.remote_ledger"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

DATABASES = {"sqlite": "sqlite", "postgresql": pytest.param("postgresql", marks=pytest.mark.full)}


def pytest_configure(config):
    config.addinivalue_line("markers", "only_on(*databases): run on these of `sqlite` and `postgresql`")


def pytest_generate_tests(metafunc):
    """A test that uses the store runs on both databases. The skill index is no part of it."""
    if only := metafunc.definition.get_closest_marker("only_on"):
        metafunc.parametrize("database", [DATABASES[name] for name in only.args])
    elif {"store", "database"} <= set(metafunc.fixturenames) and metafunc.definition.path.parent.name != "library":
        metafunc.parametrize("database", DATABASES.values())


def pytest_collection_modifyitems(items):
    """A simulation's first seed or short form runs its statements on PostgreSQL. The rest would only repeat them."""

    def is_repeat(item):
        given = item.callspec.params if hasattr(item, "callspec") else {}
        is_long = given.get("seed") or len(list(item.iter_markers("full"))) > 1
        return given.get("database") == "postgresql" and is_long and not item.get_closest_marker("only_on")

    items[:] = itertools.filterfalse(is_repeat, items)


@pytest.fixture
def anyio_backend():
    return "asyncio", {"use_uvloop": True}


@pytest.fixture
def solar(tmp_path):
    installation = Installation(tmp_path.resolve())
    with installation.cleanup:
        yield installation


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    return Released(tmp_path_factory.mktemp("released"))


@pytest.fixture
def machines(tmp_path, url):
    """Makes installations that share a database. Their workspace is one folder, as if each had it at the same path."""
    numbers = itertools.count()
    (workspace := tmp_path.resolve() / "workspace").mkdir()
    with ExitStack() as stack:

        def another(toml="", url=url):
            installation = Installation(tmp_path.resolve() / f"machine-{next(numbers)}")
            installation.workspace = workspace
            stack.enter_context(installation.cleanup)
            return installation.share(url, toml)

        yield another


@pytest.fixture
def relay(server):
    with relaying(server) as relay:
        yield relay


@pytest.fixture
def telegram(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with BotApi().serving() as api:
        yield api


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    async def migrate(url):
        async with open_store(Home(tmp_path_factory.mktemp("migrating"), url)) as store:
            await store.read(id)

    with postgres.running(fsync="off") as running:
        postgres.sql(running.url(), "CREATE DATABASE migrated")
        with ThreadPoolExecutor() as thread:  # An async test's event loop may be running in this one.
            thread.submit(anyio.run, migrate, running.url("migrated")).result()
        yield running


@pytest.fixture
def database():
    return "sqlite"


@pytest.fixture
def url(database, request):
    """That of an unused PostgreSQL database, or None for SQLite. A test that is given its store skips migrating."""
    if database == "sqlite":
        yield None
        return
    template = "migrated" if "store" in request.fixturenames else "template1"
    with request.getfixturevalue("server").database(template) as created:
        yield created


@pytest.fixture
def home(tmp_path, url):
    return Home(tmp_path / "solar", url)


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def store(home, clock):
    async with open_store(home, clock) as opened:
        yield opened


@pytest.fixture
async def gateways(home, store, clock, tmp_path):
    """Three callers on one store: a client, the operator, and a client in another workspace."""
    async with AsyncExitStack() as stack:
        opened = []
        for channel, name in (("mcp", "project"), ("cli", "elsewhere"), ("mcp", "other")):
            (workspace := tmp_path.resolve() / name).mkdir()
            pipeline = await stack.enter_async_context(
                serve_pipeline(home, store, Caller(ROLES[channel], channel, str(workspace)))
            )
            opened.append(Gateway(pipeline, store, clock, workspace))
        yield opened


@pytest.fixture
def gateway(gateways):
    return gateways[0]


@pytest.fixture
def operator(gateways):
    return gateways[1]


@pytest.fixture
def stranger(gateways):
    return gateways[2]


@pytest.fixture
def agent(solar, request):
    """A stand-in that runs commands in the sandbox. `each_sandbox` runs a test in every kind that users have."""
    return Agent(solar, getattr(request, "param", "overlays"))


@pytest.fixture
def model(solar):
    return Model(solar)


@pytest.fixture
async def ledger(gateway, operator, clock):
    """At noon on Wednesday 10 March 2027. `cheap` costs $1 in and $2 out by the million, and `dear` ten times that."""
    clock.set("2027-03-10T12:00:00Z")
    await operator.ok("prices.set", {"provider": "acme", "model": "cheap", "input": 1, "output": 2})
    await operator.ok("prices.set", {"provider": "zenith", "model": "dear", "input": 10, "output": 20})
    return Ledger(gateway, operator, clock)


@pytest.fixture
def outside(solar, model):
    return Outside(solar, model)
