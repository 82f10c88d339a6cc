"""The list of tasks."""

from starlette.responses import Response

from gateway.console.visit import Visit
from gateway.operations.tasks.reads import Tasks
from shared.tasks.states import Status

_PER_PAGE = 25


async def listing(visit: Visit) -> Response:
    filters = {name: visit.query.get(name) for name in ("query", "state", "cursor")}
    found = await visit.call("task.list", Tasks, limit=_PER_PAGE, **filters)
    return await visit.page("tasks.html", found=found, states=list(Status))
