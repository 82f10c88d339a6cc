"""Where a run's output goes: its log, its result and, for `solar run`, the terminal."""

import os
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import anyio

from shared.base import limits, text

ERROR_CHARS = 1000

_LOG_IS_FULL = "\n[The log is full. The run goes on, and the end of its output is added here when it ends.]\n"


class HeadAndTailCap:
    """Caps a stream in bounded memory: it passes the head through, keeps the tail for the end, and drops the middle."""

    def __init__(self, head_chars: int, tail_chars: int) -> None:
        self._head_room = head_chars
        self._tail_chars = tail_chars
        self._tail: deque[str] = deque()
        self._tail_length = 0
        self._beyond_head = 0

    @property
    def truncated(self) -> bool:
        return self._beyond_head > self._tail_chars

    @property
    def is_past_head(self) -> bool:
        return self._beyond_head > 0

    def feed(self, piece: str) -> str:
        """Take the next piece of the stream, and return the part of it that belongs to the head."""
        head = piece[: self._head_room]
        rest = piece[self._head_room :]
        self._head_room -= len(head)
        if rest:
            self._tail.append(rest)
            self._tail_length += len(rest)
            self._beyond_head += len(rest)
            while self._tail_length - len(self._tail[0]) >= self._tail_chars:
                self._tail_length -= len(self._tail.popleft())
        return head

    def tail(self) -> str:
        """Return the end of the stream, after a line that says how much was dropped, if anything was."""
        gap = f"\n[... {self._beyond_head - self._tail_chars:,} characters left out ...]\n" if self.truncated else ""
        return gap + "".join(self._tail)[-self._tail_chars :]


class Output:
    """Collects a run's result and writes its log. With `echo`, it also copies both to this process's own outputs."""

    def __init__(self, log: Path, echo: bool) -> None:
        self._log_path = log
        self._log: int | None = None
        self._log_cap = HeadAndTailCap(limits.LOG_HEAD_CHARS, limits.TAIL_CHARS)
        self.forget_result()
        # Each piece that waits to be echoed, with its file descriptor. The list is None when echoing is off.
        self._unechoed: list[tuple[int, str]] | None = [] if echo else None
        self._echo_lock = anyio.Lock()
        self.echo_error: OSError | None = None
        self.last_remarks = ""
        # This removes secrets from a piece. It is also told whether the piece is part of the result.
        self.redact: Callable[[str, bool], str] = lambda piece, is_result: piece

    @property
    def result(self) -> str:
        return "".join(self._result) + self._result_cap.tail()

    @property
    def truncated(self) -> bool:
        return self._result_cap.truncated

    def forget_result(self) -> None:
        self._result: list[str] = []
        self._result_cap = HeadAndTailCap(limits.RESULT_HEAD_CHARS, limits.TAIL_CHARS)

    def answer(self, piece: str, *, end: str = "") -> None:
        """Add a piece to the result. `end` follows it only in the log and on the terminal."""
        piece = self.redact(text.storable(piece), True)
        head = self._result_cap.feed(piece)
        if head:
            self._result.append(head)
        self._show(1, piece + end)

    def remark(self, piece: str) -> None:
        """Log progress or an error message, which is not part of the result."""
        piece = self.redact(text.storable(piece), False)
        self.last_remarks = (self.last_remarks + piece)[-ERROR_CHARS:]
        self._show(2, piece)

    async def echo(self) -> None:
        """Write new output to this process's stdout and stderr. As in any pipeline, a slow reader slows the run."""
        if not self._unechoed:
            return
        async with self._echo_lock:
            # Another task may have written the pieces while this one waited for the lock.
            pieces = self._unechoed
            if not pieces:
                return
            self._unechoed = []
            try:
                await anyio.to_thread.run_sync(_echo, pieces)
            except OSError as error:
                self.echo_error = error
                self._unechoed = None

    def close(self) -> None:
        self._write_log(self._log_cap.tail())
        if self._log is not None:
            os.close(self._log)

    def _show(self, descriptor: int, piece: str) -> None:
        was_full = self._log_cap.is_past_head
        self._write_log(self._log_cap.feed(piece))
        if self._log_cap.is_past_head and not was_full:
            self._write_log(_LOG_IS_FULL)
        if piece and self._unechoed is not None:
            self._unechoed.append((descriptor, piece))

    def _write_log(self, piece: str) -> None:
        # On a full disk the log is lost, but the run goes on and keeps its result.
        if piece:
            with suppress(OSError):
                if self._log is None:
                    self._log = os.open(self._log_path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
                os.write(self._log, piece.encode())


def _echo(pieces: list[tuple[int, str]]) -> None:
    for descriptor, piece in pieces:
        with open(descriptor, "wb", closefd=False) as stream:
            stream.write((text.terminal_safe(piece) if stream.isatty() else piece).encode())
