"""Checking, before a run begins, that what its claim relied on is still true.

A claim reads no disk. It goes by the task's stored paths, and by what the worker last found out about its machine. If
any of that has changed, the run raises `CannotStartYet`, and the next claim judges the task again.
"""

import errno
import os
import sys

import msgspec

from shared.base import paths
from shared.git import repositories
from shared.installation.home import Home
from shared.installation.invocation import solar
from shared.records.workers import RunSite
from shared.store import Store
from shared.tasks import hosts, lifecycle, risk, trust
from shared.tasks.model import Task
from shared.tasks.spec import RunProfile
from worker.base.failure import CannotStartYet, Failure
from worker.base.scratch import Scratch
from worker.copies.copy import Confinement
from worker.logins.access import ModelAccess
from worker.providers import provider_for
from worker.sandbox import nesting, probe

# After either of these, the worker looks at its machine again.
SANDBOX_UNAVAILABLE = "sandbox_unavailable"
SEAL_UNAVAILABLE = "seal_unavailable"


def folder_is_open(task: Task) -> None:
    """Fail if the privacy settings of macOS keep this process out of the task's folder.

    A terminal has usually been allowed into Documents, Desktop and Downloads, and the worker's service has not.
    """
    try:
        os.scandir(task.spec.folder).close()
    except OSError as error:
        # Ordinary permissions give EACCES. The step that needs the folder reports that, and any other error.
        if error.errno == errno.EPERM:
            raise Failure(
                "folder_invalid",
                f"macOS does not let Solar read {task.spec.folder}. Add {os.path.realpath(sys.executable)} to "
                "System Settings > Privacy & Security > Full Disk Access, or move the project out of Documents, "
                "Desktop, Downloads and iCloud Drive. Then queue the task again.",
            ) from None


def paths_are_unmoved(task: Task, site: RunSite) -> None:
    spec = task.spec
    real_paths = {path: os.path.realpath(path) for path in (spec.folder, *spec.scopes)}
    moved = {path: real for path, real in real_paths.items() if real != path}
    if moved:
        message = "; ".join(f"{path} now leads to {real}" for path, real in moved.items())
        changes = lifecycle.amended_columns(task, spec.relocated(moved), site)
        raise CannotStartYet("folder_invalid", f"{message}.", **changes)


async def sandbox_works(task: Task, scratch: Scratch, home: Home) -> Confinement:
    has_overlays = False
    if task.sandboxed:
        problem, has_overlays = await probe.run(scratch)
        if problem is not None:
            raise CannotStartYet(SANDBOX_UNAVAILABLE, f"No sandbox works. {problem}")
    return Confinement(
        scratch=scratch, is_sandboxed=task.sandboxed, has_overlays=has_overlays, solar_home=str(home.root)
    )


async def own_sandbox_starts(task: Task, scratch: Scratch) -> None:
    """Fail a reader whose CLI needs a sandbox that cannot start. It would pay for an answer, having read nothing."""
    reads_files = task.profile in (RunProfile.ASK, RunProfile.REPOSITORY_REVIEW)
    if not (task.sandboxed and reads_files and provider_for(task.spec).reads_in_own_sandbox):
        return
    problem = await nesting.find_problem(scratch)
    if problem is not None:
        raise Failure(
            "sandbox_cannot_nest",
            f"{problem} A {task.spec.provider} reader runs its commands in one, so it could read nothing. "
            f"`{solar()} doctor` says how to allow it. Until then, give the task to another agent.",
        )


async def trust_stands(task: Task, site: RunSite, store: Store) -> None:
    """For a queued task that was claimed under trust, check that its folder still holds the trusted repository."""
    spec = task.spec
    if task.is_authorized or spec.git_folder is None:
        return
    git_folder = repositories.identity_around(spec.checkout, paths.user_home())
    if git_folder != spec.git_folder:
        changes = lifecycle.amended_columns(task, msgspec.structs.replace(spec, git_folder=git_folder), site)
        raise CannotStartYet("folder_invalid", f"{spec.checkout} no longer holds the same repository.", **changes)
    if await trust.end_if_replaced(store, spec.git_folder) is None:
        raise CannotStartYet("folder_invalid", f"The repository at {spec.checkout} is no longer trusted.")


def why_not_sealed(task: Task, access: ModelAccess) -> str | None:
    """Return why a sandboxed run will not be sealed, by the user's login as it is now."""
    is_open = hosts.ANY in task.spec.allowed_hosts(sandboxed=True)
    return risk.OPEN_NETWORK_REASON if is_open else access.not_sealed
