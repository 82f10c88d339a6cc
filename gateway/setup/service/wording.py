"""What to tell a person about the service. The caller prints it, and makes it safe for a terminal."""

import os
import sys

from gateway.service import secret_variables
from gateway.setup.service.control import ServiceChange, ServiceStatus, Unit
from shared.installation.home import Home

_PAST_TENSE = {
    "write": "Wrote",
    "enable": "Enabled",
    "start": "Started",
    "restart": "Restarted",
    "stop": "Stopped",
    "remove": "Removed",
}


def describe_install(change: ServiceChange, home: Home) -> str:
    assert change.unit is not None
    condition = "installed" if change.status.worker_is_behind else "up to date"
    message = _steps(change) or f"{change.status.name} is {condition} and running.\n"
    if "write" in change.steps and change.unit.private_variables:
        names = ", ".join(change.unit.private_variables)
        message += f"Kept out of the unit, in {secret_variables.path(home)}: {names}\n"
    if change.forgotten_variables:
        message += f"No longer saved for the service: {', '.join(change.forgotten_variables)}\n"
    if change.status.system == "launchd" and "write" in change.steps:
        message += (
            "macOS asks before the worker reads a project in Documents, Desktop or Downloads. To allow it beforehand, "
            f"add {os.path.realpath(sys.executable)} to System Settings > Privacy & Security > Full Disk Access.\n"
        )
    if not change.dry_run:
        return f"{message}Its log: {change.status.logs}\n{notes(change.status)}"
    if "write" in change.steps:
        message += f"\n{change.unit.content}"
    # In a dry run the notes would only repeat the steps. They are shown if the manager cannot be reached, or if the
    # worker is behind and no step would change that.
    is_left_behind = change.status.worker_is_behind and not change.steps
    if not change.status.available or is_left_behind:
        message += notes(change.status)
    return message


def describe_uninstall(change: ServiceChange) -> str:
    message = _steps(change) or "No service is installed for this SOLAR_HOME.\n"
    if _is_started_by_hand(change.status):
        message += "A worker started by hand is still running.\n"
    return message


def status_rows(status: ServiceStatus) -> dict[str, str]:
    """Return the service's status as labelled rows."""
    no_or_unknown = "no" if _is_state_known(status) else "unknown"
    worker = "running, started by hand" if _is_started_by_hand(status) else "running"
    rows = {
        "worker": worker if status.worker_running else "not running",
        "service": f"{status.name} ({status.system})",
        "installed": "yes" if status.installed else "no",
        "enabled": "yes" if status.enabled else no_or_unknown,
        "running": f"yes, pid {status.pid}" if status.running else no_or_unknown,
    }
    if status.installed:
        rows |= {"out of date": "yes" if status.out_of_date else "no", "file": status.path, "log": status.logs}
    if status.worker_version:
        rows["version"] = f"the worker runs Solar {status.worker_version}"
    return rows


def notes(status: ServiceStatus) -> str:
    return "".join(f"{line}\n" for line in ("", *status.notes)) if status.notes else ""


def describe_private_variables(unit: Unit) -> str:
    """Return a line that names the private variables that the unit leaves out, if there are any."""
    names = ", ".join(unit.private_variables)
    return f"Left out, as they may be secret: {names}. `worker install` saves them apart.\n" if names else ""


def _steps(change: ServiceChange) -> str:
    message = ""
    for step in change.steps:
        verb = f"Would {step}" if change.dry_run else _PAST_TENSE[step]
        target = change.status.path if step in ("write", "remove") else change.status.name
        message += f"{verb} {target}\n"
    return message


def _is_state_known(status: ServiceStatus) -> bool:
    return status.available or not status.installed


def _is_started_by_hand(status: ServiceStatus) -> bool:
    return status.worker_running and _is_state_known(status) and not status.running
