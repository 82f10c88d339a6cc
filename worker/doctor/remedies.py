"""What `doctor` tells the user to do when this machine's sandbox does not start, does not nest or has no overlays."""

import os
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import anyio

from shared.installation.invocation import solar
from shared.installation.provider_checks import Shortfall
from worker.sandbox import SANDBOX

_VERSION_SECONDS = 5
_FIRST_VERSION_WITH_OVERLAYS = (0, 11)

# Ubuntu has this switch on from 24.04. A program then gets a usable user namespace only if its profile allows that.
_RESTRICTION_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_PROFILES = Path("/etc/apparmor.d")
# This profile of Ubuntu's lets bubblewrap start, and denies capabilities to everything inside it.
_RESTRICTING_PROFILE = "bwrap-userns-restrict"
_PROFILE = """\
abi <abi/4.0>,
include <tunables/global>

profile bwrap "{path}" flags=(unconfined) {{
  userns,
}}
"""
# Any other character would have a meaning in a profile's pattern, or could end the here-document.
_PLAIN_PATH = re.compile(r"[\w/.+ -]+")
_APPARMOR_FIX = (
    "AppArmor restricts user namespaces here. Give bubblewrap a profile that allows them, with the commands below. "
    "Any program on this machine can then get a user namespace through bubblewrap."
)


def for_no_sandbox(problem: str) -> Shortfall:
    """`problem` is the probe's, which ends with the sandbox's general advice."""
    what = f"No sandbox works, so every task needs consent. {problem.removesuffix(SANDBOX.remedy).rstrip()}"
    commands = _apparmor_commands()
    return Shortfall(what, _APPARMOR_FIX if commands else SANDBOX.remedy, commands)


def for_no_nesting(problem: str, agents: list[str]) -> Shortfall:
    what = f"{problem} So asks and reviews by {' and '.join(agents)} fail. Tasks that write still work."
    commands = _apparmor_commands()
    if commands:
        return Shortfall(what, _APPARMOR_FIX, commands)
    fix = (
        "Allow user namespaces inside user namespaces: look at user.max_user_namespaces, and at the security profile "
        "of any container. Until then, give asks and reviews to another agent."
    )
    return Shortfall(what, fix)


def for_no_overlays(version: str) -> Shortfall:
    numbers = tuple(map(int, re.findall(r"\d+", version)[:2]))
    effect = (
        "Tasks still run sealed, but each run copies the project's dependencies and starts with empty package caches, "
        "and a folder that is too large to copy needs consent."
    )
    if numbers < _FIRST_VERSION_WITH_OVERLAYS:
        fix = (
            "For quicker starts, put bubblewrap 0.11 or later first on PATH (Ubuntu 24.04 has only 0.9), "
            f"and run `{solar()} worker install`."
        )
        return Shortfall(f"There are no overlays in {version}. {effect}", fix)
    fix = "For quicker starts, use Linux 5.11 or later, and keep SOLAR_HOME on a local disk such as ext4 or XFS."
    return Shortfall(f"The kernel refused an overlay under SOLAR_HOME. {effect}", fix)


async def bubblewrap_version() -> str:
    """Return the name and version of the worker's bubblewrap, as in `bubblewrap 0.9.0`."""
    with anyio.move_on_after(_VERSION_SECONDS), suppress(OSError):
        done = await anyio.run_process(["bwrap", "--version"], stdin=subprocess.DEVNULL, check=False)
        version = re.match(rb"bubblewrap [\d.]+", done.stdout)
        if version:
            return version[0].decode()
    return "bubblewrap of no known version"


def _apparmor_commands() -> str | None:
    """Return the commands that give the worker's bubblewrap a profile, or None if AppArmor is not in its way."""
    bwrap = shutil.which("bwrap")
    restricting = _PROFILES / _RESTRICTING_PROFILE
    is_restricting = os.path.lexists(restricting) and not os.path.lexists(_PROFILES / "disable" / _RESTRICTING_PROFILE)
    if bwrap is None or not (is_restricting or _is_switched_on()):
        return None
    path = os.path.realpath(bwrap)
    if not _PLAIN_PATH.fullmatch(path):
        return None
    commands = []
    if is_restricting:
        # Ubuntu's profile has the same name and program, so it would take the new one's place at the next boot.
        commands += [
            f"sudo apparmor_parser --remove {restricting}",
            f"sudo mkdir -p {_PROFILES}/disable",
            f"sudo ln -s {restricting} {_PROFILES}/disable/",
        ]
    commands += [
        f"sudo tee {_PROFILES}/bwrap >/dev/null <<'EOF'\n{_PROFILE.format(path=path)}EOF",
        f"sudo apparmor_parser --replace {_PROFILES}/bwrap",
    ]
    return "\n".join(commands)


def _is_switched_on() -> bool:
    with suppress(OSError):
        return _RESTRICTION_SWITCH.read_text().strip() == "1"
    return False
