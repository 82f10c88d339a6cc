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

# The most disk space that is kept free for the store. On a small or nearly full disk, less is kept.
_RESERVE_BYTES = 2048 * MIB
# The disk is checked often enough that writing at this rate cannot use up the reserve between two checks.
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
        # The times, by the disk's clock, at which work on the copy began and at which the latest command started.
        self._began_ns = self._started_ns = files.time_on_disk(workplace.home.runs)
        usage = shutil.disk_usage(workplace.home.runs)
        self._free_at_first = self._free_at_last_measure = usage.free
        self._reserve = min(_RESERVE_BYTES, usage.total // 4, usage.free // 2)
        self._full_since: float | None = None
        self._counted_at = time.monotonic()

    def follow(self, pid: int) -> None:
        """Watch this process from now on. It is the root of the `setup` command's processes, or of the agent's."""
        self._pid = pid
        self._started_ns = files.time_on_disk(self._workplace.home.runs)

    async def watch(self) -> None:
        while self.failure is None:
            seconds = (self._free_bytes() - self._reserve) / _FASTEST_BYTES_PER_SECOND
            await anyio.sleep(min(max(seconds, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS))
            await self._check()

    async def finish(self) -> Failure | None:
        """Check one last time, once the run's processes are gone. If the run filled the disk, free the space."""
        self._pid = None
        await self._check()
        if self.failure is not None and self.failure.code == "disk_limit":
            removed = await anyio.to_thread.run_sync(self._remove_largest)
            if removed:
                self.failure.message += f" Its largest new files were removed ({len(removed)}), first {removed[0]}."
        return self.failure

    async def _check(self) -> None:
        if self.failure is not None:
            return
        failure = await self._check_disk() or await self._check_temp() or await self._check_processes()
        if failure is None:
            return
        self.failure = failure
        self._stop_switch.pull(failure)
        # The run is killed at once, because it could take all that is left while it shut down gracefully.
        if self._pid is not None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._pid, signal.SIGKILL)

    async def _check_disk(self) -> Failure | None:
        free = self._free_bytes()
        if free >= self._reserve:
            self._full_since = None
            return None
        # The run is to blame if its own files account for over a quarter of the space that has gone.
        blame_bytes = (self._free_at_first - free) // 4
        if await anyio.to_thread.run_sync(self._has_written_over, self._workplace.own_folders, blame_bytes):
            return Failure("disk_limit", f"It was filling the disk that holds {self._workplace.home.root}.")
        self._full_since = self._full_since or time.monotonic()
        if free < self._reserve // 2 and time.monotonic() - self._full_since > _FULL_DISK_SECONDS:
            return Failure("disk_full", f"The disk that holds {self._workplace.home.root} is nearly full.")
        await anyio.sleep(10 * _SHORTEST_PAUSE_SECONDS)
        return None

    async def _check_temp(self) -> Failure | None:
        limit = self._config.run_temp_mb * MIB
        free = self._free_bytes()
        # Measuring the folder is slow, so it waits until the disk's free space has changed noticeably.
        if abs(free - self._free_at_last_measure) < limit // 16:
            return None
        self._free_at_last_measure = free
        if not await anyio.to_thread.run_sync(self._has_written_over, [self._workplace.scratch.tmp], limit):
            return None
        advice = "run_temp_mb in config.toml allows more."
        return Failure("temp_limit", f"It had over {self._config.run_temp_mb:,} MB of temporary files. {advice}")

    async def _check_processes(self) -> Failure | None:
        if self._pid is None or time.monotonic() - self._counted_at < _LONGEST_PAUSE_SECONDS:
            return None
        self._counted_at = time.monotonic()
        limit = self._config.run_processes
        with suppress(psutil.Error):
            root = psutil.Process(self._pid)
            descendants = await anyio.to_thread.run_sync(lambda: root.children(recursive=True))
            if len(descendants) > limit:
                return Failure(
                    "process_limit", f"It had over {limit:,} processes. run_processes in config.toml allows more."
                )
        return None

    def _free_bytes(self) -> int:
        return shutil.disk_usage(self._workplace.home.runs).free

    # Everything below blocks, and runs on a thread.

    def _has_written_over(self, folders: list[Path], limit_bytes: int) -> bool:
        total_bytes = 0
        for size, _ in self._new_files(folders, self._began_ns):
            total_bytes += size
            if total_bytes > limit_bytes:
                return True
        return False

    def _new_files(self, folders: list[Path], since_ns: int) -> Iterator[tuple[int, str]]:
        """Yield the size on disk and the path of each file that has changed since the given time."""
        for folder in folders:
            for _, entry in files.walk(folder):
                with suppress(OSError):
                    status = entry.stat(follow_symlinks=False)
                    if status.st_ctime_ns >= since_ns:
                        yield status.st_blocks * 512, entry.path

    def _remove_largest(self) -> list[str]:
        """Remove the largest new files until nine tenths of what the run wrote is gone, and return their names."""
        written = sorted(self._new_files(self._workplace.own_folders, self._started_ns), reverse=True)
        excess = sum(size for size, _ in written) * 9 // 10
        removed = []
        for size, path in written:
            with suppress(OSError):
                if excess > 0:
                    Path(path).unlink()
                    removed.append(path)
                    excess -= size
        # Without this list, each removal would look like a deletion that the agent made.
        json_files.write(self._workplace.scratch.removed, removed)
        return [Path(path).name for path in removed]
