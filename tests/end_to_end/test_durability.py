import random
import shutil
import subprocess
import time
from contextlib import suppress

import pytest

from shared.base import ids
from tests.support.installation import eventually
from tests.support.raw_client import ref


def numbered(number):
    return {"title": str(number), "instructions": "true", "provider": "shell", "queue": True}


@pytest.mark.full
def test_200_creates_through_gateways_that_are_killed_leave_200_tasks(solar):
    dice = random.Random(2027)
    keys = {number: ids.ordered_id() for number in range(200)}
    acknowledged = {}
    for first in range(0, 200, 20):
        client = solar.mcp()
        client.queue(title="warm")
        calls = {}
        for number in range(first, first + 20):
            calls[client.start("task.create", numbered(number), operation_id=keys[number])] = number
            time.sleep(dice.choice((0, 0, 0.001)))
        time.sleep(dice.uniform(0, 0.003))
        client.process.kill()
        with suppress(EOFError):
            while reply := client.read():
                acknowledged[calls[reply["id"]]] = reply["result"]["structuredContent"]["data"]
    assert len(acknowledged) < 200

    client = solar.mcp()
    for number, key in keys.items():
        recovered = client.execute("task.create", operation_id=key, recover_only=True)
        if number in acknowledged:
            assert recovered["data"] == acknowledged[number]
        if not recovered["ok"] or dice.random() < 0.5:
            assert client.ok("task.create", numbered(number), operation_id=key)["title"] == str(number)
    titles = solar.sql("SELECT title FROM tasks WHERE title <> 'warm'")
    assert sorted(int(title) for (title,) in titles) == list(range(200))


@pytest.mark.full
def test_eight_gateways_racing_on_one_version_have_one_winner(solar):
    clients = [solar.mcp(handshake=False) for _ in range(8)]
    for client in clients:
        client.handshake()
    for _ in range(10):
        task = clients[0].queue()
        calls = [client.start("task.update", ref(task) | {"title": str(n)}) for n, client in enumerate(clients)]
        envelopes = [
            client.reply_to(call)["result"]["structuredContent"] for client, call in zip(clients, calls, strict=True)
        ]
        (winner,) = (envelope["data"] for envelope in envelopes if envelope["ok"])
        assert [envelope["error"]["code"] for envelope in envelopes if not envelope["ok"]] == ["task_changed"] * 7
        assert clients[0].view(task)["title"] == winner["title"]


@pytest.fixture
def small_disk(solar):
    """Solar's data on a real 4 MiB file system. Returns a function that fills it or frees it."""
    solar.home.mkdir()
    script = f"mount -t tmpfs -o size=4m none {solar.home} && echo ready && exec sleep 300"
    holder = solar.spawn("-Urm", "sh", "-c", script, program="unshare", stdout=subprocess.PIPE)
    assert holder.stdout.readline() == b"ready\n"
    enter = [shutil.which("nsenter"), f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]
    solar.prefix = [*enter, f"--wd={solar.workspace}"]
    solar.environment["SOLAR_WORKSPACE"] = str(solar.workspace)
    filler = solar.home / "filler"
    return lambda full: solar.cli("-c", f"cat /dev/zero >{filler}" if full else f"rm {filler}", program="sh")


@pytest.mark.full
def test_a_full_disk_gets_a_clear_error_loses_nothing_and_leaves_the_server_answering(solar, small_disk):
    client = solar.mcp()
    kept = client.queue()
    small_disk(full=True)
    key = ids.ordered_id()
    error = client.execute("task.create", numbered(1), operation_id=key)["error"]
    assert "disk is full" in error["message"] + error["hint"]
    assert [task["task_id"] for task in client.search(scope="tasks")["tasks"]] == [kept["task_id"]]
    small_disk(full=False)
    client.ok("task.create", numbered(1), operation_id=key)
    assert client.search(scope="tasks")["count"] == 2


@pytest.mark.full
def test_a_run_that_ends_on_a_full_disk_keeps_its_result(solar, small_disk):
    solar.worker()
    client = solar.mcp()
    task = client.authorized("touch started; until [ -e go ]; do sleep 0.05; done; echo precious")
    eventually((solar.workspace / "started").exists)
    small_disk(full=True)
    (solar.workspace / "go").touch()
    eventually(lambda: "not stored yet" in solar.worker_log())
    small_disk(full=False)
    assert client.wait(task)["result"]["text"] == "precious\n"
