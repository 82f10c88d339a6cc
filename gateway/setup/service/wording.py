"""What to tell a person about the service. The caller prints it, and makes it safe for a terminal."""

from gateway.service import secret_variables
from gateway.setup.service.control import ServiceChange, ServiceStatus, Unit
from shared.installation.home import Home

_DONE = {
    "write": "Wrote",
    "enable": "Enabled",
    "start": "Started",
    "restart": "Restarted",
    "stop": "Stopped",
    "remove": "Removed",
}


def installed(change: ServiceChange, home: Home) -> str:
    assert change.unit is not None
    standing = "installed" if change.status.worker_is_behind else "up to date"
    said = _steps(change) or f"{change.status.name} is {standing} and running.\n"
    if "write" in change.steps and (names := change.unit.private_variables):
        said += f"Kept out of the unit, in {secret_variables.path(home)}: {', '.join(names)}\n"
    if names := change.forgotten_variables:
        said += f"No longer saved for the service: {', '.join(names)}\n"
    if not change.dry_run:
        return f"{said}Its log: {change.status.logs}\n{notes(change.status)}"
    if "write" in change.steps:
        said += f"\n{change.unit.content}"
    # Notes on the service as it stands would only repeat the steps, unless these cannot be taken.
    is_repetition = change.status.available and (change.steps or not change.status.worker_is_behind)
    return said if is_repetition else said + notes(change.status)


def uninstalled(change: ServiceChange) -> str:
    said = _steps(change) or "No service is installed for this SOLAR_HOME.\n"
    return said + ("A worker started by hand is still running.\n" if _is_by_hand(change.status) else "")


def facts(found: ServiceStatus) -> dict[str, str]:
    no = "no" if _is_known(found) else "unknown"
    worker = "running, started by hand" if _is_by_hand(found) else "running"
    said = {
        "worker": worker if found.worker_running else "not running",
        "service": f"{found.name} ({found.system})",
        "installed": "yes" if found.installed else "no",
        "enabled": "yes" if found.enabled else no,
        "running": f"yes, pid {found.pid}" if found.running else no,
    }
    if found.installed:
        said |= {"out of date": "yes" if found.out_of_date else "no", "file": found.path, "log": found.logs}
    if found.worker_version:
        said["version"] = f"the worker runs Solar {found.worker_version}"
    return said


def notes(found: ServiceStatus) -> str:
    return "".join(f"{line}\n" for line in ("", *found.notes)) if found.notes else ""


def left_out(unit: Unit) -> str:
    names = ", ".join(unit.private_variables)
    return f"Left out, as they may be secret: {names}. `worker install` saves them apart.\n" if names else ""


def _steps(change: ServiceChange) -> str:
    said = ""
    for step in change.steps:
        verb = f"Would {step}" if change.dry_run else _DONE[step]
        said += f"{verb} {change.status.path if step in ('write', 'remove') else change.status.name}\n"
    return said


def _is_known(found: ServiceStatus) -> bool:
    return found.available or not found.installed


def _is_by_hand(found: ServiceStatus) -> bool:
    return found.worker_running and _is_known(found) and not found.running
