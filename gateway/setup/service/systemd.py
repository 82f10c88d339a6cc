"""The worker as a systemd user unit."""

import os
import re
from pathlib import Path

from gateway.setup.service.job import RESTART_SECONDS, STOP_SECONDS, Job
from gateway.setup.service.manager import Manager, UnitState, require_success, run_command
from shared.base.errors import Code, Refusal
from shared.installation.home import Home
from shared.installation.invocation import solar

_UNIT = """\
# `solar worker install` rewrites this file. Keep your own settings in `systemctl --user edit {name}`.
[Unit]
Description=Solar worker
StartLimitIntervalSec=0

[Service]
ExecStart={command}
{environment}
# A stray signal ends the worker with status 0, and a database upgrade with status 1. It comes back after both.
Restart=always
RestartSec={restart_seconds}
# Only the worker gets SIGTERM. It lets its runs finish, ends the rest and records how each ended.
KillMode=mixed
TimeoutStopSec={stop_seconds}
# One run that exhausts memory must not stop the others.
OOMPolicy=continue
StandardOutput=journal
StandardError=journal
SyslogIdentifier=solar-worker

[Install]
WantedBy=default.target
"""
_VARIABLE = re.compile(r'^Environment="(\w+)=(.*)"\r?$', re.MULTILINE)
# systemd refuses a program whose path has a quote or a backslash, and turns `$$` into `$` only in the arguments.
# A program with one of these characters is therefore started through a shell.
_NOT_IN_A_PROGRAM = re.compile(r"""["'\\$]""")


class Systemd(Manager):
    system = "systemd"

    def __init__(self, home: Home) -> None:
        super().__init__(home)
        self.name = f"solar-worker{self._suffix}.service"
        config_home = Path(os.environ.get("XDG_CONFIG_HOME", ""))
        if not config_home.is_absolute():
            config_home = Path.home() / ".config"
        self.path = config_home / "systemd/user" / self.name
        self.logs = f"journalctl --user-unit {self.name}"

    def render(self, job: Job) -> bytes:
        command = job.command
        if _NOT_IN_A_PROGRAM.search(command[0]):
            command = ["/bin/sh", "-c", 'exec "$@"', "sh", *command]
        variables = (_quoted(f"{name}={value}") for name, value in job.environment.items())
        return _UNIT.format(
            name=self.name,
            command=" ".join(_quoted(word.replace("$", "$$")) for word in command),
            environment="\n".join(f"Environment={variable}" for variable in variables),
            restart_seconds=RESTART_SECONDS,
            stop_seconds=STOP_SECONDS,
        ).encode()

    def environment_in(self, unit: bytes) -> dict[str, str]:
        lines = _VARIABLE.findall(unit.decode(errors="replace"))
        return {name: re.sub(r"\\(.)", r"\1", value).replace("%%", "%") for name, value in lines}

    def state(self) -> UnitState:
        result = run_command(
            "systemctl", "--user", "show", "--property=LoadState,UnitFileState,SubState,MainPID", self.name
        )
        if result.returncode:
            raise Refusal(
                Code.SERVICE_MANAGER_UNAVAILABLE,
                "There is no systemd user session here, as in most containers, after su or sudo, or in WSL without "
                f"systemd. Log in as this user directly, or keep `{solar()} worker run` going some other way.",
            )
        properties = dict(re.findall(r"^(\w+)=(.*)$", result.stdout, re.MULTILINE))
        return UnitState(
            loaded=properties.get("LoadState") == "loaded",
            enabled=properties.get("UnitFileState") == "enabled",
            pid=int(properties.get("MainPID", 0)) or None,
            failing=properties.get("SubState", "").startswith(("auto-restart", "failed")),
        )

    def enable(self) -> None:
        # The unit is named by its path, so that systemd links it if systemd's XDG_CONFIG_HOME is not this shell's.
        _systemctl("enable", str(self.path))

    def restart(self) -> None:
        _systemctl("daemon-reload")
        _systemctl("restart", self.name)

    def remove(self) -> None:
        state = self.state()
        if state.loaded or state.pid:
            _systemctl("stop", self.name)
        if state.enabled or self.path.exists():
            _systemctl("disable", self.name)
        self.path.unlink(missing_ok=True)
        _systemctl("daemon-reload")

    def lingering(self) -> bool | None:
        result = run_command("loginctl", "show-user", str(os.getuid()), "--property=Linger")
        return None if result.returncode else result.stdout.strip() == "Linger=yes"


def _systemctl(*arguments: str) -> None:
    require_success(run_command("systemctl", "--user", *arguments))


def _quoted(word: str) -> str:
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'
