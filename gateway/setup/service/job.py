"""What a service runs, whichever manager runs it: a command, and what it keeps of the shell that installed it."""

import os
import re
import sys
from pathlib import Path

from msgspec import Struct

from gateway.service import start_worker
from gateway.setup.service import search_path
from shared.base.errors import Code, Refusal
from shared.installation import secrets
from shared.installation.config import Config
from shared.installation.home import Home
from shared.installation.providers import RECORDS
from shared.installation.variables import API_KEY, API_URL, CERTIFICATES, DATABASE_URL, PROXIES

# After the drain, ending a run takes up to 9 s and each of its hooks up to 30 s. launchd waits 60 s at most.
STOP_SECONDS = start_worker.DRAIN_SECONDS + 40
# This is launchd's default. Restarts are unlimited, since what stops a worker (a full disk, a second worker) passes.
RESTART_SECONDS = 10

_LOCALE = ("ALL", "COLLATE", "CTYPE", "MESSAGES", "MONETARY", "NUMERIC", "TIME")
# These variables are copied into the unit. TMPDIR is not, because its folder may be removed when the shell ends.
_SETTINGS = ("LANG", *(f"LC_{part}" for part in _LOCALE), "TZ", "XDG_CONFIG_HOME", "SOLAR_APPROVAL_WAIT_HOURS")
# Any URL may hold a password, so none is inspected: all count as secret.
_PRIVATE = (*PROXIES, DATABASE_URL, API_URL, API_KEY)
# These name things that end with a login. A saved one would hide the fresh one that the manager gives.
_LOGIN_SESSION_VARIABLES = ("SSH_AUTH_SOCK", "DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR", "TMPDIR")

_NOT_UTF8 = re.compile(r"[\ud800-\udfff]")
# XML takes no control character, and systemd none of Unicode's noncharacters.
_NOT_FOR_A_UNIT = re.compile(
    r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufdd0-\ufdef"
    + "".join(chr(plane << 16 | last) for plane in range(17) for last in (0xFFFE, 0xFFFF))
    + "]"
)


class Job(Struct, frozen=True):
    """All that goes into a unit. None of it is secret."""

    command: list[str]
    environment: dict[str, str]


def command() -> list[str]:
    # The path is not resolved, because Python finds its virtual environment from where the link is.
    return [sys.executable, "-I", "-m", start_worker.__name__, f"--drain-seconds={start_worker.DRAIN_SECONDS}"]


def from_this_shell(home: Home, config: Config) -> Job:
    environment = {"SOLAR_HOME": str(home.root), "HOME": str(Path.home()), "PATH": search_path.for_service(config)}
    agents_homes = [record.home_variable for record in RECORDS.values() if record.home_variable]
    environment |= _shell_variables(*_SETTINGS, *agents_homes)
    environment |= {name: str(Path(value).absolute()) for name, value in _shell_variables(*CERTIFICATES).items()}
    _refuse_forbidden_characters(environment | {"The path of Solar's Python": sys.executable}, _NOT_FOR_A_UNIT)
    return Job(command(), environment)


def private_variables(job: Job, home: Home, config: Config) -> dict[str, str]:
    """Return the variables that a worker started from this shell would use, but that must stay out of the unit."""
    passed = {name for provider in config.providers.values() for name in provider.pass_env}
    if passed:
        passed -= {*secrets.read(home.secrets), *job.environment, *_LOGIN_SESSION_VARIABLES}
    variables = _shell_variables(*_PRIVATE, *sorted(passed))
    _refuse_forbidden_characters(variables, _NOT_UTF8)
    return variables


def _shell_variables(*names: str) -> dict[str, str]:
    """Return those of the named variables that are set and not empty."""
    return {name: os.environ[name] for name in names if os.environ.get(name)}


def _refuse_forbidden_characters(values: dict[str, str], forbidden: re.Pattern[str]) -> None:
    for name, value in values.items():
        if forbidden.search(value):
            raise Refusal(Code.SERVICE_VALUE_INVALID, f"{name} has a control character, or is not UTF-8.")
