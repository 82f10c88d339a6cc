"""The form for a new task."""

from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

import anyio
from starlette.responses import Response

from gateway.calls.call import Request
from gateway.console.page_request import PageRequest, next_page
from gateway.console.problems import PageRefused, Problem
from gateway.operations.tasks.changes import TaskCreated
from gateway.operations.tasks.reads import TaskPage
from shared.base import ids, text

_RECENT_TASKS = 50
_OPTIONAL_FIELDS = ("provider", "model", "budget_usd")
_WORKTREE_FIELDS = ("check", "from_ref")
_NO_FOLDER = Problem(HTTPStatus.BAD_REQUEST, "There is no such folder", "Give the path of a folder on this machine.")


async def show(page_request: PageRequest) -> Response:
    return await _render_form(page_request, {"folder": page_request.query.get("folder", page_request.workspace)})


async def create(page_request: PageRequest) -> Response:
    form = await page_request.read_form()
    try:
        created = await _queue(page_request, form)
    except PageRefused as refused:
        return await _render_form(page_request, form, refused.problem)
    notes = [*created.notes, created.next] if created.queue_refused else created.notes
    if not notes:
        return page_request.redirect(next_page(created))
    heading = "It was stored, but not queued" if created.queue_refused else "It is queued"
    return await page_request.render(
        "done.html", heading=heading, notes=notes, onward=next_page(created), onward_label="Go on"
    )


async def _queue(page_request: PageRequest, form: dict[str, str]) -> TaskCreated:
    instructions = form.get("instructions", "")
    arguments: dict[str, object] = {name: form.get(name) for name in _OPTIONAL_FIELDS}
    if form.get("kind") == "question":
        arguments["ask"] = True
    else:
        arguments |= {name: form.get(name) for name in _WORKTREE_FIELDS} | {"worktree": True}
    arguments |= {
        "title": text.headline(instructions),
        "instructions": instructions,
        "hosts": form.get("hosts", "").replace(",", " ").split() or None,
        "queue": True,
    }
    # The task belongs to its folder, as if `solar do` had been typed there. That is what lets trust cover it.
    folder = await anyio.to_thread.run_sync(_real_folder, form.get("folder", ""), page_request.workspace)
    request = Request(
        operation="task.create",
        arguments=arguments,
        operation_id=form.get("operation_id"),
        caller=page_request.caller_in(folder),
    )
    return await page_request.send(request, TaskCreated)


def _real_folder(typed: str, workspace: str) -> str:
    # A name that cannot be a path raises ValueError, and the home of an unknown user raises RuntimeError.
    with suppress(OSError, ValueError, RuntimeError):
        folder = (workspace / Path(typed).expanduser()).resolve()
        if typed and folder.is_dir():
            return str(folder)
    raise PageRefused(_NO_FOLDER)


async def _render_form(page_request: PageRequest, form: dict[str, str], problem: Problem | None = None) -> Response:
    recent = await page_request.call("task.list", TaskPage, limit=_RECENT_TASKS)
    response = await page_request.render(
        "new_task.html",
        form=form,
        problem=problem,
        folders=dict.fromkeys([page_request.workspace, *(task.repository for task in recent.tasks)]),
        agents=page_request.agents(),
        # With this id, a form that is sent twice makes one task.
        operation_id=ids.ordered_id(),
    )
    if problem:
        response.status_code = problem.status
    return response
