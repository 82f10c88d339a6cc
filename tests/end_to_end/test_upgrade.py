"""Stores that the released version made, with its own code, and that this version then takes over."""

import pytest

from shared.store.schema import VERSION
from tests.support import released as release

pytestmark = [pytest.mark.full, pytest.mark.only_on("sqlite", "postgresql")]


@pytest.fixture
def new(solar, url):
    return solar.share(url) if url else solar


@pytest.fixture
def old(new, released):
    return released.at(new)


def test_the_released_processes_are_shut_out_and_never_run_a_task_of_this_version(old, new):
    worker, client = old.worker(), old.mcp()
    assert old.data("status")["health"]["version"] == release.VERSION
    assert client.wait(client.authorized("echo before"))["result"]["text"] == "before\n"
    upgrade = new.data("migrate")
    assert (upgrade["from_format"], upgrade["to_format"]) == (release.FORMAT, VERSION)
    task = (current := new.mcp()).authorized("echo after")
    assert worker.wait(30) == 1
    assert client.execute("task.list")["error"]["code"] == "restart_required"
    assert "store_too_new" in old.cli("worker", "run").stderr
    assert current.view(task)["attempts"] == 0
    new.worker()
    assert current.wait(task)["result"]["text"] == "after\n"
