"""`solar backup`, `solar restore` and `solar resume`."""

import subprocess
import sys
from pathlib import Path

import click
from msgspec import Struct

import gateway.restore
from gateway.call import Request
from gateway.cli import consent, render, session
from gateway.cli.options import Command
from gateway.cli.session import Session, in_session
from gateway.operations.resume import Resumed
from gateway.restore import Restored
from gateway.service.start_worker import worker_command
from shared import backups, clock, locks
from shared.errors import Code, Refusal
from shared.home import Home
from shared.invocation import solar


class BackedUp(Struct):
    path: str
    size_bytes: int


@click.command(cls=Command)
@click.argument("path", required=False, type=click.Path())
def backup(path: str | None) -> None:
    """Copy the store while it is in use, to the file or folder PATH; by default, to SOLAR_HOME/backups.

    The copy has tasks, results and the audit. It has no settings, secrets, logs or worktrees.
    """

    def act(home: Home) -> BackedUp:
        if not home.database.exists() or not home.database.stat().st_size:
            raise Refusal(Code.BACKUP_FAILED, f"There is nothing in {home.root} to back up yet.")
        target = Path(path or home.backups)
        if not path or path.endswith("/") or target.is_dir():
            target = backups.path_for(target, "manual", clock.now())
        backups.take(home, target)
        return BackedUp(str(target.absolute()), target.stat().st_size)

    session.answer(act, lambda done: render.line(done.path))


@click.command(cls=Command)
@click.argument("path", type=click.Path(path_type=Path))
def restore(path: Path) -> None:
    """Put the backup at PATH in the store's place, and keep what the store held in SOLAR_HOME/backups.

    Stop the worker first. Afterwards nothing runs until you have looked, and said `resume`.
    """

    def act(home: Home) -> Restored:
        if not path.is_file():
            raise Refusal(Code.BACKUP_INVALID, f"There is no such file. The worker's backups are in {home.backups}.")
        # What a dead worker left running is known only to the store that is about to be replaced.
        if home.database.exists() and not locks.is_held(home.worker_lock):
            subprocess.run(worker_command("recover"), capture_output=True, check=False)
        return gateway.restore.restore(home, path)

    session.answer(act, _show_restored)


def _show_restored(done: Restored) -> None:
    render.fields(
        {
            "tasks restored": done.tasks,
            "runs marked unknown": done.runs_marked_unknown,
            "consents voided": done.consents_voided,
            "the previous store": done.previous,
            "next": f"Nothing runs until `{solar()} resume`.",
        }
    )


@click.command(cls=Command)
@in_session
async def resume(session: Session) -> None:
    """Let tasks run again after a restore, or try a provider before its usage limit is due to reset."""
    if not sys.stdin.isatty():
        raise Refusal(Code.TERMINAL_REQUIRED)
    resumed = await session.send(Request(operation="resume", show_form=consent.show_form), Resumed)
    session.show(lambda _: render.line("Resumed."), resumed)
