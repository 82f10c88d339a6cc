"""Reading a task's work: its verdict, its files and their diffs."""

import anyio
from starlette.responses import Response

from gateway.console import patches
from gateway.console.page_request import PageRequest
from gateway.console.pages.replies import takes_replies
from gateway.console.patches import Line
from gateway.console.problems import WORK_CHANGED, PageRefused
from gateway.operations.tasks.diff import DiffView, FileDiff
from gateway.operations.tasks.preview import MOST_FILES, SHORT_PATCH_LINES, LandingPreview
from gateway.operations.tasks.views import DetailView, ResultView

_LINES_PER_PAGE = 2000


async def show(page_request: PageRequest) -> Response:
    task = await page_request.call("task.get", DetailView, task_id=page_request.path_params["task_id"])
    first_file = page_request.query_number("first_file")
    # A refresh only finds out whether the page is out of date, which needs no file.
    most_files = 0 if page_request.is_refresh else MOST_FILES
    preview = await page_request.call(
        "task.preview", LandingPreview, task_id=task.task_id, first_file=first_file, most_files=most_files
    )
    view = await page_request.call("task.get", ResultView, task_id=task.task_id, view="result", attempt=preview.attempt)
    work = preview.work
    files = work.files if work else []
    has_more_files = work is not None and first_file + MOST_FILES < work.size.files
    return await page_request.render(
        "review.html",
        task=preview,
        work=work,
        parent_id=task.parent_task_id,
        result=view.result,
        lines_by_path=await anyio.to_thread.run_sync(lines_by_path, files),
        short_patch_lines=SHORT_PATCH_LINES,
        next_file=first_file + MOST_FILES if has_more_files else None,
        continued=await page_request.lookup_tasks(work.continued_task_ids if work else ()),
        draft=page_request.draft(task.task_id),
        takes_replies=takes_replies(task),
    )


def lines_by_path(files: list[FileDiff]) -> dict[str, list[Line]]:
    return {file.path: _highlighted(file.patch, file.path, 0)[0] for file in files if file.patch is not None}


async def show_file(page_request: PageRequest) -> Response:
    """Show one file's diff, however long, and the form for a comment if the address names a line."""
    task = await page_request.call("task.get", DetailView, task_id=page_request.path_params["task_id"])
    arguments = {"task_id": task.task_id, "path": page_request.exact_query("path")}
    diff = await page_request.call("task.diff", DiffView, **arguments)
    if not diff.files or diff.commit != page_request.query.get("commit"):
        raise PageRefused(WORK_CHANGED)
    file = diff.files[0]
    patch = file.patch or ""
    while diff.next_cursor:
        diff = await page_request.call("task.diff", DiffView, **arguments, cursor=diff.next_cursor)
        patch += "".join(more.patch or "" for more in diff.files)
    skipped = page_request.query_number("skip")
    lines, has_more = await anyio.to_thread.run_sync(_highlighted, patch, file.path, skipped)
    return await page_request.render(
        "review_file.html",
        task=diff,
        file=file,
        lines=lines,
        skipped=skipped,
        next_skip=skipped + len(lines) if has_more else None,
        draft=page_request.draft(task.task_id),
        takes_replies=takes_replies(task),
    )


def _highlighted(patch: str, path: str, skipped: int) -> tuple[list[Line], bool]:
    """Return one page of a patch's lines, and whether more follow."""
    lines = patches.parse(patch)
    page = lines[skipped : skipped + _LINES_PER_PAGE]
    patches.highlight(page, path)
    return page, skipped + len(page) < len(lines)
