"""`solar task`: creating and reading tasks. The subcommands that change a task are generated from the registry."""

from typing import Any, cast

import click

from gateway.cli import fields, following, render, task_display, task_options, task_work
from gateway.cli.options import SolarCommand, SolarGroup
from gateway.cli.session import CliSession, in_session
from gateway.cli.task_options import TaskCommand
from gateway.operations import registry
from gateway.operations.kinds import AnyOperation
from gateway.operations.tasks.changes import CreateTask, Reschedule, TaskCreated, UpdateTask
from gateway.operations.tasks.reads import ListTasks, TaskPage
from gateway.operations.tasks.views import AnyView, DetailView, GetTask, LogView, ResultView
from shared.base.errors import Exit
from shared.tasks.states import UNDER_WAY, Status
from shared.tasks.summary import TaskState

_ANY_VIEW = cast("type[AnyView]", AnyView)

_task_id_argument = click.argument("task_id", metavar="ID")


@click.group(cls=SolarGroup, context_settings={"token_normalize_func": lambda word: word.replace("_", "-")})
def task() -> None:
    """Create, read and change tasks. An ID may be any unique beginning of one."""


@task.command("list", params=fields.options_for(ListTasks))
@in_session
async def list_tasks(session: CliSession, /, **values: Any) -> None:
    """List the tasks of every workspace, newest first."""
    values["limit"] = values["limit"] or 20
    session.show(task_display.show_page, await session.call("task.list", TaskPage, **values))


@task.command(params=fields.options_for(GetTask, without=("task_id",)))
@_task_id_argument
@in_session
async def show(session: CliSession, /, task_id: str, **values: Any) -> None:
    """Show a task with its instructions and result, or one view of it."""
    view = await _show_view(session, task_id, **values)
    if isinstance(view, DetailView) and values["view"] is None and not session.wants_json:
        render.line("\nInstructions:")
        await _show_view(session, view.task_id, view="instructions")
        recurs = view.schedule is not None and view.schedule.recurring
        if view.attempts and (view.status not in UNDER_WAY or recurs or view.needs_answer):
            render.line("\nResult:")
            shown = await _show_view(session, view.task_id, view="result")
            if isinstance(shown, ResultView) and shown.result:
                if view.status is Status.ERROR:
                    task_display.show_verdict(shown.result, view)
                else:
                    task_display.show_ending(shown.result, view)
        if view.status is Status.ERROR:
            render.line("\nError:")
            await _show_view(session, view.task_id, view="error")


async def _show_view(session: CliSession, /, task_id: str, **values: Any) -> AnyView:
    """Show every page of a view, and return the last. --json shows only the first, whose envelope has the cursor."""
    while True:
        view = await session.call("task.get", _ANY_VIEW, task_id=task_id, **values)
        session.show(task_display.show_view, view)
        paged_part = view.result if isinstance(view, ResultView) else view
        values["cursor"] = getattr(paged_part, "next_cursor", None)
        # The log of a run that is under way always has a cursor, so an empty page marks its end.
        is_end_of_log = isinstance(view, LogView) and not view.text
        if session.wants_json or values["cursor"] is None or is_end_of_log:
            return view


@task.command()
@_task_id_argument
@click.option("--follow", "-f", is_flag=True, help="Keep printing its steps, its check and its cost until it ends.")
@click.option("--attempt", metavar="N", help="Which run; the latest by default.")
@in_session
async def logs(session: CliSession, task_id: str, follow: bool, attempt: str | None) -> None:
    """Print what a run has written so far."""
    if follow:
        await following.print_log(session, task_id, attempt)
    else:
        await _show_view(session, task_id, view="log", attempt=attempt)


@task.command()
@_task_id_argument
@click.option("--timeout-seconds", type=click.IntRange(min=1), help="Give up after this long; by default, never.")
@in_session
async def wait(session: CliSession, task_id: str, timeout_seconds: int | None) -> None:
    """Wait for a task to finish, and print its result. The exit status is 0 only if it completed."""
    waited = await following.wait(session, task_id, timeout_seconds)
    if session.wants_json or waited.result is None:
        session.show(task_display.show_state, waited)
    else:
        await _show_view(session, waited.task_id, view="result", attempt=waited.result.attempt)
        task_display.show_ending(waited.result, waited)


@task.command(cls=TaskCommand, params=[*task_options.options(CreateTask), fields.OPERATION_ID])
@click.argument("text", required=False)
@in_session
async def create(session: CliSession, /, text: str | None, operation_id: str | None, **values: Any) -> None:
    """Store a task as a draft, or queue it with --queue. TEXT is its instructions; - reads them from standard input."""
    request = task_options.request("task.create", task_options.new_task_arguments(values, text), operation_id)
    created = await session.send(request, TaskCreated)
    session.show(task_display.show_state, created)
    if created.queue_refused and not session.wants_json:
        render.line(f"It was not queued. {created.next}", to_stderr=True)
        session.exit_status = Exit.FAILED


def _change_command(operation: AnyOperation) -> SolarCommand:
    """Build the subcommand for an operation that changes a task. By default it acts on the task's current version."""

    async def change_one(session: CliSession, operation_id: str | None, values: dict[str, Any]) -> TaskState:
        if values["expected_row_version"] is None:
            if operation_id is not None:
                raise click.UsageError(
                    "--operation-id needs --expected-row-version, so that a repeat is the same call."
                )
            current = await session.call("task.get", TaskState, task_id=values["task_id"])
            values = values | {"task_id": current.task_id, "expected_row_version": current.row_version}
        if operation.arguments is UpdateTask:
            values = task_options.arguments_from(values)
        elif operation.arguments is Reschedule:
            values = task_options.schedule_arguments(values)
        changed: TaskState = await session.send(
            task_options.request(operation.name, values, operation_id), operation.result
        )
        return changed

    @in_session
    async def change(
        session: CliSession, /, task_ids: tuple[str, ...], operation_id: str | None, **values: Any
    ) -> None:
        if len(task_ids) > 1 and (is_edit or values["expected_row_version"] is not None):
            raise click.UsageError("Give one ID for this.")
        await task_work.for_each_task(
            session,
            task_ids,
            lambda task_id: change_one(session, operation_id, values | {"task_id": task_id}),
            show_one if len(task_ids) == 1 else task_display.show_in_brief,
        )

    show_one = task_display.show_extra_run if operation.name == "task.run_now" else task_display.show_state
    is_edit = operation.arguments in (UpdateTask, Reschedule)
    make_options = task_options.options if operation.arguments is UpdateTask else fields.options_for
    options = make_options(operation.arguments, without=("task_id",))
    name = operation.name.removeprefix("task.").replace("_", "-")
    task_ids = click.Argument(["task_ids"], metavar="ID" if is_edit else "ID...", nargs=-1, required=True)
    kind = TaskCommand if operation.arguments is UpdateTask else SolarCommand
    return kind(name, callback=change, params=[task_ids, *options, fields.OPERATION_ID], help=operation.description)


for _operation in registry.on_tasks():
    if "expected_row_version" in _operation.arguments.__struct_fields__:
        task.add_command(_change_command(_operation))
# These take the place of the generated commands of the same names.
for _command in (task_work.diff, task_work.rivals, task_work.reply, task_work.land, task_work.discard):
    task.add_command(_command)
