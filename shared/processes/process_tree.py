"""Telling which processes belong to a run, and suspending or ending them."""

import os
import signal
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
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
# Only a process that this user may not signal can go on forking for so many.
_MOST_ROUNDS = 20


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


class ProcessTree(Struct, frozen=True):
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
        return _belongs(process, sessions={session}, run_ids={self.run_id})

    def _members(self, session: int | None, known: set[psutil.Process]) -> set[psutil.Process]:
        return set(_with_descendants(lambda process: process in known or self._is_root(process, session)))


@contextmanager
def suspended(run_ids: Collection[str]) -> Iterator[None]:
    """Stop the processes of these runs, which this process started, for as long as the block lasts.

    A sandbox has sessions and a pid namespace of its own, but seen from outside its processes still descend from ours.
    """
    children = {child.pid for child in psutil.Process().children()}
    seen: set[psutil.Process] = set()

    def is_ours(process: psutil.Process) -> bool:
        return process in seen or process.pid in children or _belongs(process, sessions=children, run_ids=run_ids)

    # Parents stop first and go on last, so that no shell sees its child stopped and takes that for an exit.
    with ExitStack() as resuming:
        # Look again after each round, because a process may have forked before it stopped.
        for _ in range(_MOST_ROUNDS):
            found = [process for process in _with_descendants(is_ours) if process not in seen]
            if not found:
                break
            seen.update(found)
            for process in found:
                with suppress(psutil.Error):
                    if process.status() != psutil.STATUS_STOPPED:
                        process.suspend()
                        resuming.callback(_resume, process)
        yield


def _resume(process: psutil.Process) -> None:
    with suppress(psutil.Error):
        process.resume()


def _belongs(process: psutil.Process, *, sessions: Collection[int | None], run_ids: Collection[str]) -> bool:
    with suppress(psutil.Error, OSError):
        return os.getsid(process.pid) in sessions or process.environ().get(RUN_VARIABLE) in run_ids
    return False


def _with_descendants(is_root: Callable[[psutil.Process], bool]) -> list[psutil.Process]:
    """The living processes that are such a root or descend from one, but for this one. Parents come first."""
    parents: dict[psutil.Process, int] = {}
    roots: dict[int, psutil.Process] = {}
    for pid in psutil.pids():
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            parents[process] = process.ppid()
            if is_root(process):
                roots[pid] = process
    children: defaultdict[int, list[psutil.Process]] = defaultdict(list)
    for process, parent in parents.items():
        children[parent].append(process)
    found = [process for process in roots.values() if parents[process] not in roots]
    for process in found:  # The list grows as it is walked, down to the last descendant.
        found += children.pop(process.pid, ())
    return [process for process in dict.fromkeys(found) if process.pid != os.getpid() and _is_alive(process)]


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
