import os
import signal
import threading
from pathlib import Path

import psutil
import pytest
from msgspec.structs import replace

from gateway.setup.service import wording
from shared import __version__
from shared.base.errors import Code, Refusal
from shared.installation import worker_report
from shared.installation.home import Home
from shared.store.schema import VERSION
from tests.support.installation import eventually, is_alive

pytestmark = pytest.mark.full


def refusal_of(call, *arguments):
    with pytest.raises(Refusal) as raised:
        call(*arguments)
    return raised.value


def test_install_starts_a_worker_and_restarts_it_only_for_a_change(service):
    first = service.install()
    found = first.status
    assert first.steps == ["write", "enable", "start"]
    assert (found.installed, found.enabled, found.running, found.worker_running) == (True,) * 4
    assert not found.out_of_date
    again = service.install({"TERM": "other", "LC_TERMINAL_VERSION": "9"})
    assert (again.steps, again.status.pid) == ([], found.pid)
    changed = service.install({"TZ": "Asia/Tokyo"})
    assert changed.steps == ["write", "enable", "restart"]
    assert not is_alive(found.pid)
    assert psutil.Process(changed.status.pid).environ()["TZ"] == "Asia/Tokyo"


def test_install_enables_and_starts_again_what_was_disabled_or_stopped(service):
    pid = service.install().status.pid
    service.disable()
    assert not service.status().enabled
    enabled = service.install()
    assert (enabled.steps, enabled.status.enabled, enabled.status.pid) == (["enable"], True, pid)
    service.until_ready()
    os.kill(pid, signal.SIGTERM)
    assert service.exit_code() == 0
    assert "The service is stopped." in service.status().notes[0]
    started = service.install()
    assert (started.steps, started.status.worker_running) == (["start"], True)


def test_uninstall_lets_a_run_finish_and_keeps_the_data(service, solar):
    installed = service.install({"HTTPS_PROXY": "http://127.0.0.1:9"}).status
    client = solar.mcp()
    log = service.manager / f"{installed.name}.log"
    task = client.authorized(f"touch started; until grep -q 'Waiting up to' {log}; do sleep 0.05; done; echo drained")
    eventually((solar.workspace / "started").exists)
    removed = service.uninstall()
    assert removed.steps == ["stop", "remove"]
    assert (removed.status.installed, removed.status.enabled, removed.status.worker_running) == (False,) * 3
    assert not Path(installed.path).exists()
    assert not any((solar.home / "secrets").iterdir())
    assert client.wait(task)["result"]["text"] == "drained\n"
    assert service.uninstall().steps == []


def test_uninstall_stops_a_service_whose_file_was_deleted(service):
    Path(service.install().status.path).unlink()
    removed = service.uninstall().status
    assert (removed.enabled, removed.worker_running) == (False, False)


def test_a_dry_run_changes_nothing(service, solar):
    planned = service.install(dry_run=True)
    assert planned.steps == ["write", "enable", "start"]
    assert (solar.home.exists(), list(solar.user_home.iterdir())) == (False, [solar.workspace])
    installed = service.install().status
    assert Path(installed.path).read_text() == planned.unit.content
    assert service.install({"TZ": "UTC"}, dry_run=True).steps == ["write", "enable", "restart"]
    assert service.uninstall(dry_run=True).steps == ["stop", "remove"]
    assert service.status() == installed


def test_each_home_has_a_service_of_its_own(service, solar):
    usual = {"SOLAR_HOME": ""}
    first = service.install(usual).status
    assert first.name in ("solar-worker.service", "local.solar.worker")
    second = service.install().status
    assert second.worker_running
    assert service.status({"SOLAR_HOME": "", "XDG_DATA_HOME": str(solar.root / "data")}).name != first.name
    service.uninstall()
    assert service.status(usual) == first


@pytest.mark.parametrize("content", ["", "[Service]\nExecStart=/bin/true\n", '<?xml version="1.0"?><plist><dict>'])
def test_somebody_elses_file_is_left_alone(service, content):
    path = Path(service.status().path)
    path.parent.mkdir(parents=True)
    path.write_text(content)
    for change in (service.install, service.uninstall):
        assert refusal_of(change).code is Code.SERVICE_CONFLICT
    assert path.read_text() == content
    assert "Move it away" in service.status().notes[0]


def test_with_no_session_nothing_is_written_and_the_way_out_is_named(service, solar):
    (service.manager / "no-session").touch()
    for variables in ({}, {"PATH": str(solar.root / "tmp")}):
        refusal = refusal_of(service.install, variables)
        assert refusal.code is Code.SERVICE_MANAGER_UNAVAILABLE
        assert "worker run" in refusal.hint
    found = service.install(dry_run=True).status
    assert (found.available, found.installed, solar.home.exists()) == (False, False, False)
    assert service.uninstall().steps == []


def test_an_install_that_was_cut_short_is_finished_by_the_next(service):
    old = service.install().status.pid
    (service.manager / "fail-enable").touch()
    assert refusal_of(service.install, {"TZ": "UTC"}).code is Code.SERVICE_FAILED
    assert (service.status().pid, service.status().out_of_date) == (old, True)
    (service.manager / "fail-enable").unlink()
    finished = service.install({"TZ": "UTC"}).status
    assert (psutil.Process(finished.pid).environ()["TZ"], finished.out_of_date) == ("UTC", False)


def test_a_worker_that_cannot_start_is_reported(service, solar):
    (solar.home / "locks" / "worker").mkdir(parents=True)
    refusal = refusal_of(service.install)
    assert refusal.code is Code.SERVICE_FAILED
    assert service.status().logs in refusal.hint
    assert "keeps failing" in service.status().notes[0]


def test_a_worker_started_by_hand_is_seen_and_left_running(service, solar):
    by_hand = solar.worker()
    assert (service.status().installed, service.status().worker_running) == (False, True)
    service.install()
    assert service.exit_code() == 1
    assert "takes over" in service.status().notes[0]
    assert service.uninstall().status.worker_running
    assert by_hand.poll() is None


def test_after_a_database_upgrade_the_command_fails_so_that_it_is_restarted(service, solar):
    service.install()
    service.until_ready()
    solar.sql(f"PRAGMA user_version = {VERSION + 1}")
    assert service.exit_code() == 1


def test_a_unit_from_another_version_is_out_of_date_but_another_shell_is_no_reason(service):
    path = Path(service.install().status.path)
    assert not service.status(service.path_with("/opt/other") | {"LANG": "C"}).out_of_date
    path.write_text(path.read_text().replace("--drain-seconds=20", "--drain-seconds=5"))
    assert service.status().out_of_date
    assert not service.install().status.out_of_date


@pytest.mark.parametrize("service", ["systemd"], indirect=True)
def test_lingering_is_named_until_it_is_on(service):
    assert "loginctl enable-linger" in service.install().status.notes[0]
    (service.manager / "linger").touch()
    assert (service.status().lingering, service.status().notes) == (True, [])


def test_a_service_of_the_released_version_is_out_of_date_and_install_restarts_it(service, solar, released):
    installed = service.install().status
    service.until_ready()
    os.kill(installed.pid, signal.SIGTERM)
    service.exit_code()
    # The same unit, with a worker that was started before the upgrade.
    for leftover in solar.home.glob("state.sqlite*"):
        leftover.unlink()
    old = released.at(solar).worker()
    (pid_file := service.manager / f"{installed.name}.pid").write_text(str(old.pid))
    threading.Thread(target=lambda: (old.wait(), pid_file.unlink()), daemon=True).start()

    found = service.status()
    assert (found.worker_version, found.out_of_date) == ("0.1.0", True)
    assert "The service runs Solar 0.1.0" in found.notes[0]
    change = service.install()
    assert (change.steps, change.status.worker_version, change.status.out_of_date) == (["restart"], __version__, False)


def test_a_service_that_is_moving_to_a_new_version_is_left_to_finish_its_runs(service, solar):
    pid = service.install().status.pid
    home = Home(solar.home)
    service.until_ready()
    worker_report.write(home, replace(worker_report.read(home), is_outdated=True))
    change = service.install()
    assert (change.steps, change.status.pid, change.status.out_of_date) == ([], pid, True)
    said = wording.describe_install(change, home)
    assert ("up to date" in said, "moves to the new version" in said) == (False, True)
