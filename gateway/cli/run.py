"""`solar run`: one task in the foreground, as the caller's own child."""

import signal
import sys
from collections.abc import AsyncIterator
from contextlib import suppress
from subprocess import Popen
from typing import Any

import anyio
import click
import msgspec

from gateway.cli import consent, options, render, runner_process, task_display, task_options
from gateway.cli.session import CliSession, CommandRefused, in_session
from gateway.operations.tasks.changes import TaskClaimed
from gateway.operations.tasks.content import NewTask
from gateway.operations.tasks.reads import WaitResult
from shared.base import limits
from shared.base.concurrency import background
from shared.base.errors import Code, Exit
from shared.installation.invocation import worker_command
from shared.processes import locks, run_control
from shared.processes.signals import receiving, stop_signals, suspend_signals, suspend_this_process
from shared.tasks.runs.runs import Claim
from shared.tasks.states import Status

_WORKER_ONLY_FIELDS = ("priority", "review_batch", "rivals", "schedule", "retries", "fallback", "notify_when", "worker")


@click.command(
    cls=task_options.TaskCommand, params=task_options.options(NewTask, without=("instructions", *_WORKER_ONLY_FIELDS))
)
@click.argument("text")
@in_session
async def run(session: CliSession, /, text: str, **values: Any) -> None:
    """Run one task now, and print its output as it comes. Ctrl-C cancels it.

    TEXT is the prompt, or with --provider shell the script; - reads it from standard input.
    It needs no worker and no approval, because it can do nothing that you could not type yourself.
    """
    values = task_options.new_task_arguments(values, text)
    if text != "-" and task_options.stdin_holds_data():
        render.line(
            "Note: the run does not get standard input. With - as TEXT, it becomes the instructions.", to_stderr=True
        )
    try:
        await _run_task(session, values)
    except CommandRefused as refused:
        # This refusal means that the repository would give the agent secrets or hosts, which only a person can allow.
        error = refused.envelope.error
        if error is None or error.refusal.code is not Code.TERMINAL_REQUIRED or not sys.stdin.isatty():
            raise
        if not await consent.confirm(error.hint, "Allow that?"):
            raise
        await _run_task(session, values | {"with_secrets": True})


async def _run_task(session: CliSession, values: dict[str, Any]) -> None:
    runner: Popen[bytes] = click.get_current_context().meta[runner_process.CONTEXT_KEY]
    start = run_control.Start(echo=not session.wants_json, api_url=options.api_url())
    # The first signal cancels the run. Later signals are ignored, so that the run's ending is still stored and shown.
    with receiving(*stop_signals(), *suspend_signals()) as signals:
        with locks.ownership(session.home) as owner:
            claimed = await session.call("task.run", TaskClaimed, owner=owner, **values)
            if not session.wants_json:
                for note in claimed.notes:
                    render.line(note, to_stderr=True)
            async with background() as tasks:
                tasks.start_soon(_control_runner, runner, claimed.claim, start, signals)
                exit_status = await anyio.to_thread.run_sync(runner.wait)
        if exit_status != 0:
            recover = worker_command("recover")
            with anyio.move_on_after(limits.HELPER_SECONDS):
                await anyio.run_process(recover, stdout=None, stderr=None, check=False, start_new_session=True)
        waited = await session.call("task.wait", WaitResult, task_id=claimed.task_id, timeout_seconds=1)
        session.show(_show_ending, waited)
    if waited.status is not Status.COMPLETED:
        session.exit_status = Exit.FAILED


async def _control_runner(
    runner: Popen[bytes], claim: Claim, start: run_control.Start, signals: AsyncIterator[int]
) -> None:
    """Give the runner its claim, and pass on each Ctrl-Z. Any other signal closes the pipe, which cancels the run."""
    assert runner.stdin is not None
    # If the runner has died, recovery ends the run.
    with runner.stdin as control, suppress(BrokenPipeError):
        control.write(msgspec.json.Encoder().encode_lines([claim, start]))
        while await anext(signals) == signal.SIGTSTP:
            control.write(run_control.SUSPEND)
            suspend_this_process()
            control.write(run_control.RESUME)


def _show_ending(waited: WaitResult) -> None:
    if waited.result is None:
        render.line(
            f"Task {waited.task_id[:8]}: its ending is not stored yet. The next worker does that.", to_stderr=True
        )
    else:
        task_display.show_changes(waited.result)
        task_display.show_ending(waited.result, waited)
