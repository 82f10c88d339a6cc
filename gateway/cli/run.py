"""`solar run`: one task in the foreground, as the caller's own child."""

import io
import os
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import click
import msgspec
from anyio.abc import Process

from gateway.cli import consent, fields, render, task_display
from gateway.cli.options import SolarCommand
from gateway.cli.session import CliSession, CommandRefused, in_session
from gateway.operations.tasks.changes import Claimed
from gateway.operations.tasks.content import NewTask
from gateway.operations.tasks.reads import Waited
from gateway.service.start_worker import worker_command
from shared.base import limits
from shared.base.concurrency import background
from shared.base.errors import Code, Exit
from shared.processes import locks, run_control
from shared.processes.signals import receiving, stop_signals, suspend_signals, suspend_this_process
from shared.tasks.runs.runs import Claim
from shared.tasks.states import Status

# These mean something only to the worker.
_NOT_OFFERED = ("priority", "review_batch", "schedule", "retries", "notify_when", "worker")


@click.command(cls=SolarCommand, params=fields.task_options(NewTask, without=("instructions", *_NOT_OFFERED)))
@click.argument("text")
@in_session
async def run(session: CliSession, /, text: str, **given: Any) -> None:
    """Run one task now, and print its output as it comes. Ctrl-C cancels it.

    TEXT is the prompt, or with --provider shell the script; - reads it from standard input.
    It needs no worker and no approval, because it can do nothing that you could not type yourself.
    """
    given = fields.new_task(given, text)
    if text != "-" and fields.stdin_holds_data():
        render.line(
            "Note: the run does not get standard input. With - as TEXT, it becomes the instructions.", to_stderr=True
        )
    try:
        await _run(session, given)
    except CommandRefused as refused:
        # The repository would give the agent secrets, which only a person can allow.
        error = refused.envelope.error
        needs_a_person = error is not None and error.refusal.code is Code.TERMINAL_REQUIRED and sys.stdin.isatty()
        if not (error and needs_a_person and await consent.confirm(error.hint, "Allow that?")):
            raise
        await _run(session, given | {"with_secrets": True})


async def _run(session: CliSession, given: dict[str, Any]) -> None:
    command = worker_command("foreground", *([] if session.json else ["--echo"]))
    # The first signal cancels the run. Later ones change nothing, so that its ending is still stored and shown.
    with receiving(*stop_signals(), *suspend_signals()) as signals:
        with locks.ownership(session.home) as owner:
            # The runner loads its modules while the task is being stored.
            async with _started(command) as (runner, control), background() as tasks:
                claimed = await session.call("task.run", Claimed, owner=owner, **given)
                for note in () if session.json else claimed.notes:
                    render.line(note, to_stderr=True)
                tasks.start_soon(_hand_over, claimed.claim, control, signals)
                exit_status = await runner.wait()
        if exit_status != 0:
            recover = worker_command("recover")
            with anyio.move_on_after(limits.HELPER_SECONDS):
                await anyio.run_process(recover, stdout=None, stderr=None, check=False, start_new_session=True)
        waited = await session.call("task.wait", Waited, task_id=claimed.task_id, timeout_seconds=1)
        session.show(_show_ending, waited)
    if waited.status is not Status.COMPLETED:
        session.exit_status = Exit.FAILED


@asynccontextmanager
async def _started(command: list[str]) -> AsyncIterator[tuple[Process, io.FileIO]]:
    """The runner, and its input. It ends by itself if that closes before it has been given a claim."""
    # The event loop's own pipes write later, and what is said at Ctrl-Z must be out before this process stops.
    theirs, ours = os.pipe()
    with io.FileIO(theirs) as runner_input:
        # In a session of its own, so that Ctrl-C comes to us alone.
        runner = await anyio.open_process(command, stdin=runner_input, stdout=None, stderr=None, start_new_session=True)
    async with runner:
        with io.FileIO(ours, "w") as control:
            yield runner, control


async def _hand_over(claim: Claim, control: io.FileIO, signals: AsyncIterator[int]) -> None:
    """Give the runner its claim, and pass on each Ctrl-Z. Closing its input cancels the run."""
    # A Ctrl-C that comes while the runner is being started can still reach it. Recovery then ends the run.
    with control, suppress(BrokenPipeError):
        control.write(msgspec.json.encode(claim) + b"\n")
        while await anext(signals) == signal.SIGTSTP:
            control.write(run_control.SUSPEND)
            suspend_this_process()
            control.write(run_control.RESUME)


def _show_ending(waited: Waited) -> None:
    if waited.result is None:
        render.line(
            f"Task {waited.task_id[:8]}: its ending is not stored yet. The next worker does that.", to_stderr=True
        )
    else:
        task_display.changes(waited.result)
        task_display.ending(waited.result, waited.task_id)
