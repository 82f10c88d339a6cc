"""One task: what it was asked, what it did, and what can be done with it."""

from collections.abc import AsyncIterator, Sequence
from itertools import chain

from starlette.responses import Response, StreamingResponse

from gateway.console import timeline
from gateway.console.page_request import PageRequest
from gateway.console.pages.replies import takes_replies
from gateway.operations.tasks.reads import TaskItem
from gateway.operations.tasks.runs import RunList, RunTail
from gateway.operations.tasks.views import (
    DetailView,
    HistoryView,
    InstructionsView,
    LogView,
    ResultView,
    StatusView,
)
from shared.installation.providers import SHELL
from shared.tasks.states import TRANSITIONS, Event, Status
from shared.tasks.summary import TaskState

_STATUSES_BY_ACTION = {
    "cancel": set(TRANSITIONS[Event.CANCELLED]),
    "requeue": set(TRANSITIONS[Event.REQUEUED]),
    "archive": {*TRANSITIONS[Event.ARCHIVED], Status.QUEUED},
}


async def show(page_request: PageRequest) -> Response:
    task = await page_request.call("task.get", DetailView, task_id=page_request.path_params["task_id"])
    task_id = task.task_id
    status = await page_request.call("task.get", StatusView, task_id=task_id, view="status")
    history = await page_request.call(
        "task.get", HistoryView, task_id=task_id, view="history", cursor=page_request.query.get("events")
    )
    runs = await page_request.call("task.runs", RunList, task_id=task_id, cursor=page_request.query.get("runs"))
    instruction_pages = page_request.text_pages(
        InstructionsView, lambda view: (view.instructions, view.next_cursor), task_id=task_id, view="instructions"
    )
    tail = result = None
    entries = []
    attempt = page_request.query.get("run") or task.attempts
    if attempt:
        before = page_request.query.get("before")
        tail = await page_request.call("task.tail", RunTail, task_id=task_id, attempt=attempt, before=before)
        entries = timeline.parse(tail.text, tail.start, is_script=task.provider == SHELL)
        result_view = await page_request.call("task.get", ResultView, task_id=task_id, view="result", attempt=attempt)
        result = result_view.result
    question = None
    if task.needs_answer:
        # The run that is shown may be an earlier one than that which asked.
        current = await page_request.call("task.get", ResultView, task_id=task_id, view="result")
        question = current.result.question if current.result else None
    instructions = "".join([page async for page in instruction_pages])
    return await page_request.render(
        "task.html",
        task=task,
        status=status,
        history=history,
        runs=runs,
        instructions=instructions,
        tail=tail,
        entries=entries,
        result=result,
        question=question or "",
        related=await _related_tasks(page_request, task, status),
        draft=page_request.draft(task_id),
        takes_replies=takes_replies(task) and not status.subtask_ids,
        actions=[name for name, statuses in _STATUSES_BY_ACTION.items() if task.status in statuses],
    )


async def _related_tasks(page_request: PageRequest, task: DetailView, status: StatusView) -> list[tuple[str, TaskItem]]:
    relations: dict[str, Sequence[str | None]] = {
        "Subtask": status.subtask_ids,
        "Parent": [task.parent_task_id],
        "Depends on": task.depends_on,
        "Continues": [task.continues_task_id],
        "Revises": [task.revises_task_id],
    }
    tasks_by_id = await page_request.lookup_tasks(chain(*relations.values()))
    related = []
    for relation, task_ids in relations.items():
        related += [(relation, tasks_by_id[other_id]) for other_id in task_ids if other_id in tasks_by_id]
    return related


async def cancel(page_request: PageRequest) -> Response:
    return await _change(page_request, "task.cancel")


async def requeue(page_request: PageRequest) -> Response:
    return await _change(page_request, "task.requeue")


async def archive(page_request: PageRequest) -> Response:
    form = await page_request.read_form()
    return await _change(page_request, "task.archive", form.get("reason", "Archived in the console."))


async def _change(page_request: PageRequest, operation: str, reason: str | None = None) -> Response:
    form = await page_request.read_form()
    version = form.get("row_version")
    task = await page_request.call(
        operation, TaskState, task_id=page_request.path_params["task_id"], expected_row_version=version, reason=reason
    )
    return page_request.redirect(f"/tasks/{task.task_id}")


async def whole_output(page_request: PageRequest) -> Response:
    return await _stream(
        page_request.text_pages(
            LogView, lambda log: (log.text, log.next_cursor), view="log", **page_request.path_params
        )
    )


async def whole_result(page_request: PageRequest) -> Response:
    def text_and_cursor(view: ResultView) -> tuple[str, str | None]:
        return (view.result.text, view.result.next_cursor) if view.result else ("", None)

    return await _stream(
        page_request.text_pages(ResultView, text_and_cursor, view="result", **page_request.path_params)
    )


async def _stream(pages: AsyncIterator[str]) -> Response:
    # The first page is read before the HTTP status is sent, so that a refusal can still be shown as a problem page.
    first = await anext(pages)

    async def all_pages() -> AsyncIterator[str]:
        yield first
        async for page in pages:
            yield page

    return StreamingResponse(all_pages(), media_type="text/plain")
