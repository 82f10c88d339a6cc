"""Sending one notice on one channel. Each kind of channel is a program, which gets the notice's text only as data."""

import html
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO

import anyio
import msgspec

from shared.installation import variables
from shared.installation.notice_channels import DESKTOP_VARIABLES, ChannelKind, NoticeChannel
from worker.notices.attempts import AttemptOutcome, SendAttempt
from worker.notices.payload import NoticePayload

SEND_SECONDS = 30

_TITLE = "Solar"
_APPLESCRIPT = ("on run argv", "display notification (item 2 of argv) with title (item 1 of argv)", "end run")
_APPRISE_PROGRAM = (sys.executable, "-I", "-m", "worker.notices.apprise_program")


class _AttemptFailed(Exception):
    def __init__(self, outcome: AttemptOutcome, problem: str) -> None:
        self.attempt = SendAttempt(outcome, problem)


async def send(channel: NoticeChannel, payload: NoticePayload) -> SendAttempt:
    if channel.problem:
        return SendAttempt(AttemptOutcome.NOT_SENT, channel.problem)
    try:
        if channel.kind is ChannelKind.APPRISE:
            return await _send_through_apprise(channel.target[0], payload.text)
        if channel.kind is ChannelKind.DESKTOP:
            status = await _run(_desktop_command(channel.target[0], payload.text), b"")
        else:
            status = await _run(channel.target, msgspec.json.encode(payload) + b"\n")
    except _AttemptFailed as failure:
        return failure.attempt
    if status:
        return SendAttempt(AttemptOutcome.REFUSED, f"Its program exited with status {status}.")
    return SendAttempt(AttemptOutcome.SENT)


def _desktop_command(notifier: str, text: str) -> tuple[str, ...]:
    if Path(notifier).name == "osascript":
        # Options end at the title, so the text is only ever an argument of the script.
        return (notifier, *(word for line in _APPLESCRIPT for word in ("-e", line)), _TITLE, text)
    # notify-send expands backslash escapes in the body, and the desktop then reads it as markup.
    body = html.escape(text, quote=False).replace("\\", "\\\\")
    return (notifier, f"--app-name={_TITLE}", "--", _TITLE, body)


async def _send_through_apprise(address: str, text: str) -> SendAttempt:
    # The address goes through a pipe, since anyone can read a process's arguments.
    with tempfile.TemporaryFile() as output:
        status = await _run(_APPRISE_PROGRAM, msgspec.json.encode([address, _TITLE, text]), output)
        if status:
            return SendAttempt(AttemptOutcome.UNKNOWN, "Apprise failed unexpectedly.")
        output.seek(0)
        return msgspec.json.decode(output.read(), type=SendAttempt)


async def _run(command: tuple[str, ...], content: bytes, output: IO[bytes] | int = subprocess.DEVNULL) -> int:
    """Give a program its input, and return its exit status. Raise if it did not start or did not end by itself."""
    desktop = {name: os.environ[name] for name in DESKTOP_VARIABLES if name in os.environ}
    try:
        process = await anyio.open_process(
            command,
            stdout=output,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=variables.inherited() | desktop,
            start_new_session=True,
        )
    except OSError as error:
        raise _AttemptFailed(AttemptOutcome.NOT_SENT, f"Its program cannot be started: {error.strerror}.") from None
    async with process:
        try:
            with anyio.move_on_after(SEND_SECONDS):
                assert process.stdin is not None
                # A program is free to exit without reading its input.
                with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, OSError):
                    await process.stdin.send(content)
                    await process.stdin.aclose()
                await process.wait()
        finally:
            status = process.returncode
            if status is None:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
    if status is None:
        raise _AttemptFailed(AttemptOutcome.UNKNOWN, f"It did not finish in {SEND_SECONDS} s, and was stopped.")
    if status < 0:
        raise _AttemptFailed(AttemptOutcome.UNKNOWN, f"Its program was killed by signal {-status}.")
    return status
