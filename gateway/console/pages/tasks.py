"""The list of tasks."""

from starlette.responses import Response

from gateway.console.page_request import PageRequest
from gateway.operations.tasks.reads import TaskPage
from shared.tasks.states import Status

_PER_PAGE = 25


async def list_tasks(page_request: PageRequest) -> Response:
    filters = {name: page_request.query.get(name) for name in ("query", "state", "cursor")}
    task_page = await page_request.call("task.list", TaskPage, limit=_PER_PAGE, **filters)
    return await page_request.render("tasks.html", found=task_page, states=list(Status))
