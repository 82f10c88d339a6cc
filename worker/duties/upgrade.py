"""Moving to the version of Solar that is now installed.

Once Solar's files have changed, the worker claims nothing more, since it would import parts of one version into the
other. Its runs take as long as they need. The worker then waits until the installer is done and the new version has
shown that it can start. Only then does it stop, and its process becomes the new worker.
"""

import logging
import subprocess
import sys
from collections.abc import Callable

import anyio

from shared.base import limits
from shared.base.errors import Code, Refusal
from worker.duties.dispatch import Dispatch
from worker.lifecycle import installed_files
from worker.lifecycle.installed_files import InstalledFiles
from worker.lifecycle.reporter import Reporter

log = logging.getLogger(__name__)

# The installer counts as done if the files stay unchanged for this long, and throughout the new version's trial.
_SETTLE_SECONDS = 1
_TRIAL_SECONDS = 60


class Upgrade:
    topic = None
    look_seconds = limits.POLL_SECONDS

    def __init__(
        self, installed: InstalledFiles, dispatch: Dispatch, reporter: Reporter, stop: Callable[[], None]
    ) -> None:
        self._installed = installed
        self._dispatch = dispatch
        self._reporter = reporter
        self._stop = stop

    async def run_once(self) -> None:
        if not self._installed.have_changed():
            return
        if self._reporter.note_outdated():
            log.info("Solar was upgraded. The worker claims nothing more, and restarts once its runs have ended.")
        if self._dispatch.under_way:
            return
        fingerprint_before = installed_files.fingerprint()
        await anyio.sleep(_SETTLE_SECONDS)
        problem = await _try_new_version()
        if installed_files.fingerprint() != fingerprint_before:
            return
        if problem is not None:
            raise Refusal(Code.UPGRADE_UNUSABLE, f"It says: {problem}")
        self._stop()


def own_command() -> list[str]:
    """Return the command that started this worker. After an upgrade, the same command starts the new version."""
    return [sys.executable, *sys.orig_argv[1:]]


async def _try_new_version() -> str | None:
    """Return why the new version cannot start, or None if it can."""
    try:
        with anyio.fail_after(_TRIAL_SECONDS):
            trial = await anyio.run_process([*own_command(), "--check"], stdin=subprocess.DEVNULL, check=False)
    except TimeoutError:
        return f"nothing, after {_TRIAL_SECONDS} s."
    except OSError as error:
        return f"{sys.executable}: {error.strerror}."
    if trial.returncode == 0:
        return None
    return trial.stderr.decode(errors="replace").strip().rpartition("\n")[2]
