"""The worker as a launchd agent."""

import os
import plistlib
import re
import shlex
import time
from pathlib import Path
from xml.parsers.expat import ExpatError

import msgspec

from gateway.setup.service.job import RESTART_SECONDS, STOP_SECONDS, Job
from gateway.setup.service.manager import Manager, UnitState, require_success, run_command
from shared.base.errors import Code, Refusal
from shared.installation.home import Home
from shared.installation.invocation import solar

# For some seconds after a job has gone, launchd may still refuse its label, with this status.
_LABEL_BUSY = 5
_LABEL_SECONDS = 15
_POLL_SECONDS = 0.25


class Launchd(Manager):
    system = "launchd"

    def __init__(self, home: Home) -> None:
        super().__init__(home)
        self.name = f"local.solar.worker{self._suffix}"
        self.path = Path.home() / "Library/LaunchAgents" / f"{self.name}.plist"
        self._log = home.worker_log
        self.logs = f"tail {shlex.quote(str(self._log))}"
        # Only in the desktop's domain can an agent CLI reach its login in the keychain.
        self._domain = f"gui/{os.getuid()}"
        self._target = f"{self._domain}/{self.name}"

    def render(self, job: Job) -> bytes:
        return plistlib.dumps(
            {
                "Label": self.name,
                "ProgramArguments": job.command,
                "EnvironmentVariables": job.environment,
                "RunAtLoad": True,
                # A stray signal ends the worker with status 0, and a database upgrade with status 1.
                "KeepAlive": True,
                # With any other type, launchd throttles the CPU and the disk for the worker and all its runs.
                "ProcessType": "Interactive",
                "ThrottleInterval": RESTART_SECONDS,
                # Runs have sessions of their own, which launchd does not signal: ending them is up to the worker.
                "ExitTimeOut": STOP_SECONDS,
                "StandardOutPath": str(self._log),
                "StandardErrorPath": str(self._log),
            }
        )

    def environment_in(self, unit: bytes) -> dict[str, str]:
        try:
            return msgspec.convert(plistlib.loads(unit)["EnvironmentVariables"], dict[str, str])
        except (ExpatError, ValueError, LookupError, TypeError, msgspec.ValidationError):
            return {}

    def state(self) -> UnitState:
        overrides = run_command("launchctl", "print-disabled", self._domain)
        if overrides.returncode:
            raise Refusal(
                Code.SERVICE_MANAGER_UNAVAILABLE,
                f"This user is not logged in at the Mac's desktop. Log in there, or keep `{solar()} worker run` going "
                "some other way.",
            )
        # Older versions of macOS say `true`.
        is_disabled = re.search(rf'"{re.escape(self.name)}" => (disabled|true)', overrides.stdout)
        job = run_command("launchctl", "print", self._target)
        pid = re.search(r"^\s*pid = (\d+)", job.stdout, re.MULTILINE)
        return UnitState(
            loaded=job.returncode == 0,
            enabled=self.path.exists() and not is_disabled,
            pid=int(pid[1]) if pid else None,
            failing=not pid and bool(re.search(r"last exit code = [1-9]", job.stdout)),
        )

    def enable(self) -> None:
        require_success(run_command("launchctl", "enable", self._target))

    def restart(self) -> None:
        # launchd reads a plist only when it loads it, so `kickstart` would start the old one again.
        self._unload()
        self._log.touch(mode=0o600)
        deadline = time.monotonic() + _LABEL_SECONDS
        while True:
            result = run_command("launchctl", "bootstrap", self._domain, str(self.path))
            if result.returncode != _LABEL_BUSY or time.monotonic() > deadline:
                break
            time.sleep(_POLL_SECONDS)
        require_success(result)

    def remove(self) -> None:
        self._unload()
        self.path.unlink(missing_ok=True)

    def _unload(self) -> None:
        if not self._is_loaded():
            return
        # `bootout` may return, even with an error, while the worker still drains. So this waits until the job is gone.
        run_command("launchctl", "bootout", self._target)
        deadline = time.monotonic() + STOP_SECONDS + _LABEL_SECONDS
        while self._is_loaded():
            if time.monotonic() > deadline:
                raise Refusal(Code.SERVICE_FAILED, f"`launchctl bootout {self._target}` did not stop it.")
            time.sleep(_POLL_SECONDS)

    def _is_loaded(self) -> bool:
        return run_command("launchctl", "print", self._target).returncode == 0
