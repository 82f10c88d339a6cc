import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from unittest import mock

import pytest

from gateway.setup.service import control
from shared.installation import invocation
from shared.installation.home import Home
from tests.support import service_manager
from tests.support.installation import eventually
from tests.support.repositories import write

PROGRAMS = ("systemctl", "loginctl", "launchctl")


class Service:
    """The service functions, called in an installation's environment, with stand-ins for the manager's programs."""

    def __init__(self, solar, system):
        self.solar = solar
        self.system = system
        self.manager = solar.root / "manager"
        program = f"#!{sys.executable} -IS\n{Path(service_manager.__file__).read_text()}"
        write(self.manager, dict.fromkeys(PROGRAMS, program))
        solar.environment |= self.path_with()
        solar.cleanup.callback(self._stop_jobs)

    def _call(self, function, variables=None, **options):
        with mock.patch.dict(os.environ, self.solar.environment | (variables or {}), clear=True):
            return function(Home.locate(), self.system, **options)

    def install(self, variables=None, **options):
        return self._call(control.install, variables, **options)

    def uninstall(self, variables=None, **options):
        return self._call(control.uninstall, variables, **options)

    def status(self, variables=None):
        return self._call(control.status, variables)

    def unit(self, variables=None):
        return self._call(control.unit, variables)

    def path_with(self, *folders):
        """The stand-ins stay first, or the machine's own programs would answer."""
        return {"PATH": ":".join(map(str, [self.manager, *folders, "/usr/bin", "/bin"]))}

    def disable(self):
        name = self.status().name
        command = ["systemctl", "--user", "disable", name]
        if self.system == "launchd":
            command = ["launchctl", "disable", f"gui/{os.getuid()}/{name}"]
        subprocess.run([self.manager / command[0], *command[1:]], env={}, check=True)

    def until_ready(self):
        log = self.manager / f"{self.status().name}.log"
        eventually(lambda: "Worker ready" in log.read_text())

    def exit_code(self):
        eventually(lambda: not self.status().running)
        return int((self.manager / f"{self.status().name}.exit").read_text())

    def _stop_jobs(self):
        for job in self.manager.glob("*.pid"):
            with suppress(FileNotFoundError, ProcessLookupError):
                os.kill(int(job.read_text()), signal.SIGTERM)
        eventually(lambda: not any(self.manager.glob("*.pid")))


@pytest.fixture(params=["systemd", "launchd"])
def service(solar, request):
    yield Service(solar, request.param)
    invocation.solar.cache_clear()
