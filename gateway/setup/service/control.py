"""Installing, removing and describing the worker's service. These calls block for as long as a worker drains."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, TypeAlias

from msgspec import Struct

from gateway.service import secret_variables
from gateway.setup.service import job
from gateway.setup.service.inspection import NATIVE, ServiceStatus, installed_unit, manager_for, restart_marker, status
from gateway.setup.service.manager import Manager, System, UnitState
from shared.base import files
from shared.base.errors import Code, Refusal
from shared.installation import worker_report
from shared.installation.config import ConfigFile
from shared.installation.home import Home
from shared.processes import locks

__all__ = ["ServiceChange", "ServiceStatus", "Unit", "install", "status", "uninstall", "unit"]

Step: TypeAlias = Literal["write", "enable", "start", "restart", "stop", "remove"]

# A worker usually takes its lock well within this time. A slower one has not failed, so the wait ends with no error.
_START_SECONDS = 5
_POLL_SECONDS = 0.1


class Unit(Struct, frozen=True):
    system: System
    path: str
    content: str
    # The names of the variables that `install` keeps beside the secrets, and not in the unit.
    private_variables: list[str]


class ServiceChange(Struct, frozen=True, kw_only=True):
    dry_run: bool
    # The steps that were taken, or in a dry run would be. The list is empty if nothing had to change.
    steps: list[Step]
    unit: Unit | None = None
    # The private variables that the service had, and has no longer.
    forgotten_variables: list[str] = []
    status: ServiceStatus


def unit(home: Home, system: System = NATIVE) -> Unit:
    """Return the unit that `install` would write."""
    wanted, _ = _prepare(manager_for(home, system))
    return wanted


def install(home: Home, system: System = NATIVE, *, dry_run: bool = False) -> ServiceChange:
    """Make the service match this shell's environment, and start it. A worker is restarted only if it has to be."""
    manager = manager_for(home, system)
    wanted, variables = _prepare(manager)
    saved = secret_variables.read(home)
    is_unit_changed = installed_unit(manager) != wanted.content.encode()
    is_changed = is_unit_changed or saved != variables or restart_marker(home).exists()
    state = _state(manager, is_needed=not dry_run)
    steps: list[Step] = ["write"] if is_changed else []
    if is_changed or not state.enabled:
        steps.append("enable")
    report = worker_report.read(home)
    is_stuck_on_old_version = report.is_behind and not report.upgrades_itself
    must_start = is_changed or state.pid is None or is_stuck_on_old_version
    if must_start:
        steps.append("start" if state.pid is None else "restart")
    if steps and not dry_run:
        home.make()
        with _refusing_os_errors(manager):
            if is_changed:
                restart_marker(home).touch()
                secret_variables.write(home, variables)
                files.replace(manager.path, wanted.content.encode())
            if "enable" in steps:
                manager.enable()
            if must_start:
                manager.restart()
                restart_marker(home).unlink(missing_ok=True)
                _wait_for_start(manager)
    forgotten = sorted(saved.keys() - variables.keys())
    return ServiceChange(
        dry_run=dry_run, steps=steps, unit=wanted, forgotten_variables=forgotten, status=status(home, system)
    )


def uninstall(home: Home, system: System = NATIVE, *, dry_run: bool = False) -> ServiceChange:
    """Stop and remove the service. Tasks, settings and logs stay, and so does a worker that was started by hand."""
    manager = manager_for(home, system)
    is_installed = installed_unit(manager) is not None
    state = _state(manager, is_needed=is_installed and not dry_run)
    steps: list[Step] = ["stop"] if state.pid else []
    if is_installed or state.loaded:
        steps.append("remove")
    if not dry_run:
        with _refusing_os_errors(manager):
            if steps:
                manager.remove()
            secret_variables.write(home, {})
            restart_marker(home).unlink(missing_ok=True)
    return ServiceChange(dry_run=dry_run, steps=steps, status=status(home, system))


def _prepare(manager: Manager) -> tuple[Unit, dict[str, str]]:
    """Return the unit for this shell's environment, and the private variables that are saved apart from it."""
    config = ConfigFile(manager.home.config).current()
    shell_job = job.from_this_shell(manager.home, config)
    variables = job.private_variables(shell_job, manager.home, config)
    content = manager.render(shell_job).decode()
    wanted = Unit(system=manager.system, path=str(manager.path), content=content, private_variables=list(variables))
    return wanted, variables


def _state(manager: Manager, *, is_needed: bool) -> UnitState:
    """Return the service's state. If the manager cannot be reached, refuse only if `is_needed`."""
    try:
        return manager.state()
    except Refusal:
        if is_needed:
            raise
        return UnitState()


@contextmanager
def _refusing_os_errors(manager: Manager) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Refusal(Code.SERVICE_FAILED, f"{error.filename or manager.path}: {error.strerror}.") from error


def _wait_for_start(manager: Manager) -> None:
    """Wait for the worker to start, and refuse if it exits. A manager reports success as soon as it has forked."""
    deadline = time.monotonic() + _START_SECONDS
    while not _has_started(manager.home) and time.monotonic() < deadline:
        if manager.state().failing:
            raise Refusal(Code.SERVICE_FAILED, f"It is installed, but the worker exited. To see why: `{manager.logs}`.")
        time.sleep(_POLL_SECONDS)


def _has_started(home: Home) -> bool:
    """Return whether an up-to-date worker holds the lock.

    The lock alone proves nothing, since an older worker may still hold it. A new one writes its report after taking it.
    """
    return locks.is_held(home.worker_lock) and not worker_report.read(home).is_behind
