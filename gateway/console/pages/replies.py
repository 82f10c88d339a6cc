"""Writing to a task's agent: a plain reply, or comments on lines of its work, which are sent together."""

from urllib.parse import urlencode

import msgspec
from starlette.responses import Response

from gateway.console.drafts import Comment, Draft
from gateway.console.page_request import PageRequest, next_page
from gateway.console.pages.landing import require_shown_commit
from gateway.console.problems import EMPTY_REPLY, NO_SUCH_LINE, PageRefused
from gateway.operations.tasks.replies import TaskReplied
from gateway.operations.tasks.views import DetailView
from shared.base import ids
from shared.installation.providers import SHELL
from shared.tasks.states import Status

_QUOTED_CHARS = 200


def takes_replies(task: DetailView) -> bool:
    """Return whether a page should offer to reply. The operation decides, and may still refuse."""
    is_recurring = task.schedule is not None and task.schedule.recurring
    is_closed = task.status is Status.ARCHIVED or task.cancellation_requested
    return task.attempts > 0 and not (task.provider == SHELL or task.parent_task_id or is_recurring or is_closed)


async def reply(page_request: PageRequest) -> Response:
    form = await page_request.read_form()
    draft = await _draft_of_task(page_request)
    # The text stays in the draft until it has been taken, so that a refusal loses none of it.
    draft.text = form.get("text", "")
    replied = await _send(page_request, draft.text, form)
    draft.text = ""
    return page_request.redirect(next_page(replied))


async def send_comments(page_request: PageRequest) -> Response:
    form = await page_request.read_form()
    draft = await _draft_of_task(page_request)
    draft.text = form.get("text", "")
    await require_shown_commit(page_request, form)
    sent = list(draft.comments)
    replied = await _send(page_request, draft.as_reply(), form)
    draft.text = ""
    draft.comments = [comment for comment in draft.comments if comment not in sent]
    return page_request.redirect(next_page(replied))


async def _send(page_request: PageRequest, text: str, form: dict[str, str]) -> TaskReplied:
    if not text:
        raise PageRefused(EMPTY_REPLY)
    task_id = page_request.path_params["task_id"]
    version = form.get("row_version")
    return await page_request.call("task.reply", TaskReplied, task_id=task_id, text=text, expected_row_version=version)


async def add_comment(page_request: PageRequest) -> Response:
    form = await page_request.read_form()
    draft = await _draft_of_task(page_request)
    if "text" not in form:
        raise PageRefused(EMPTY_REPLY)
    side, _, number = form.get("place", "").partition("-")
    file = {"path": page_request.exact_query("path"), "commit": page_request.query.get("commit")}
    code = form.get("code", "")[:_QUOTED_CHARS]
    fields = file | {"id": ids.random_id(), "side": side, "number": number, "code": code, "text": form["text"]}
    try:
        comment = msgspec.convert(fields, Comment, strict=False)
    except msgspec.ValidationError:
        raise PageRefused(NO_SUCH_LINE) from None
    draft.comments.append(comment)
    query = urlencode(file | {"skip": page_request.query_number("skip")})
    return page_request.redirect(f"/tasks/{page_request.path_params['task_id']}/file?{query}#comment-{comment.id}")


async def remove_comment(page_request: PageRequest) -> Response:
    form = await page_request.read_form()
    draft = await _draft_of_task(page_request)
    draft.comments = [comment for comment in draft.comments if comment.id != form.get("comment_id")]
    return page_request.redirect(f"/tasks/{page_request.path_params['task_id']}/review#reply")


async def _draft_of_task(page_request: PageRequest) -> Draft:
    task = await page_request.call("task.get", DetailView, task_id=page_request.path_params["task_id"])
    return page_request.draft(task.task_id)
