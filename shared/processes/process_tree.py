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

# This is set in a run's environment, so that a process that has left both its parent and its session is recognised.
RUN_VARIABLE = "SOLAR_RUN_ID"

# SIGINT comes first, because an agent CLI answers it by reporting its usage.
_GRACE_SECONDS = {signal.SIGINT: 2, signal.SIGTERM: 2, signal.SIGKILL: 5}
_POLL_SECONDS = 0.02
# Only a process that this user may not signal can go on forking for this many rounds.
_MAX_SUSPEND_ROUNDS = 20


def start_time(pid: int) -> str | None:
    """Return a value that tells this process from a later one with the same pid, or None if it does not exist."""
    with suppress(psutil.Error, OSError):
        if sys.platform != "linux":
            # The public `create_time` shifts after a step of the clock. psutil tells processes apart by this one.
            return repr(psutil.Process(pid)._proc.create_time(monotonic=True))  # type: ignore[attr-defined]
        # Use the ticks since boot. psutil gives wall time, which on Linux moves whenever the clock is set.
        ticks = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[19]
        return f"{_boot_id()}:{int(ticks)}"
    return None


@cache
def _boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


class ProcessTree(Struct, frozen=True):
    """The processes of one run. Its first process leads a session of its own."""

    run_id: str
    # The pid and start time of the first process. They are None if the run got no further than its hooks.
    pid: int | None
    start_time: str | None

    @classmethod
    def for_new_process(cls, run_id: str, pid: int) -> Self:
        """Return the tree of a run whose first process has just been started."""
        return cls(run_id, pid, start_time(pid))

    def includes_this_process(self) -> bool:
        this_process = psutil.Process()
        session = self._session()
        return any(self._is_root(process, session) for process in (this_process, *this_process.parents()))

    async def end(self) -> None:
        """Send the run's processes SIGINT, then SIGTERM, then SIGKILL, until none is left."""
        session = self._session()
        members: set[psutil.Process] = set()
        for stop_signal, grace_seconds in _GRACE_SECONDS.items():
            with anyio.move_on_after(grace_seconds):
                # Look again once the signalled processes are gone, because they may have forked on their way out.
                while True:
                    members = await anyio.to_thread.run_sync(self._members, session, members)
                    if not members:
                        return
                    await self._signal_and_wait(members, stop_signal)
                    if stop_signal == signal.SIGINT:
                        break

    async def _signal_and_wait(self, members: set[psutil.Process], stop_signal: signal.Signals) -> None:
        is_interrupt = stop_signal == signal.SIGINT
        for process in members:
            with suppress(psutil.Error):
                # Bubblewrap would die of SIGINT, and take the agent with it before the agent could report.
                if is_interrupt and process.name() == "bwrap":
                    continue
                process.send_signal(stop_signal)
        awaited = list(members)
        if is_interrupt:
            # A shell's background jobs ignore SIGINT, so only the first process is waited for.
            awaited = [process for process in members if process.pid == self.pid]
        while any(map(_is_alive, awaited)):  # noqa: ASYNC110 (only a parent can wait for an exit)
            await anyio.sleep(_POLL_SECONDS)

    def _session(self) -> int | None:
        """Return the id of the run's session, or None if that id may by now belong to another process."""
        if self.pid and self.start_time and start_time(self.pid) == self.start_time:
            return self.pid
        return None

    def _is_root(self, process: psutil.Process, session: int | None) -> bool:
        return _is_in_session_or_run(process, sessions={session}, run_ids={self.run_id})

    def _members(self, session: int | None, known: set[psutil.Process]) -> set[psutil.Process]:
        return set(_with_descendants(lambda process: process in known or self._is_root(process, session)))


@contextmanager
def suspended(run_ids: Collection[str]) -> Iterator[None]:
    """Suspend the processes of these runs while the block lasts. This process must have started the runs.

    A sandbox has its own sessions and pid namespace, but seen from outside, its processes still descend from this one.
    """
    children = {child.pid for child in psutil.Process().children()}
    seen: set[psutil.Process] = set()

    def is_ours(process: psutil.Process) -> bool:
        return (
            process in seen
            or process.pid in children
            or _is_in_session_or_run(process, sessions=children, run_ids=run_ids)
        )

    # Parents stop first and resume last, so that no shell sees its child stopped and mistakes that for an exit.
    with ExitStack() as resuming:
        # Look again after each round, because a process may have forked before it stopped.
        for _ in range(_MAX_SUSPEND_ROUNDS):
            unseen = [process for process in _with_descendants(is_ours) if process not in seen]
            if not unseen:
                break
            seen.update(unseen)
            for process in unseen:
                with suppress(psutil.Error):
                    if process.status() != psutil.STATUS_STOPPED:
                        process.suspend()
                        resuming.callback(_resume, process)
        yield


def _resume(process: psutil.Process) -> None:
    with suppress(psutil.Error):
        process.resume()


def _is_in_session_or_run(
    process: psutil.Process, *, sessions: Collection[int | None], run_ids: Collection[str]
) -> bool:
    with suppress(psutil.Error, OSError):
        return os.getsid(process.pid) in sessions or process.environ().get(RUN_VARIABLE) in run_ids
    return False


def _with_descendants(is_root: Callable[[psutil.Process], bool]) -> list[psutil.Process]:
    """Return the live processes that satisfy `is_root` and their descendants, parents first, except this process."""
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
    members = [process for process in roots.values() if parents[process] not in roots]
    for process in members:  # The list grows as it is walked, down to the last descendant.
        members += children.pop(process.pid, ())
    return [process for process in dict.fromkeys(members) if process.pid != os.getpid() and _is_alive(process)]


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
