"""Moving to the version of Solar that is now installed.

Once Solar's files have changed, the worker claims nothing more, since it would import parts of one version into the
other. Its runs take as long as they need. When the last has ended, the installer is done and the new version proves
that it can start, the worker stops and its process becomes the new worker.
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

# The files must stay as they are for this long, and for as long as the new version's trial takes.
_SETTLE_SECONDS = 1
_TRIAL_SECONDS = 60


class Upgrade:
    topic = None
    look_seconds = limits.LOOK_SECONDS

    def __init__(
        self, loaded: InstalledFiles, dispatch: Dispatch, reporter: Reporter, stop: Callable[[], None]
    ) -> None:
        self._loaded = loaded
        self._dispatch = dispatch
        self._reporter = reporter
        self._stop = stop

    async def run_once(self) -> None:
        if not self._loaded.have_changed():
            return
        if self._reporter.note_outdated():
            log.info("Solar was upgraded. The worker claims nothing more, and restarts once its runs have ended.")
        if self._dispatch.under_way:
            return
        tried = installed_files.fingerprint()
        await anyio.sleep(_SETTLE_SECONDS)
        problem = await _try_new_version()
        if installed_files.fingerprint() != tried:
            return
        if problem is not None:
            raise Refusal(Code.UPGRADE_UNUSABLE, f"It says: {problem}")
        self._stop()


def own_command() -> list[str]:
    """The command that started this worker, which now starts the new version."""
    return [sys.executable, *sys.orig_argv[1:]]


async def _try_new_version() -> str | None:
    """Return why it cannot start, if it cannot."""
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
