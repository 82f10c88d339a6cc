"""A run that prints 1 GB, beside one that prints a tenth of that, which is already past every cap."""

from pathlib import Path

from benchmarks.client import ERAS, SOLAR, connect, scratch, worker
from benchmarks.goals import Goals

_MB = 1_000_000
_PEER = "100 MB printed"
_FIRST, _LAST = "The first line.", "The last line."
_LINE = "A line from the middle, as long as one that a build would print about a file it has compiled."


def measure(goals: Goals) -> None:
    (memory, log), (their_memory, their_log) = _print(1000 * _MB), _print(100 * _MB)
    goals.add("1 GB printed, worker's peak memory", "MB", memory / _MB, _PEER, their_memory / _MB, 1.1)
    goals.add("1 GB printed, log with head and tail", "MB", log / _MB, _PEER, their_log / _MB, 1.01)


def _print(size_bytes: int) -> tuple[int, int]:
    """A fresh worker's peak resident memory once the run's ending is stored, and the size of the log, in bytes."""
    script = f"echo '{_FIRST}'; yes '{_LINE}' | head -c {size_bytes}; echo '{_LAST}'"
    with (
        scratch() as environment,
        worker(environment) as process,
        connect([SOLAR, "mcp"], environment, ERAS[-1]) as (client, _),
    ):
        result = client.result(client.queue(provider="shell", instructions=script))
        (path,) = Path(environment["SOLAR_HOME"], "runs").glob("*.log")
        log = path.read_text()
        if not (log.startswith(f"{_FIRST}\n") and log.endswith(f"{_LAST}\n") and result["truncated"]):
            raise RuntimeError(f"the log lost its head or its tail: {log[:100]!r} ... {log[-100:]!r}")
        return _peak_bytes(process.pid), path.stat().st_size


def _peak_bytes(pid: int) -> int:
    """The kernel's own high-water mark, since sampling would miss a short peak."""
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
