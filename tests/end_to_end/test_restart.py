"""Solar's files are replaced under a running worker, which then moves to the new version by itself."""

import json
import signal

import pytest

from shared import __version__
from shared.store.schema import VERSION
from tests.support.installation import SOLAR, eventually
from tests.support.repositories import commit, git, write
from tests.support.upgradable import Upgradable

pytestmark = pytest.mark.full

UNTIL_GO = "touch started; until [ -e go ]; do sleep 0.05; done; echo kept"
NEWER = "9.0.0"
REPLACED_AS_IT_IS_IMPORTED = """
import os
os.remove(__file__)
open(__file__, "w").close()
raise ImportError
"""
IMPORTS_IT_BEFORE_A_START = """
def start(command, start=start):
    import worker.late
    return start(command)
"""


@pytest.fixture
def installed(solar):
    upgradable = Upgradable(solar.root / "installed")
    solar.program = str(upgradable.program)
    return upgradable


@pytest.fixture
def client(solar):
    """Its gateway runs from this checkout, so it outlives any change to the installed files."""
    return solar.mcp(program=SOLAR)


def health(client):
    found = client.search(scope="resources", uri="solar://health")["contents"]
    return found | {part["component"]: part for part in found["components"]}


def start_a_run(solar, client):
    task = client.authorized(UNTIL_GO)
    eventually((solar.workspace / "started").exists)
    return task


def starts(solar):
    return solar.worker_log().count("Worker ready")


def test_a_run_takes_as_long_as_it_needs_and_the_next_task_gets_the_new_version(solar, installed, client):
    worker = solar.worker("--drain-seconds=0")
    running = start_a_run(solar, client)
    installed.set_version(NEWER)
    (elsewhere := solar.user_home / "elsewhere").mkdir()
    other = solar.mcp(cwd=elsewhere)
    behind = other.authorized(f'grep -o \'"version":"[^"]*\' {solar.home}/worker.json')
    eventually(lambda: health(client)["worker"]["state"] == "degraded")

    status, service = solar.data("status")["health"], solar.data("worker", "status")
    assert (status["version"], status["worker_version"]) == (NEWER, __version__)
    assert (service["worker_version"], service["worker_is_behind"]) == (__version__, True)
    checks = json.loads(solar.cli("--json", "doctor").stdout)["data"]["checks"]
    (check,) = (check for check in checks if check["check"] == "worker")
    assert (check["state"], f"Solar {__version__}" in check["detail"]) == ("warning", True)
    assert other.view(behind)["status"] == "queued"

    (solar.workspace / "go").touch()
    assert client.wait(running)["result"]["text"] == "kept\n"
    assert NEWER in other.wait(behind)["result"]["text"]
    assert (worker.poll(), health(client)["worker"]["state"]) == (None, "ok")
    assert solar.data("worker", "status")["worker_version"] == NEWER
    worker.send_signal(signal.SIGINT)
    assert worker.wait(30) == 0


def test_while_an_installer_has_removed_the_files_the_worker_waits_and_says_why(solar, installed, client):
    worker = solar.worker()
    installed.uninstall()
    task = client.authorized()
    assert "No module named" in eventually(lambda: health(client).get("duties"))["detail"]
    assert client.view(task)["attempts"] == 0
    installed.install(NEWER)
    assert client.wait(task)["status"] == "completed"
    assert (worker.poll(), health(client)["worker_version"], "duties" in health(client)) == (None, NEWER, False)


def test_git_restarts_the_worker_of_a_checkout_only_by_changing_its_code(solar, installed, client):
    commit(installed.sources, {".gitignore": "__pycache__"})
    git(installed.sources, "switch", "-c", "later")
    commit(
        installed.sources,
        {"worker/duties/__init__.py": (installed.sources / "worker/duties/__init__.py").read_text() + "#"},
    )
    git(installed.sources, "switch", "main")
    solar.worker()
    write(installed.sources, {"worker/notes.txt": "", "shared/tasks/__pycache__/new.pyc": "", "README.md": ""})
    assert (client.wait(client.authorized())["status"], starts(solar)) == ("completed", 1)
    git(installed.sources, "merge", "later")
    assert (client.wait(client.authorized())["status"], starts(solar)) == ("completed", 2)


@pytest.mark.full
def test_a_rehearsal_waits_for_an_idle_worker_to_move_to_the_new_version(solar, installed):
    solar.worker()
    installed.set_version(NEWER)
    report = solar.cli("doctor", "--rehearse").stdout
    assert f"The running worker carried it out: Solar {NEWER}" in " ".join(report.split())


def test_a_worker_that_is_told_to_stop_during_an_upgrade_stays_stopped(solar, installed, client):
    worker = solar.worker()
    start_a_run(solar, client)
    installed.set_version(NEWER)
    eventually(lambda: "Solar was upgraded" in solar.worker_log())
    worker.terminate()
    eventually(lambda: "Waiting up to" in solar.worker_log())
    (solar.workspace / "go").touch()
    assert (worker.wait(30), starts(solar)) == (0, 1)


def test_a_worker_that_a_migration_shuts_out_restarts_and_its_result_is_kept(solar, installed, client):
    worker = solar.worker()
    task = start_a_run(solar, client)
    write(installed.sources, {f"shared/store/migrations/{VERSION + 1:04}_later.sql": "CREATE TABLE later (id TEXT);"})
    newer = solar.mcp()
    assert newer.view(task)["status"] == "active"
    eventually(lambda: "Waiting up to" in solar.worker_log())
    (solar.workspace / "go").touch()
    assert newer.wait(task)["result"]["text"] == "kept\n"
    assert (worker.poll(), starts(solar)) == (None, 2)


def hold_the_start(solar, client):
    """A task that is claimed, and whose hook keeps it from beginning until `go` exists."""
    hook = f"#!/bin/sh\ncd {solar.workspace}; {UNTIL_GO}\n"
    write(solar.home / "async-tasks" / "hooks" / "gpu", {"pre_start.sh": hook})
    access = {"mode": "write", "scopes": [str(solar.workspace)], "resources": ["gpu"]}
    task = client.authorized("echo ran >> runs", access_policy=access)
    eventually((solar.workspace / "started").exists)
    return task


def test_a_task_that_the_released_worker_claimed_just_before_the_migration_goes_back_in_line(solar, released):
    old = released.at(solar)
    worker = old.worker()
    task = hold_the_start(solar, old.mcp())
    assert solar.data("worker", "status")["worker_version"] == "0.1.0"
    status = solar.data("status")["health"]
    assert (status["version"], status["worker_version"], status["status"]) == (__version__, "0.1.0", "problems")
    (solar.workspace / "go").touch()
    assert worker.wait(30) == 1
    solar.worker()
    waited = solar.mcp().wait(task)
    assert (waited["status"], waited["result"]["attempt"]) == ("completed", 1)
    assert (solar.workspace / "runs").read_text() == "ran\n"


def test_a_claimed_task_that_fails_on_the_replaced_files_goes_back_in_line(solar, installed, client):
    write(installed.sources, {"worker/late.py": REPLACED_AS_IT_IS_IMPORTED})
    with (installed.sources / "shared/processes/child.py").open("a") as child:
        child.write(IMPORTS_IT_BEFORE_A_START)
    solar.worker()
    waited = client.wait(client.authorized())
    assert (waited["status"], waited["result"]["attempt"], starts(solar)) == ("completed", 1, 2)
    assert "ImportError" in solar.worker_log()
