"""The list of tasks."""

from starlette.responses import Response

from gateway.console.page_request import PageRequest
from gateway.operations.tasks.reads import TaskPage
from shared.tasks.states import Status

_PER_PAGE = 25


async def listing(page_request: PageRequest) -> Response:
    filters = {name: page_request.query.get(name) for name in ("query", "state", "cursor")}
    found = await page_request.call("task.list", TaskPage, limit=_PER_PAGE, **filters)
    return await page_request.page("tasks.html", found=found, states=list(Status))
