"""One task: what it was asked, what it did, and what can be done with it."""

from collections.abc import AsyncIterator, Sequence
from itertools import chain

from starlette.responses import Response, StreamingResponse

from gateway.console.page_request import PageRequest
from gateway.operations.tasks.runs import Diff, RunList, RunTail
from gateway.operations.tasks.views import DetailView, HistoryView, InstructionsView, LogView, ResultView, StatusView
from shared.tasks.states import TRANSITIONS, Event, Status
from shared.tasks.summary import TaskState

_ACTIONS = {
    "cancel": set(TRANSITIONS[Event.CANCELLED]),
    "requeue": set(TRANSITIONS[Event.REQUEUED]),
    "archive": {*TRANSITIONS[Event.ARCHIVED], Status.QUEUED},
}
_LINE_KINDS = {"+": "added", "-": "removed", "@": "hunk"}


async def show(page_request: PageRequest) -> Response:
    task = await page_request.call("task.get", DetailView, task_id=page_request.path["task_id"])
    task_id = task.task_id
    status = await page_request.call("task.get", StatusView, task_id=task_id, view="status")
    history = await page_request.call(
        "task.get", HistoryView, task_id=task_id, view="history", cursor=page_request.query.get("events")
    )
    runs = await page_request.call("task.runs", RunList, task_id=task_id, cursor=page_request.query.get("runs"))
    instructions = page_request.whole_text(
        InstructionsView, lambda view: (view.instructions, view.next_cursor), task_id=task_id, view="instructions"
    )
    tail = result = None
    if attempt := page_request.query.get("run") or task.attempts:
        tail = await page_request.call("task.tail", RunTail, task_id=task_id, attempt=attempt)
        result = (
            await page_request.call("task.get", ResultView, task_id=task_id, view="result", attempt=attempt)
        ).result
    relations: dict[str, Sequence[str | None]] = {
        "Subtask": status.subtask_ids,
        "Parent": [task.parent_task_id],
        "Depends on": task.depends_on,
        "Continues": [task.continues_task_id],
        "Revises": [task.revises_task_id],
    }
    others = await page_request.tasks(chain(*relations.values()))
    return await page_request.page(
        "task.html",
        task=task,
        status=status,
        history=history,
        runs=runs,
        instructions="".join([page async for page in instructions]),
        tail=tail,
        result=result,
        related=[(relation, others[other]) for relation, ids in relations.items() for other in ids if other in others],
        actions=[name for name, statuses in _ACTIONS.items() if task.status in statuses],
    )


async def cancel(page_request: PageRequest) -> Response:
    return await _change(page_request, "task.cancel")


async def requeue(page_request: PageRequest) -> Response:
    return await _change(page_request, "task.requeue")


async def archive(page_request: PageRequest) -> Response:
    reason = (await page_request.form()).get("reason", "").strip()
    return await _change(page_request, "task.archive", reason or "Archived in the console.")


async def _change(page_request: PageRequest, operation: str, reason: str | None = None) -> Response:
    version = (await page_request.form()).get("row_version")
    task = await page_request.call(
        operation, TaskState, task_id=page_request.path["task_id"], expected_row_version=version, reason=reason
    )
    return page_request.redirect(f"/tasks/{task.task_id}")


async def diff(page_request: PageRequest) -> Response:
    found = await page_request.call("task.diff", Diff, **page_request.path)
    return await page_request.page("diff.html", diff=found, files=_by_file(found.text or ""), **page_request.path)


def _by_file(patch: str) -> list[list[tuple[str, str]]]:
    """Each file's lines, with what kind each is."""
    files: list[list[tuple[str, str]]] = []
    in_hunk = False
    for line in patch.removesuffix("\n").split("\n") if patch else ():
        if line.startswith("diff ") or not files:
            files.append([])
            in_hunk = False
        in_hunk = in_hunk or line.startswith("@@")
        files[-1].append((_LINE_KINDS.get(line[:1], "same") if in_hunk else "preface", line))
    return files


async def whole_output(page_request: PageRequest) -> Response:
    return await _stream(
        page_request.whole_text(LogView, lambda log: (log.text, log.next_cursor), view="log", **page_request.path)
    )


async def whole_result(page_request: PageRequest) -> Response:
    def page_of(view: ResultView) -> tuple[str, str | None]:
        return (view.result.text, view.result.next_cursor) if view.result else ("", None)

    return await _stream(page_request.whole_text(ResultView, page_of, view="result", **page_request.path))


async def _stream(pages: AsyncIterator[str]) -> Response:
    # Read before the status is sent, so that a refusal can still be a page.
    first = await anext(pages)

    async def every() -> AsyncIterator[str]:
        yield first
        async for page in pages:
            yield page

    return StreamingResponse(every(), media_type="text/plain")
