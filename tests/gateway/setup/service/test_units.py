import plistlib
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.service.start_worker import DRAIN_SECONDS
from gateway.setup.service import wording
from gateway.setup.service.inspection import manager_for
from gateway.setup.service.job import Job
from shared.installation.home import Home
from tests.support.service_manager import read_unit, unit_settings

WORDS = st.text(st.sampled_from("\"'\\%$ {};#=<&hn") | st.characters(categories=["L", "M", "P", "S", "Z"]), max_size=12)


@pytest.mark.parametrize("system", ["systemd", "launchd"])
@given(program=WORDS, value=WORDS)
def test_any_path_is_read_back_as_it_was_written(system, program, value):
    manager = manager_for(Home(Path("/data")), system)
    job = Job([f"/{program}", value], {"SOLAR_HOME": value, "PATH": program})
    unit = manager.render(job)
    command, variables = read_unit(system, unit)
    assert command[-2:] == job.command
    assert variables == manager.environment_in(unit) == job.environment


@pytest.mark.parametrize("service", ["launchd"], indirect=True)
def test_the_plist_restarts_logs_and_waits_for_the_drain(service, solar):
    path = Path(service.install().status.path)
    plist = plistlib.loads(path.read_bytes())
    assert path == solar.user_home / "Library/LaunchAgents" / f"{plist['Label']}.plist"
    assert plist["ProgramArguments"][0] == sys.executable
    assert plist["EnvironmentVariables"]["SOLAR_HOME"] == str(solar.home)
    assert (plist["RunAtLoad"], plist["KeepAlive"], plist["ProcessType"]) == (True, True, "Interactive")
    assert plist["ExitTimeOut"] > DRAIN_SECONDS + 39
    assert plist["StandardOutPath"] == plist["StandardErrorPath"] == str(solar.home / "worker.log")
    assert (solar.home / "worker.log").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("service", ["systemd"], indirect=True)
def test_the_unit_restarts_for_ever_and_lets_the_worker_end_its_runs(service, solar):
    unit = service.unit({"XDG_CONFIG_HOME": str(solar.root / "settings")})
    settings = unit_settings(unit.content)
    assert Path(unit.path).parent == solar.root / "settings/systemd/user"
    assert (settings["Restart"], settings["StartLimitIntervalSec"]) == (["always"], ["0"])
    assert (settings["KillMode"], settings["WantedBy"]) == (["mixed"], ["default.target"])
    assert int(settings["TimeoutStopSec"][0]) > DRAIN_SECONDS + 39


@pytest.mark.full
@pytest.mark.skipif(sys.platform != "linux", reason="systemd is Linux's")
@pytest.mark.parametrize("service", ["systemd"], indirect=True)
@pytest.mark.parametrize("name", ["plain", "a b %h é 日本 ; # [*]", "$HOME ${HOME}", 'it\'s "so" \\n %'])
def test_systemd_accepts_the_unit_and_reads_the_same_paths(service, solar, monkeypatch, name):
    odd = solar.root / name
    odd.symlink_to(sys.prefix)
    monkeypatch.setattr(sys, "executable", str(odd / "bin/python"))
    unit = service.unit({"SOLAR_HOME": f"{odd} data"})
    path = solar.root / Path(unit.path).name
    path.write_text(unit.content)

    def verify(**variables):
        command = [shutil.which("systemd-analyze"), "--user", "--recursive-errors=no", "verify", path]
        environment = solar.environment | {"XDG_RUNTIME_DIR": str(solar.root / "tmp")} | variables
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)

    checked = verify()
    assert (checked.returncode, checked.stderr) == (0, "")
    parsed = verify(SYSTEMD_LOG_LEVEL="debug").stdout
    assert f"Environment: SOLAR_HOME={odd} data\n" in parsed
    # It prints the command as a shell would read it, with each `$` still doubled.
    line = re.search("Command Line: (.*)", parsed)[1]
    words = subprocess.run(["/bin/sh", "-c", f"printf '%s\\n' {line}"], env={}, capture_output=True, check=True).stdout
    assert words.decode().replace("$$", "$").splitlines() == read_unit("systemd", unit.content.encode())[0]


def test_only_a_mac_is_told_of_the_privacy_settings(service, solar):
    said = wording.describe_install(service.install(dry_run=True), Home(solar.home))
    assert (f"add {Path(sys.executable).resolve()} to System Settings" in said) is (service.system == "launchd")
