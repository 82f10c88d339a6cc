import json
import plistlib
import re

import pytest

from gateway.setup.service.inspection import NATIVE
from shared.store.schema import VERSION
from tests.support.installation import SOLAR

pytestmark = pytest.mark.parametrize("service", [NATIVE], indirect=True)


@pytest.mark.full
def test_install_status_and_uninstall_say_what_they_did(service, solar):
    assert solar.cli("worker", "install", "--dry-run").stdout.startswith("Would write ")
    assert re.search("worker +not running\n.*\ninstalled +no", solar.cli("worker", "status").stdout)
    assert not solar.home.exists()
    assert re.match("Wrote .*\nEnabled .*\nStarted ", solar.cli("worker", "install").stdout)
    assert "up to date and running" in solar.cli("worker", "install").stdout
    envelope = json.loads(solar.cli("--json", "worker", "status").stdout)
    assert list(envelope) == ["schema", "ok", "data", "error", "trace_id", "recovery"]
    assert (envelope["schema"], envelope["data"]["running"]) == ("solar.worker.status.v1", True)
    assert re.search("running +yes, pid .*\nout of date +no", solar.cli("worker", "status").stdout)
    assert solar.data("worker", "uninstall")["steps"] == ["stop", "remove"]
    solar.worker()
    assert "running, started by hand" in solar.cli("worker", "status").stdout


def test_print_gives_either_unit_and_touches_nothing(service, solar):
    proxy = {"HTTPS_PROXY": "http://name:made-up@127.0.0.1:9"}
    printed = solar.cli("worker", "print", "--system", "launchd", environment=proxy)
    assert plistlib.loads(printed.stdout.encode())["EnvironmentVariables"]["SOLAR_HOME"] == str(solar.home)
    assert "HTTPS_PROXY" in printed.stderr
    assert "made-up" not in printed.stdout + printed.stderr
    unit = solar.data("worker", "print", "--system", "systemd")
    assert unit["content"] == solar.cli("worker", "print", "--system", "systemd").stdout
    assert (solar.home.exists(), (service.manager / "calls").exists()) == (False, False)


def test_no_session_is_an_error_with_its_code(service, solar):
    (service.manager / "no-session").touch()
    refused = solar.cli("--json", "worker", "install")
    assert (refused.returncode, json.loads(refused.stdout)["error"]["code"]) == (1, "service_manager_unavailable")
    assert "worker run" in solar.cli("worker", "status").stdout


@pytest.mark.full
def test_a_store_or_settings_that_would_stop_the_worker_stop_install_but_not_uninstall(service, solar):
    solar.data("worker", "install")
    solar.configure("misspelt = 1")
    assert "misspelt" in solar.cli("worker", "install").stderr
    assert "misspelt" in solar.cli("worker", "status").stdout
    solar.sql(f"PRAGMA user_version = {VERSION + 1}")
    assert "store_too_new" in solar.cli("worker", "install").stderr
    assert not solar.data("worker", "uninstall")["status"]["installed"]


@pytest.mark.full
def test_a_running_task_cannot_change_the_service(service, solar):
    pid = solar.data("worker", "install")["status"]["pid"]
    client = solar.mcp()
    script = f"for verb in install uninstall; do SOLAR_HOME={solar.home} {SOLAR} worker $verb; echo $?; done"
    assert client.wait(client.authorized(script))["result"]["text"] == "4\n4\n"
    assert service.status().pid == pid
