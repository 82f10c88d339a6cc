"""A task's rivals, side by side."""

import anyio
from starlette.responses import Response

from gateway.console.page_request import PageRequest
from gateway.console.pages.review import lines_by_path
from gateway.operations.tasks.preview import LandingPreview
from gateway.operations.tasks.rivals import Contest

_FILES_SHOWN = 20


async def show(page_request: PageRequest) -> Response:
    contest = await page_request.call("task.rivals", Contest, task_id=page_request.path_params["task_id"])
    columns = []
    for rival in contest.rivals:
        work = None
        if rival.size and not page_request.is_refresh:
            arguments = {"task_id": rival.task_id, "most_files": _FILES_SHOWN}
            work = (await page_request.call("task.preview", LandingPreview, **arguments)).work
        lines = await anyio.to_thread.run_sync(lines_by_path, work.files if work else [])
        columns.append((rival, work, lines, page_request.draft(rival.task_id)))
    return await page_request.render("rivals.html", task=contest, columns=columns)
