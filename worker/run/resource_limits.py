"""Stopping a run that would fill the store's disk, or that takes too much temporary space or too many processes."""

import os
import shutil
import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import anyio
import psutil

from shared.base import files
from shared.base.limits import MIB
from shared.installation.config import Config
from worker.base.failure import Failure
from worker.base.stop_switch import StopSwitch
from worker.copies import json_files
from worker.run.workplaces import Workplace

# The most that is kept free for the store. On a small or nearly full disk it is less.
_RESERVE_BYTES = 2048 * MIB
# The disk is looked at often enough that writing at this rate cannot use up the reserve unseen.
_FASTEST_BYTES_PER_SECOND = 4096 * MIB
_SHORTEST_PAUSE_SECONDS = 0.01
_LONGEST_PAUSE_SECONDS = 1
# A file that was deleted while open cannot be found, so on a disk that stays full every run is stopped.
_FULL_DISK_SECONDS = 5


class ResourceLimits:
    def __init__(self, workplace: Workplace, config: Config, stop_switch: StopSwitch) -> None:
        self.failure: Failure | None = None
        self._workplace = workplace
        self._config = config
        self._stop_switch = stop_switch
        self._pid: int | None = None
        # When its copy was begun, and when its latest command was started.
        self._began_ns = self._started_ns = files.time_on_disk(workplace.home.runs)
        usage = shutil.disk_usage(workplace.home.runs)
        self._free_at_first = self._free_at_last_measure = usage.free
        self._reserve = min(_RESERVE_BYTES, usage.total // 4, usage.free // 2)
        self._full_since: float | None = None
        self._counted_at = time.monotonic()

    def follow(self, pid: int) -> None:
        """From now on, this is the run's first process."""
        self._pid = pid
        self._started_ns = files.time_on_disk(self._workplace.home.runs)

    async def watch(self) -> None:
        while self.failure is None:
            seconds = (self._free() - self._reserve) / _FASTEST_BYTES_PER_SECOND
            await anyio.sleep(min(max(seconds, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS))
            await self._check()

    async def finish(self) -> Failure | None:
        """Call this once the run's processes are gone. If it took the disk, the space is given back."""
        self._pid = None
        await self._check()
        is_to_blame = self.failure is not None and self.failure.code == "disk_limit"
        removed = await anyio.to_thread.run_sync(self._remove_largest) if is_to_blame else []
        if self.failure is not None and removed:
            self.failure.message += f" Its largest new files were removed ({len(removed)}), first {removed[0]}."
        return self.failure

    async def _check(self) -> None:
        if self.failure is None and (failure := await self._disk() or await self._temp() or await self._processes()):
            self.failure = failure
            self._stop_switch.pull(failure)
            # It gets no time to wind down, in which it would take the rest.
            if self._pid is not None:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._pid, signal.SIGKILL)

    async def _disk(self) -> Failure | None:
        free = self._free()
        if free >= self._reserve:
            self._full_since = None
            return None
        if await anyio.to_thread.run_sync(self._holds, self._workplace.own_folders, (self._free_at_first - free) // 4):
            return Failure("disk_limit", f"It was filling the disk that holds {self._workplace.home.root}.")
        self._full_since = self._full_since or time.monotonic()
        if free < self._reserve // 2 and time.monotonic() - self._full_since > _FULL_DISK_SECONDS:
            return Failure("disk_full", f"The disk that holds {self._workplace.home.root} is nearly full.")
        await anyio.sleep(10 * _SHORTEST_PAUSE_SECONDS)
        return None

    async def _temp(self) -> Failure | None:
        limit, free = self._config.run_temp_mb * MIB, self._free()
        if abs(free - self._free_at_last_measure) < limit // 16:
            return None
        self._free_at_last_measure = free
        if not await anyio.to_thread.run_sync(self._holds, [self._workplace.scratch.tmp], limit):
            return None
        advice = "run_temp_mb in config.toml allows more."
        return Failure("temp_limit", f"It had over {self._config.run_temp_mb:,} MB of temporary files. {advice}")

    async def _processes(self) -> Failure | None:
        if self._pid is None or time.monotonic() - self._counted_at < _LONGEST_PAUSE_SECONDS:
            return None
        self._counted_at, limit = time.monotonic(), self._config.run_processes
        with suppress(psutil.Error):
            if len(await anyio.to_thread.run_sync(psutil.Process(self._pid).children, True)) > limit:
                return Failure(
                    "process_limit", f"It had over {limit:,} processes. run_processes in config.toml allows more."
                )
        return None

    def _free(self) -> int:
        return shutil.disk_usage(self._workplace.home.runs).free

    # Everything below blocks, and runs on a thread.

    def _holds(self, folders: list[Path], least_bytes: int) -> bool:
        for size, _ in self._new_files(folders, self._began_ns):
            least_bytes -= size
            if least_bytes < 0:
                return True
        return False

    def _new_files(self, folders: list[Path], since_ns: int) -> Iterator[tuple[int, str]]:
        for folder in folders:
            for _, entry in files.walk(folder):
                with suppress(OSError):
                    status = entry.stat(follow_symlinks=False)
                    if status.st_ctime_ns >= since_ns:
                        yield status.st_blocks * 512, entry.path

    def _remove_largest(self) -> list[str]:
        """Until nine tenths of what the run wrote are gone. Returns their names."""
        written = sorted(self._new_files(self._workplace.own_folders, self._started_ns), reverse=True)
        excess, removed = sum(size for size, _ in written) * 9 // 10, []
        for size, path in written:
            with suppress(OSError):
                if excess > 0:
                    Path(path).unlink()
                    removed.append(path)
                    excess -= size
        # Without this list, each would be taken for the agent's own deletion.
        json_files.write(self._workplace.scratch.removed, removed)
        return [Path(path).name for path in removed]
