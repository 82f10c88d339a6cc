import pytest

from gateway.library import search


class Library:
    """One client's view of the skills, with a home folder of its own."""

    def __init__(self, gateway, home, user_home):
        self.gateway = gateway
        self.workspace = gateway.workspace
        self.skills = gateway.workspace / "skills"
        self.user_home = user_home
        self.configure = home.config.write_text

    async def results(self, query, **arguments):
        return (await self.gateway.ok("capability.search", {"query": query, **arguments}))["results"]

    async def ids(self, query, **arguments):
        return [found["id"] for found in await self.results(query, **arguments)]

    async def read(self, id, **arguments):
        return await self.gateway.ok("docs.read", {"id": id, **arguments})

    async def why_not(self, id, **arguments):
        error = (await self.gateway.call("docs.read", {"id": id, **arguments}))["error"]
        assert error["code"] == "docs_refused"
        return error["hint"]


@pytest.fixture
def library(gateway, home, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.setattr(search, "_FRESH_SECONDS", 0)
    return Library(gateway, home, tmp_path / "user")
