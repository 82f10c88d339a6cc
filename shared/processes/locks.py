"""File locks as proof of life: the kernel frees one when its holder dies, and not when a laptop sleeps."""

import fcntl
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path

import anyio

from shared.base import ids
from shared.installation.home import Home


@contextmanager
def hold(path: Path) -> Iterator[None]:
    """Take the lock, or raise BlockingIOError."""
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield


@asynccontextmanager
async def hold_when_free(path: Path) -> AsyncIterator[None]:
    with ExitStack() as stack:
        while not take(path, stack):  # noqa: ASYNC110 (a blocking wait could not be cancelled)
            await anyio.sleep(0.01)
        yield


def take(path: Path, stack: ExitStack) -> bool:
    """Take the lock until `stack` closes, if it is free."""
    with suppress(BlockingIOError):
        stack.enter_context(hold(path))
        return True
    return False


def shut_out_work(home: Home, stack: ExitStack) -> bool:
    """Keep a worker from starting until `stack` closes, if neither one nor any other owner is at work."""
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
    """A fresh name to claim runs under. They count as alive until this block, or the process, ends."""
    owner = ids.random_id() + _mark(home)
    path = home.owner_lock(owner)
    with hold(path):
        try:
            yield owner
        finally:
            path.unlink(missing_ok=True)


def may_be_alive(home: Home, owner: str) -> bool:
    """Another machine's locks cannot be seen from here."""
    return not owner.endswith(_mark(home)) or is_held(home.owner_lock(owner))


def _mark(home: Home) -> str:
    return home.machine and f".{ids.digest(home.machine)[:16]}"
