"""The state of the service, and what its owner should do about it. Nothing here changes anything."""

import sys
from pathlib import Path

from msgspec import Struct

from gateway.setup.service import job, search_path
from gateway.setup.service.job import Job
from gateway.setup.service.launchd import Launchd
from gateway.setup.service.manager import Manager, System, UnitState
from gateway.setup.service.systemd import Systemd
from shared import __version__
from shared.base.errors import Code, Refusal
from shared.installation import worker_report
from shared.installation.config import ConfigFile
from shared.installation.home import Home
from shared.installation.invocation import solar
from shared.processes import locks

NATIVE: System = "launchd" if sys.platform == "darwin" else "systemd"


class ServiceStatus(Struct, frozen=True, kw_only=True):
    system: System
    name: str
    path: str
    logs: str
    # Whether the manager answered. If it did not, `enabled` and `running` are unknown and given as false.
    available: bool
    installed: bool
    enabled: bool
    running: bool
    pid: int | None
    out_of_date: bool
    lingering: bool | None
    # Whether any worker serves the store: the service's, or one started by hand.
    worker_running: bool
    # The version that this worker runs, and whether a newer one is installed.
    worker_version: str | None
    worker_is_behind: bool
    # The installed unit's variables, in which to try a provider as the worker would.
    environment: dict[str, str]
    notes: list[str]


def manager_for(home: Home, system: System) -> Manager:
    return Launchd(home) if system == "launchd" else Systemd(home)


def installed_unit(manager: Manager) -> bytes | None:
    """Return the content of the service's file, if there is one. Refuse somebody else's file of the same name."""
    try:
        unit = manager.path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise Refusal(Code.SERVICE_FAILED, f"{manager.path}: {error.strerror}.") from error
    if manager.environment_in(unit).get("SOLAR_HOME") != str(manager.home.root):
        raise Refusal(Code.SERVICE_CONFLICT, f"{manager.path} was left untouched. Move it away, then try again.")
    return unit


def restart_marker(home: Home) -> Path:
    """Return the path of a file that exists from before a unit is rewritten until the service has been restarted.

    It lets the next install finish one that was cut short.
    """
    return home.root / "service.restart"


def status(home: Home, system: System = NATIVE) -> ServiceStatus:
    """Describe the service. This never refuses: whatever stands in the way is put in the notes."""
    manager = manager_for(home, system)
    notes = []
    state = None
    try:
        state = manager.state()
    except Refusal as refusal:
        notes.append(refusal.hint)

    unit = None
    environment = {}
    out_of_date_reasons = []
    try:
        unit = installed_unit(manager)
        if unit:
            environment = manager.environment_in(unit)
            only_in_shell, absent = _missing_programs(home, environment.get("PATH", ""))
            out_of_date_reasons = _why_out_of_date(manager, unit, environment, only_in_shell)
            notes += out_of_date_reasons
            notes += [f"An agent needs {name}. Put it on PATH, then run `{solar()} worker install`." for name in absent]
    except Refusal as refusal:
        notes.append(f"{refusal.code.message} {refusal.hint}")

    known_state = state or UnitState()
    worker_running = locks.is_held(home.worker_lock)
    report = worker_report.read(home) if worker_running else None
    if report and report.upgrade_notice:
        needs_service_restart = known_state.pid and not report.upgrades_itself
        restart = f"The service runs Solar {report.version}. `{solar()} worker install` restarts it on {__version__}."
        notes.append(restart if needs_service_restart else report.upgrade_notice)
    lingering = None
    if state:
        lingering = manager.lingering()
        notes += _advice(manager, state, bool(unit), worker_running)
    if unit and lingering is False:
        notes.append("The worker stops when you log out. To keep it running, from boot on: `loginctl enable-linger`.")
    worker_is_behind = report is not None and report.is_behind
    runs_old_worker = bool(known_state.pid) and worker_is_behind
    return ServiceStatus(
        system=system,
        name=manager.name,
        path=str(manager.path),
        logs=manager.logs,
        available=state is not None,
        installed=bool(unit),
        enabled=known_state.enabled,
        running=known_state.pid is not None,
        pid=known_state.pid,
        out_of_date=bool(out_of_date_reasons) or runs_old_worker,
        lingering=lingering,
        worker_running=worker_running,
        worker_version=report.version if report else None,
        worker_is_behind=worker_is_behind,
        environment=environment,
        notes=notes,
    )


def _why_out_of_date(manager: Manager, unit: bytes, environment: dict[str, str], only_in_shell: list[str]) -> list[str]:
    """Return the reasons to install the service again.

    Shells differ, so a difference from the unit's variables counts only if the service misses a program because of it.
    """
    reasons = []
    if unit != manager.render(Job(job.command(), environment)):
        reasons.append("The unit was edited, or written by another copy or version of Solar.")
    if restart_marker(manager.home).exists():
        reasons.append("The last install did not finish.")
    if only_in_shell:
        reasons.append(f"This shell finds {', '.join(only_in_shell)}, and the service does not.")
    return [f"{reason} Run `{solar()} worker install`." for reason in reasons]


def _missing_programs(home: Home, saved_path: str) -> tuple[list[str], list[str]]:
    """Return the agents' programs that the service does not find: those that a new install would find, and the rest."""
    config = ConfigFile(home.config).current()
    missing = search_path.missing_from(saved_path, config)
    missing_after_install = search_path.missing_from(search_path.for_service(config), config)
    only_in_shell = [name for name in missing if name not in missing_after_install]
    absent = [name for name in missing if name in missing_after_install]
    return only_in_shell, absent


def _advice(manager: Manager, state: UnitState, is_installed: bool, worker_running: bool) -> list[str]:
    install = f"`{solar()} worker install`"
    if not is_installed:
        return [f"{install} keeps a worker running in the background."]
    advice = [] if state.enabled else [f"The service does not start at login. {install} enables it."]
    if state.failing and worker_running:
        advice.append("A worker started by hand is running. The service takes over once that stops.")
    elif state.failing:
        advice.append(f"The worker keeps failing. To see why: `{manager.logs}`.")
    elif state.pid is None:
        advice.append(f"The service is stopped. {install} starts it.")
    return advice
