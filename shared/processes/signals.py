"""Which signals ask a process to stop or to pause, and what Ctrl-C does to a command.

Python turns Ctrl-C into an exception at whatever line is running, and prints a traceback if that line is in an import,
a finalizer or the event loop. Solar is safe against a crash at any point, so by default Ctrl-C simply ends a command,
as SIGTERM does. A block that must clean up uses `ctrl_c_unwinds` or `receiving`.
"""

import signal
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import NoReturn


def stop_signals() -> list[signal.Signals]:
    """Return the signals that ask a process to stop. SIGHUP is one of them, unless `nohup` has it ignored."""
    signals = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signals.append(signal.SIGHUP)
    return signals


def suspend_signals() -> list[signal.Signals]:
    """Return the signal of Ctrl-Z, unless this process was started with that signal ignored."""
    return [] if signal.getsignal(signal.SIGTSTP) == signal.SIG_IGN else [signal.SIGTSTP]


def suspend_this_process() -> None:
    """Suspend as Ctrl-Z does by default, and return after `fg`. The kernel ignores this if no shell could resume it."""
    handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
    try:
        signal.raise_signal(signal.SIGTSTP)
    finally:
        signal.signal(signal.SIGTSTP, handler)


@contextmanager
def receiving(*signals: signal.Signals) -> Iterator[AsyncIterator[signal.Signals]]:
    """Receive these signals in the event loop, and put the previous Ctrl-C handler back afterwards.

    On its own, anyio's receiver would leave Python's default handler installed.
    """
    import anyio

    with ctrl_c_ends_the_process(), anyio.open_signal_receiver(*signals) as received:
        yield received


@contextmanager
def ctrl_c_ends_the_process() -> Iterator[None]:
    with _on_ctrl_c(signal.SIG_DFL):
        yield


@contextmanager
def ctrl_c_unwinds() -> Iterator[None]:
    """Make the first Ctrl-C raise KeyboardInterrupt, so that the block can clean up. A second one ends the process."""
    with _on_ctrl_c(_raise_once):
        yield


def _raise_once(number: int, frame: FrameType | None) -> NoReturn:
    signal.signal(number, signal.SIG_DFL)
    raise KeyboardInterrupt


@contextmanager
def _on_ctrl_c(handler: Callable[[int, FrameType | None], None] | signal.Handlers) -> Iterator[None]:
    previous = signal.getsignal(signal.SIGINT)
    # A shell starts its background jobs with Ctrl-C ignored, and they must go on ignoring it.
    if previous != signal.SIG_IGN:
        signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
