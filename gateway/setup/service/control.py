"""Installing, removing and describing the worker's service. These block, for as long as a worker takes to drain."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, TypeAlias

from msgspec import Struct

from gateway.service import secret_variables
from gateway.setup.service import job
from gateway.setup.service.inspection import NATIVE, ServiceStatus, installed_unit, manager_for, restart_owed, status
from gateway.setup.service.manager import Manager, System, UnitState
from shared.base import files
from shared.base.errors import Code, Refusal
from shared.installation import worker_report
from shared.installation.config import ConfigFile
from shared.installation.home import Home
from shared.processes import locks

__all__ = ["ServiceChange", "ServiceStatus", "Unit", "install", "status", "uninstall", "unit"]

Step: TypeAlias = Literal["write", "enable", "start", "restart", "stop", "remove"]

# A worker takes its lock well within this. One that is slower has not failed, so the wait just ends.
_START_SECONDS = 5
_LOOK_SECONDS = 0.1


class Unit(Struct, frozen=True):
    system: System
    path: str
    content: str
    # The names of the variables that `install` keeps beside the secrets, and not in the unit.
    private_variables: list[str]


class ServiceChange(Struct, frozen=True, kw_only=True):
    dry_run: bool
    # What was done, or in a dry run would be. Empty if all was as it should be.
    steps: list[Step]
    unit: Unit | None = None
    # The private variables that the service had, and has no longer.
    forgotten_variables: list[str] = []
    status: ServiceStatus


def unit(home: Home, system: System = NATIVE) -> Unit:
    """What `install` would write."""
    return _prepare(manager_for(home, system))[0]


def install(home: Home, system: System = NATIVE, *, dry_run: bool = False) -> ServiceChange:
    """Make the service match this shell, and run. A worker is restarted only if it has to be."""
    manager = manager_for(home, system)
    wanted, variables = _prepare(manager)
    saved = secret_variables.read(home)
    is_changed = installed_unit(manager) != wanted.content.encode() or saved != variables or restart_owed(home).exists()
    state = _state(manager, is_needed=not dry_run)
    steps: list[Step] = ["write"] if is_changed else []
    if is_changed or not state.enabled:
        steps.append("enable")
    report = worker_report.read(home)
    if must_start := is_changed or state.pid is None or (report.is_behind and not report.moves_by_itself):
        steps.append("start" if state.pid is None else "restart")
    if steps and not dry_run:
        home.make()
        with _writing(manager):
            if is_changed:
                restart_owed(home).touch()
                secret_variables.write(home, variables)
                files.replace(manager.path, wanted.content.encode())
            if "enable" in steps:
                manager.enable()
            if must_start:
                manager.restart()
                restart_owed(home).unlink(missing_ok=True)
                _see_it_start(manager)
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
        with _writing(manager):
            if steps:
                manager.remove()
            secret_variables.write(home, {})
            restart_owed(home).unlink(missing_ok=True)
    return ServiceChange(dry_run=dry_run, steps=steps, status=status(home, system))


def _prepare(manager: Manager) -> tuple[Unit, dict[str, str]]:
    config = ConfigFile(manager.home.config).current()
    wanted = job.from_this_shell(manager.home, config)
    variables = job.private_variables(wanted, manager.home, config)
    return Unit(manager.system, str(manager.path), manager.render(wanted).decode(), list(variables)), variables


def _state(manager: Manager, *, is_needed: bool) -> UnitState:
    try:
        return manager.state()
    except Refusal:
        if is_needed:
            raise
        return UnitState()


@contextmanager
def _writing(manager: Manager) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Refusal(Code.SERVICE_FAILED, f"{error.filename or manager.path}: {error.strerror}.") from error


def _see_it_start(manager: Manager) -> None:
    """A manager calls a start done once it has forked, whatever becomes of the process."""
    deadline = time.monotonic() + _START_SECONDS
    while not _has_started(manager.home) and time.monotonic() < deadline:
        if manager.state().failing:
            raise Refusal(Code.SERVICE_FAILED, f"It is installed, but the worker exited. To see why: `{manager.logs}`.")
        time.sleep(_LOOK_SECONDS)


def _has_started(home: Home) -> bool:
    """A worker that is behind may still hold the lock, and a new one writes its report only after taking it."""
    return locks.is_held(home.worker_lock) and not worker_report.read(home).is_behind
