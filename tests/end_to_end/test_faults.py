"""Exceptions that nothing expects, in a real worker. None ends it, and none costs another run."""

import importlib
import inspect
import itertools
import json
import pkgutil

import pytest

from tests.support.faults import Faults
from tests.support.installation import eventually, is_alive

UNTIL_GO = "touch started; until [ -e go ]; do sleep 0.05; done; echo kept"
RUNNER = "worker.run.runner:Runner"


def duties_in(package):
    for found in pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}."):
        for name, duty in inspect.getmembers(importlib.import_module(found.name), inspect.isclass):
            if duty.__module__ == found.name and hasattr(duty, "run_once"):
                yield name, f"{found.name}:{name}.run_once"


DUTIES = dict([*duties_in("worker.duties"), *duties_in("worker.notices.telegram")])


@pytest.fixture
def faults(solar):
    return Faults(solar)


@pytest.fixture
def client(solar):
    return solar.mcp()


def failing_duties(client):
    parts = client.search(scope="resources", uri="solar://health")["contents"]["components"]
    return "".join(part["detail"] for part in parts if (part["component"], part["state"]) == ("duties", "problem"))


def start_a_run(solar, client):
    task = client.authorized(UNTIL_GO)
    eventually((solar.workspace / "started").exists)
    return task


def result_of(solar, client, task):
    (solar.workspace / "go").touch()
    return client.wait(task)["result"]["text"]


@pytest.mark.full
@pytest.mark.parametrize("name", DUTIES)
def test_a_duty_that_raises_is_reported_and_tried_again_and_no_run_is_lost(solar, faults, telegram, request, name):
    if name == "Lapses":
        solar.share(solar.cleanup.enter_context(request.getfixturevalue("server").database("migrated")))
    elif name in ("Delivery", "Replies"):
        telegram.install(solar.home)
    target, client = DUTIES[name], solar.mcp()
    # Some duties are next due in an hour, so all fail from the start, but for the one that must claim the run.
    if name != "Dispatch":
        faults.arm(target)
    worker = faults.worker(target)
    task = start_a_run(solar, client)
    faults.arm(target)
    eventually(lambda: faults.raised(target))
    assert f"{name}: It raised InjectedFault" in eventually(lambda: failing_duties(client))
    assert result_of(solar, client, task) == "kept\n"

    faults.disarm(target)
    eventually(lambda: not failing_duties(client))
    assert client.wait(client.authorized())["status"] == "completed"
    assert (worker.poll(), solar.worker_log().count(f"{name} failed unexpectedly")) == (None, 1)


@pytest.mark.full
def test_a_worker_starts_and_runs_tasks_though_every_other_duty_raises_and_those_back_off(solar, faults, client):
    targets = [target for name, target in DUTIES.items() if name != "Dispatch"]
    for target in targets:
        faults.arm(target)
    faults.worker(*targets)
    assert client.wait(client.authorized())["status"] == "completed"
    eventually(lambda: all(name in failing_duties(client) for name in ("Recovery", "Cleanup", "Housekeeping")))
    times = eventually(lambda: len(raised := faults.raised(DUTIES["Timers"])) >= 3 and raised)
    first, second, *_ = (later - earlier for earlier, later in itertools.pairwise(times))
    assert (first > 0.9, second > 1.9) == (True, True)


def test_a_worker_starts_though_its_first_survey_raises(solar, faults, client):
    faults.arm(target := "worker.duties.survey:Survey._probe", times=1)
    faults.worker(target)
    assert client.wait(client.authorized())["status"] == "completed"
    assert len(faults.raised(target)) == 1


@pytest.mark.full
def test_settings_that_become_a_link_to_themselves_hold_up_new_tasks_and_cost_no_run(solar, client):
    worker = solar.worker()
    running, behind = start_a_run(solar, client), client.authorized()
    (config := solar.home / "config.toml").symlink_to(config)
    assert "config.toml: Too many levels of symbolic links" in eventually(lambda: failing_duties(client))
    assert result_of(solar, client, running) == "kept\n"
    config.unlink()
    assert client.wait(behind)["status"] == "completed"
    eventually(lambda: not failing_duties(client))
    assert worker.poll() is None


@pytest.mark.full
def test_doctor_names_a_failing_duty(solar, faults, client):
    faults.arm(DUTIES["Timers"])
    faults.worker(DUTIES["Timers"])
    eventually(lambda: failing_duties(client))
    checks = json.loads(solar.cli("--json", "doctor").stdout)["data"]["checks"]
    assert [(check["state"], "Timers" in check["detail"]) for check in checks if check["check"] == "duties"] == [
        ("problem", True)
    ]


@pytest.mark.parametrize(
    ("method", "after", "status"),
    [
        pytest.param("__init__", False, "completed", marks=pytest.mark.full),
        pytest.param("run", False, "completed", marks=pytest.mark.full),
        ("run", True, "error"),
        pytest.param("record", False, "error", marks=pytest.mark.full),
        pytest.param("record", True, "completed", marks=pytest.mark.full),
    ],
)
@pytest.mark.full
def test_a_run_whose_runner_raises_gets_an_ending_and_another_goes_on(solar, faults, method, after, status):
    worker, client = faults.worker(target := f"{RUNNER}.{method}"), solar.mcp()
    other = start_a_run(solar, client)
    (elsewhere := solar.user_home / "elsewhere").mkdir()
    victim = solar.mcp(cwd=elsewhere)
    faults.arm(target, times=1, after=after)
    assert victim.wait(victim.authorized("echo ran >> runs"))["status"] == status
    eventually(lambda: faults.raised(target))
    assert (elsewhere / "runs").read_text() == "ran\n"
    assert (result_of(solar, client, other), worker.poll()) == ("kept\n", None)


@pytest.mark.full
def test_a_task_whose_runner_can_never_be_made_fails_and_is_not_claimed_for_ever(solar, faults, client):
    faults.arm(target := f"{RUNNER}.__init__")
    faults.worker(target)
    assert client.wait(client.authorized())["status"] == "error"
    assert len(faults.raised(target)) == 2


@pytest.mark.full
def test_a_run_that_breaks_off_in_the_middle_leaves_no_process(solar, faults, client):
    faults.worker(target := "worker.run.turns:Turns.read_allowance")
    task = client.authorized("setsid sleep 300 & echo $! > draft; mv draft pid; wait")
    eventually((solar.workspace / "pid").exists)
    faults.arm(target)
    assert client.wait(task)["result"]["outcome"] == "unknown"
    assert not is_alive((solar.workspace / "pid").read_text())


@pytest.mark.full
@pytest.mark.only_on("postgresql")
def test_a_renewal_of_the_lease_that_raises_costs_no_run(solar, faults, url):
    solar.share(url, "lease_seconds = 8")
    worker, client = faults.worker(target := "shared.store.leases:take"), solar.mcp()
    task = start_a_run(solar, client)
    faults.arm(target, times=1)
    eventually(lambda: "Looking after a lease failed" in solar.worker_log())
    assert (result_of(solar, client, task), worker.poll()) == ("kept\n", None)
