"""`solar worker`. The worker is another program: this only starts it."""

import os
import sys

import click

from gateway.cli.options import Group


def worker_command(*arguments: str) -> list[str]:
    # Isolated, so that a project's own `worker` or `shared` folder is never imported in place of ours.
    return [sys.executable, "-I", "-m", "worker", *arguments]


@click.group(cls=Group)
def worker() -> None:
    """Run queued tasks in the background."""


@worker.command()
@click.option(
    "--drain-seconds",
    type=click.IntRange(min=0),
    default=20,
    show_default=True,
    help="After SIGTERM or Ctrl-C, how long runs get to finish before they are stopped.",
)
def run(drain_seconds: int) -> None:
    """Run the worker in the foreground. One serves every workspace."""
    os.execv(sys.executable, worker_command("serve", f"--drain-seconds={drain_seconds}"))
