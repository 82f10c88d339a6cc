"""`solar do`: handing over a code change."""

from typing import Any

import click

from gateway.cli import fields, following, render, task_display, task_options
from gateway.cli.session import CliSession, in_session
from gateway.cli.task_options import TaskCommand
from gateway.operations.tasks.changes import CreateTask, TaskCreated
from shared.base.errors import Exit
from shared.installation.invocation import solar

_READER_OPTIONS = ("ask", "review", "base", "working_tree", "review_batch")

wait_option = click.option("--wait", is_flag=True, help="Show its steps as they happen, and then its verdict.")


@click.command(cls=TaskCommand, params=[*task_options.options(CreateTask), fields.OPERATION_ID])
@click.argument("text", required=False)
@wait_option
@in_session
async def do(session: CliSession, /, text: str | None, wait: bool, operation_id: str | None, **values: Any) -> None:
    """Queue a code change, which an agent makes on a branch of its own and Solar then checks.

    TEXT is its instructions; - reads them from standard input. On a terminal, it asks for any consent at once.
    """
    if values["worktree"] is None and not any(values[name] for name in _READER_OPTIONS):
        values["worktree"] = True
    arguments = task_options.new_task_arguments(values | {"queue": True}, text)
    created = await session.send(task_options.request("task.create", arguments, operation_id), TaskCreated)
    notes = [*created.notes]
    if values["worktree"] and created.check is None:
        notes.append(f"It has no check, so its work will be unchecked. `{solar()} init` sets one up.")
    if created.queue_refused:
        notes.append(f"It was not queued. {created.next}")
        session.exit_status = Exit.FAILED
    if not session.wants_json:
        for note in notes:
            render.line(note, to_stderr=True)
    created.notes = []
    task = await following.ask_for_consent(session, created)
    if wait:
        await following.to_the_end(session, task)
    else:
        session.show(task_display.show_state, task)
