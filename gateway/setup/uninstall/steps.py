"""The steps of an uninstall. Each does nothing if it has been done already. Everything here blocks."""

import os
import subprocess
from contextlib import ExitStack
from typing import Literal

import anyio
import msgspec
from msgspec import Struct

from gateway.setup.clients import registration
from gateway.setup.clients.known import CLIENTS
from gateway.setup.clients.registration import RegistrationChange
from gateway.setup.service import control
from gateway.setup.service.control import ServiceChange
from gateway.setup.uninstall import data
from shared.base.errors import Code, Refusal
from shared.installation.home import Home
from shared.installation.invocation import worker_command
from shared.landing import unlanded
from shared.landing.unlanded import KeptFolder, UnlandedBranch
from shared.processes import locks
from shared.store import open_store

_STILL_RUNNING = "A worker that was started by hand, or a `solar run`, is still going. Stop it, then try again."


class Uninstalled(Struct, kw_only=True):
    """What an uninstall has done, or in a dry run would do."""

    dry_run: bool
    service: ServiceChange
    # The clients that had an entry, or whose settings could not be edited.
    clients: list[RegistrationChange]
    copies_removed: int
    unlanded_branches: list[UnlandedBranch] = []
    kept_folders: list[KeptFolder] = []
    # Why the store could not be read, if it could not. The unlanded work is then unknown.
    store_problem: str | None = None
    # What would make the uninstall that a dry run shows be refused.
    obstacle: str | None = None
    home: str
    data: Literal["kept", "deleted", "absent"]
    # A PostgreSQL database is never deleted, because other machines may use it.
    has_shared_database: bool

    @property
    def changes_anything(self) -> bool:
        removes_entry = any(change.action == "removed" for change in self.clients)
        return bool(removes_entry or self.service.steps or self.copies_removed or self.data == "deleted")

    @property
    def needs_the_data(self) -> bool:
        """Whether deleting the data could lose work."""
        return bool(self.kept_folders or self.store_problem)


def plan(home: Home, *, delete_data: bool, is_preview: bool) -> Uninstalled:
    """Return what `carry_out` would do, or refuse if it could not finish. A preview only notes what still runs."""
    if delete_data and home.root.exists():
        data.refuse_if_shared_with_others(home)
    result = _start_report(home, control.uninstall(home, dry_run=True), dry_run=True)
    # Each worker and each `solar run` holds one of these locks. The service's worker is stopped by the uninstall.
    owners = sum(map(locks.is_held, home.locks.glob("*.owner")))
    if owners > int(result.service.status.running):
        if not is_preview:
            raise Refusal(Code.UNINSTALL_REFUSED, _STILL_RUNNING)
        result.obstacle = _STILL_RUNNING
    _add_unlanded_work(home, result)
    if delete_data and result.data == "kept" and not result.needs_the_data:
        result.data = "deleted"
    return result


def carry_out(home: Home, *, delete_data: bool) -> Uninstalled:
    result = _start_report(home, control.uninstall(home), dry_run=False)
    with ExitStack() as stack:
        if home.locks.is_dir() and not locks.shut_out_work(home, stack):
            raise Refusal(Code.UNINSTALL_REFUSED, _STILL_RUNNING)
        _remove_copies(home, result)
        _add_unlanded_work(home, result)
        if delete_data and result.data == "kept" and not result.needs_the_data and data.delete(home):
            result.data = "deleted"
    return result


def _start_report(home: Home, service: ServiceChange, *, dry_run: bool) -> Uninstalled:
    """Remove the clients' entries, unless this is a dry run, and return the report so far."""
    changes = (registration.uninstall(client, home, dry_run=dry_run, only_own=True) for client in CLIENTS.values())
    return Uninstalled(
        dry_run=dry_run,
        service=service,
        clients=[change for change in changes if change.action != "unchanged"],
        copies_removed=len(_copies(home)),
        home=str(home.root),
        data="kept" if home.root.exists() else "absent",
        has_shared_database=home.is_shared,
    )


def _copies(home: Home) -> list[str]:
    return sorted(str(path) for path in home.worktrees.glob("[!.]*") if not path.suffix)


def _has_store(home: Home) -> bool:
    return home.root.exists() and (home.is_shared or home.has_embedded_data)


def _remove_copies(home: Home, result: Uninstalled) -> None:
    reasons = {}
    if _has_store(home):
        environment = os.environ | {"SOLAR_HOME": str(home.root)}
        command = worker_command("remove-copies")
        done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, check=False)
        if done.returncode == 0:
            reasons = {kept.path: kept.reason for kept in msgspec.json.decode(done.stdout, type=list[KeptFolder])}
    remaining = _copies(home)
    result.copies_removed -= len(remaining)
    result.kept_folders += [KeptFolder(path, reasons.get(path, "Its work could not be read.")) for path in remaining]


def _add_unlanded_work(home: Home, result: Uninstalled) -> None:
    async def read_branches() -> list[UnlandedBranch]:
        async with open_store(home) as store:
            return await unlanded.branches(store)

    for folder in sorted(home.runs.glob(home.run_unapplied_changes("*").name)):
        result.kept_folders.append(KeptFolder(str(folder), "It has changes that could not be applied to your files."))
    if _has_store(home):
        try:
            result.unlanded_branches = anyio.run(read_branches)
        except Refusal as refusal:
            result.store_problem = str(refusal)
