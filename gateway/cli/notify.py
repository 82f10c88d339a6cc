"""`solar notify test`: sending a notice on every channel, and saying how each one fared."""

import subprocess

import click
import msgspec
from msgspec import Struct

from gateway.cli import render, session
from gateway.cli.nesting import refuse_in_a_run
from gateway.cli.options import SolarGroup
from shared.base.errors import Code, Refusal
from shared.installation import notice_channels, secrets
from shared.installation.config import ConfigFile
from shared.installation.home import Home
from shared.installation.invocation import solar, worker_command
from shared.installation.notice_channels import ChannelTrial
from shared.processes import locks


class NoticeTestResult(Struct):
    channels: list[ChannelTrial]
    worker_running: bool


@click.group(cls=SolarGroup)
def notify() -> None:
    """Try the channels on which Solar sends you notices."""


@notify.command()
def test() -> None:
    """Send a test notice on every channel now. It needs no worker."""
    session.run_standalone(_try_every_channel, _show, _failure_of)


def _try_every_channel(home: Home) -> NoticeTestResult:
    refuse_in_a_run(home, needs_store=True)
    # A mistake in either file is refused here, where it keeps its code and its exit status.
    ConfigFile(home.config).current()
    secrets.read(home.secrets)
    done = subprocess.run(worker_command("notify"), stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, check=False)
    if done.returncode:
        raise Refusal(Code.OPERATION_FAILED, "The test did not finish. Standard error says why.")
    trials = msgspec.json.decode(done.stdout, type=list[ChannelTrial])
    if not trials:
        raise Refusal(Code.CHECKS_FAILED, f"No channel for notices is set up. {notice_channels.how_to_set_up()}")
    return NoticeTestResult(trials, locks.is_held(home.worker_lock))


def _show(result: NoticeTestResult) -> None:
    for trial in result.channels:
        if trial.problem:
            render.line(f"Failed for {trial.channel}: {trial.problem}")
        else:
            render.line(f"Sent to {trial.channel}.")
    if not result.worker_running:
        render.line(f"Real notices are sent by the worker, and none is running. `{solar()} worker run` starts one.")


def _failure_of(result: NoticeTestResult) -> Refusal | None:
    return Refusal(Code.CHECKS_FAILED) if any(trial.problem for trial in result.channels) else None
