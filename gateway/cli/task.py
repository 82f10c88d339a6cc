"""`solar task`: the queue by hand. A verb for each operation that changes a task is made from the registry."""

from typing import Any, cast

import anyio
import click

from gateway.calls.call import Request
from gateway.cli import consent, fields, render, task_display
from gateway.cli.options import SolarCommand, SolarGroup
from gateway.cli.session import CliSession, in_session
from gateway.operations import registry
from gateway.operations.kinds import AnyOperation
from gateway.operations.tasks.changes import Created, CreateTask, Reschedule, UpdateTask
from gateway.operations.tasks.reads import ListTasks, TaskPage, Waited
from gateway.operations.tasks.views import AnyView, DetailView, GetTask, LogView, ResultView
from shared.base import limits
from shared.base.errors import Exit
from shared.tasks.states import UNDER_WAY, Status
from shared.tasks.summary import TaskState

_FOLLOW_SECONDS = 0.25
_ANY_VIEW = cast("type[AnyView]", AnyView)

_task_id = click.argument("task_id", metavar="ID")


@click.group(cls=SolarGroup, context_settings={"token_normalize_func": lambda word: word.replace("_", "-")})
def task() -> None:
    """Create, read and change tasks. An ID may be any unique beginning of one."""


@task.command("list", params=fields.options_for(ListTasks))
@in_session
async def list_tasks(session: CliSession, /, **given: Any) -> None:
    """List the tasks of every workspace, newest first."""
    given["limit"] = given["limit"] or 20
    session.show(task_display.listing, await session.call("task.list", TaskPage, **given))


@task.command(params=fields.options_for(GetTask, without=("task_id",)))
@_task_id
@in_session
async def show(session: CliSession, /, task_id: str, **given: Any) -> None:
    """Show a task with its instructions and result, or one view of it."""
    shown = await _show_view(session, task_id, **given)
    if isinstance(shown, DetailView) and given["view"] is None and not session.json:
        render.line("\nInstructions:")
        await _show_view(session, shown.task_id, view="instructions")
        if shown.attempts and (shown.status not in UNDER_WAY or shown.recurring_run_count):
            render.line("\nResult:")
            await _show_view(session, shown.task_id, view="result")
        if shown.status is Status.ERROR:
            render.line("\nError:")
            await _show_view(session, shown.task_id, view="error")


async def _show_view(session: CliSession, /, task_id: str, **given: Any) -> AnyView:
    """Show every page of a view. With --json, the first alone: its envelope has the cursor."""
    while True:
        shown = await session.call("task.get", _ANY_VIEW, task_id=task_id, **given)
        session.show(task_display.view, shown)
        given["cursor"] = getattr(shown.result if isinstance(shown, ResultView) else shown, "next_cursor", None)
        if session.json or given["cursor"] is None or (isinstance(shown, LogView) and not shown.text):
            return shown


@task.command()
@_task_id
@click.option("--follow", "-f", is_flag=True, help="Keep printing until the run ends.")
@click.option("--attempt", metavar="N", help="Which run; the latest by default.")
@in_session
async def logs(session: CliSession, task_id: str, follow: bool, attempt: str | None) -> None:
    """Print what a run has written so far."""
    if not follow:
        await _show_view(session, task_id, view="log", attempt=attempt)
        return
    cursor = None
    while True:
        page = await session.call("task.get", LogView, task_id=task_id, view="log", attempt=attempt, cursor=cursor)
        # While a task is queued, the log on offer is an earlier run's.
        if cursor is None and attempt is None and page.status is Status.QUEUED:
            await anyio.sleep(_FOLLOW_SECONDS)
            continue
        if page.text:
            session.show(task_display.view, page)
        if (cursor := page.next_cursor) is None:
            return
        if not page.text:
            await anyio.sleep(_FOLLOW_SECONDS)


@task.command()
@_task_id
@click.option("--timeout-seconds", type=click.IntRange(min=1), help="Give up after this long; by default, never.")
@in_session
async def wait(session: CliSession, task_id: str, timeout_seconds: int | None) -> None:
    """Wait for a task to finish, and print its result. The exit status is 0 only if it completed."""
    left = timeout_seconds or float("inf")
    seen = None
    while True:
        seconds = min(left, limits.WAIT_SECONDS)
        waited = await session.call("task.wait", Waited, task_id=task_id, timeout_seconds=seconds, after_attempt=seen)
        if (left := left - seconds) <= 0 or waited.waited or waited.status not in UNDER_WAY or waited.awaiting_approval:
            break
        seen = waited.after_attempt
    if session.json or waited.result is None:
        session.show(task_display.state, waited)
    else:
        await _show_view(session, waited.task_id, view="result", attempt=waited.result.attempt)
        task_display.ending(waited.result, waited.task_id)
    if waited.result is None or waited.result.error_code:
        session.exit_status = Exit.FAILED


@task.command(params=[*fields.task_options(CreateTask), fields.OPERATION_ID])
@click.argument("text", required=False)
@in_session
async def create(session: CliSession, /, text: str | None, operation_id: str | None, **given: Any) -> None:
    """Store a task as a draft, or queue it with --queue. TEXT is its instructions; - reads them from standard input."""
    created = await session.send(_request("task.create", fields.new_task(given, text), operation_id), Created)
    session.show(task_display.state, created)
    if created.queue_refused and not session.json:
        render.line(f"It was not queued. {created.next}", to_stderr=True)
        session.exit_status = Exit.FAILED


def _request(operation: str, given: dict[str, Any], operation_id: str | None) -> Request:
    # An empty option clears a field.
    arguments = {name: None if value == "" else value for name, value in given.items() if value is not None}
    return Request(operation=operation, arguments=arguments, operation_id=operation_id, show_form=consent.show_form)


def _verb(operation: AnyOperation) -> SolarCommand:
    @in_session
    async def change(session: CliSession, /, operation_id: str | None, **given: Any) -> None:
        if given["expected_row_version"] is None:
            if operation_id is not None:
                raise click.UsageError(
                    "--operation-id needs --expected-row-version, so that a repeat is the same call."
                )
            current = await session.call("task.get", TaskState, task_id=given["task_id"])
            given |= {"task_id": current.task_id, "expected_row_version": current.row_version}
        if operation.arguments is UpdateTask:
            given = fields.task_arguments(given)
        elif operation.arguments is Reschedule:
            given = fields.schedule_arguments(given)
        changed = await session.send(_request(operation.name, given, operation_id), operation.result)
        session.show(task_display.state, changed)

    options = (fields.task_options if operation.arguments is UpdateTask else fields.options_for)(
        operation.arguments, without=("task_id",)
    )
    name = operation.name.removeprefix("task.").replace("_", "-")
    params = [click.Argument(["task_id"], metavar="ID"), *options, fields.OPERATION_ID]
    return SolarCommand(name, callback=change, params=params, help=operation.description)


for _operation in registry.on_tasks():
    if "expected_row_version" in _operation.arguments.__struct_fields__:
        task.add_command(_verb(_operation))
