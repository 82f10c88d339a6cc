"""File locks as proof of life: the kernel frees a lock when its holder dies, but not when a laptop sleeps."""

import fcntl
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path

import anyio

from shared.base import ids
from shared.installation.home import Home


@contextmanager
def hold(path: Path) -> Iterator[int]:
    """Hold the lock while the block runs. Raise BlockingIOError if it is already held.

    It yields the lock's descriptor. A child that inherits that holds the lock too, even if this process dies.
    """
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield file.fileno()


@asynccontextmanager
async def hold_when_free(path: Path) -> AsyncIterator[int]:
    with ExitStack() as stack:
        while True:
            try:
                descriptor = stack.enter_context(hold(path))
                break
            except BlockingIOError:
                await anyio.sleep(0.01)  # A blocking wait could not be cancelled.
        yield descriptor


def take(path: Path, stack: ExitStack) -> bool:
    """Take the lock if it is free, and hold it until `stack` closes. Return whether it was taken."""
    with suppress(BlockingIOError):
        stack.enter_context(hold(path))
        return True
    return False


def shut_out_work(home: Home, stack: ExitStack) -> bool:
    """Keep a worker from starting until `stack` closes. Return False if a worker or another owner of runs is alive."""
    return take(home.worker_lock, stack) and not any(map(is_held, home.locks.glob("*.owner")))


def is_held(path: Path) -> bool:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


@contextmanager
def ownership(home: Home) -> Iterator[str]:
    """Yield a new owner name to claim runs under. Those runs count as alive until the block or the process ends."""
    owner = ids.random_id() + _machine_suffix(home)
    path = home.owner_lock(owner)
    with hold(path):
        try:
            yield owner
        finally:
            path.unlink(missing_ok=True)


def may_be_alive(home: Home, owner: str) -> bool:
    """Return whether an owner may be alive. An owner on another machine always may be: its lock cannot be seen here."""
    return not is_of_this_machine(home, owner) or is_held(home.owner_lock(owner))


def is_of_this_machine(home: Home, owner: str) -> bool:
    return owner.endswith(_machine_suffix(home))


def _machine_suffix(home: Home) -> str:
    """Return the ending that marks an owner name as this machine's. It is empty with an embedded store."""
    if not home.machine:
        return ""
    return f".{ids.digest(home.machine)[:16]}"
