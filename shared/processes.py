"""Telling which processes belong to a run, and ending them."""

import os
import signal
import sys
from collections import defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Self

import anyio
import psutil
from msgspec import Struct

# Set in a run's environment, so that a process which left both its parent and its session is still known.
RUN_VARIABLE = "SOLAR_RUN_ID"

# SIGINT first: an agent CLI answers it by reporting what it has used.
_GRACE_SECONDS = {signal.SIGINT: 2, signal.SIGTERM: 2, signal.SIGKILL: 5}
_LOOK_SECONDS = 0.02


def start_time(pid: int) -> str | None:
    """What tells a process from a later one with the same pid, or None if there is none."""
    with suppress(psutil.Error, OSError):
        if sys.platform != "linux":
            return repr(psutil.Process(pid).create_time())
        # Ticks since boot. psutil gives wall time, which on Linux moves whenever the clock is set.
        ticks = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[19]
        return f"{_boot_id()}:{int(ticks)}"
    return None


@cache
def _boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


class Tree(Struct, frozen=True):
    """The processes of one run. Its first process leads a session of its own."""

    run_id: str
    # None if the run got no further than its hooks.
    pid: int | None
    start_time: str | None

    @classmethod
    def under(cls, run_id: str, pid: int) -> Self:
        """For a first process that has just been started."""
        return cls(run_id, pid, start_time(pid))

    def includes_this_process(self) -> bool:
        me = psutil.Process()
        session = self._session()
        return any(self._is_root(process, session) for process in (me, *me.parents()))

    async def end(self) -> None:
        """Signal every process of the run, ever more firmly, until none is left."""
        session = self._session()
        known: set[psutil.Process] = set()
        for stop, grace_seconds in _GRACE_SECONDS.items():
            with anyio.move_on_after(grace_seconds):
                # Look again once the signalled ones are gone: they may have forked on their way out.
                while known := await anyio.to_thread.run_sync(self._members, session, known):
                    for process in known:
                        with suppress(psutil.Error):
                            # Bubblewrap would die of it, and take the agent with it before that could report.
                            if stop != signal.SIGINT or process.name() != "bwrap":
                                process.send_signal(stop)
                    # A shell's background jobs ignore SIGINT, so that signal waits only for the first process.
                    awaited = [process for process in known if stop != signal.SIGINT or process.pid == self.pid]
                    while any(map(_is_alive, awaited)):  # noqa: ASYNC110 (only a parent can wait for an exit)
                        await anyio.sleep(_LOOK_SECONDS)
                    if stop == signal.SIGINT:
                        break
                else:
                    return

    def _session(self) -> int | None:
        """The run's session, if its number can still be shown to be the run's."""
        return self.pid if self.pid and self.start_time and start_time(self.pid) == self.start_time else None

    def _is_root(self, process: psutil.Process, session: int | None) -> bool:
        with suppress(psutil.Error, OSError):
            return os.getsid(process.pid) == session or process.environ().get(RUN_VARIABLE) == self.run_id
        return False

    def _members(self, session: int | None, known: set[psutil.Process]) -> set[psutil.Process]:
        children: defaultdict[int, list[psutil.Process]] = defaultdict(list)
        found: list[psutil.Process] = []
        for pid in psutil.pids():
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                children[process.ppid()].append(process)
                if process in known or self._is_root(process, session):
                    found.append(process)
        for process in found:  # The list grows as it is walked, down to the last descendant.
            found += children.pop(process.pid, ())
        return {process for process in found if process.pid != os.getpid() and _is_alive(process)}


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
