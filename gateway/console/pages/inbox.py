"""The first page: what needs a person, by repository, and what is running."""

from starlette.responses import Response

from gateway.console.page_request import PageRequest
from gateway.operations.inbox import Inbox, InboxItem
from gateway.operations.tasks.reads import TaskPage
from gateway.operations.tasks.runs import RunList
from shared.tasks.states import Status

_PER_PAGE = 50
_RUNNING_SHOWN = 10


async def show(page_request: PageRequest) -> Response:
    inbox = await page_request.call("inbox", Inbox, limit=_PER_PAGE, cursor=page_request.query.get("cursor"))
    running = await page_request.call("task.list", TaskPage, state=Status.ACTIVE, limit=_RUNNING_SHOWN)
    abandoned = set()
    for task in running.tasks:
        runs = await page_request.call("task.runs", RunList, task_id=task.task_id, limit=1)
        if runs.is_abandoned:
            abandoned.add(task.task_id)
    # The items come most urgent first, so the repositories do too.
    by_repository: dict[str, list[InboxItem]] = {}
    for item in inbox.items:
        by_repository.setdefault(item.repository, []).append(item)
    return await page_request.render(
        "inbox.html", inbox=inbox, by_repository=by_repository, running=running.tasks, abandoned=abandoned
    )
