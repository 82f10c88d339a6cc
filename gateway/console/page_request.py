"""One request from the browser, with the methods that a page uses to call operations and to render its response."""

import re
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable
from datetime import datetime
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urlencode

import msgspec
from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from gateway.calls import call as calls
from gateway.console import rendering
from gateway.console.access import ConsoleAccess
from gateway.console.drafts import Draft
from gateway.console.problems import INCOMPLETE_LEDGER_REPLY, NOT_A_NUMBER, PageRefused, Problem
from gateway.operations.approvals import PendingList
from gateway.operations.tasks.reads import TaskItem, TasksById
from gateway.pipeline.pipeline import Pipeline
from shared.base.values import without_none
from shared.tasks.summary import TaskState

T = TypeVar("T")

# live.js sends this header when it fetches the current page again.
_REFRESH_HEADER = "solar-refresh"
# A problem at one of these leads back to the review, and not to the task.
_REVIEW_PATHS = ("/file", "-comment", "-comments", "/land", "/pull-request", "/push", "/discard")
_MAX_BADGE_COUNT = 9
_COUNT = re.compile(r"[0-9]{1,9}")
_TASK_ID = re.compile(r"[0-9a-f-]{36}")


def next_page(task: TaskState) -> str:
    """Return the path of the page that a person needs after queueing a task."""
    return f"/approvals/{task.task_id}" if task.awaiting_approval else f"/tasks/{task.task_id}"


class PageRequest:
    def __init__(
        self,
        request: Request,
        pipeline: Pipeline,
        access: ConsoleAccess,
        drafts: defaultdict[str, Draft],
        now: datetime,
    ) -> None:
        self.now = now
        self.path_params: dict[str, str] = request.path_params
        self.query = {name: value.strip() for name, value in request.query_params.items() if value.strip()}
        self.is_refresh = request.method == "GET" and _REFRESH_HEADER in request.headers
        # The folder in which the console was started.
        self.workspace = pipeline.caller.workspace
        self._request = request
        self._pipeline = pipeline
        self._access = access
        self._drafts = drafts

    def exact_query(self, name: str) -> str:
        """Return a query parameter with any spaces around it, which are part of a file's name."""
        return self._request.query_params.get(name, "")

    def query_number(self, name: str) -> int:
        """Return a query parameter that counts something, or 0 if it is absent."""
        typed = self.query.get(name, "0")
        if not _COUNT.fullmatch(typed):
            raise PageRefused(NOT_A_NUMBER)
        return int(typed)

    def agents(self) -> tuple[str, ...]:
        return self._pipeline.agents()

    def draft(self, task_id: str) -> Draft:
        return self._drafts[task_id]

    async def call(self, operation: str, result_type: type[T], /, **arguments: object) -> T:
        """Call an operation, leaving out the arguments that are None. A refusal raises `PageRefused`."""
        return await self.send(calls.Request(operation=operation, arguments=arguments), result_type)

    def caller_in(self, workspace: str) -> calls.Caller:
        """Return the caller that this console would be if it had been started in another folder."""
        return replace(self._pipeline.caller, workspace=workspace, repository=None)

    async def send(self, request: calls.Request, result_type: type[T]) -> T:
        """Do as `call` does, for a request that has more to it than its arguments."""
        is_repeat = request.is_repeat or self.is_refresh
        reply = await self._pipeline.call(
            replace(request, arguments=without_none(request.arguments), is_repeat=is_repeat)
        )
        error, recovery = reply.envelope.error, reply.envelope.recovery
        if error is not None:
            approval_id = recovery.approval_id if recovery else None
            raise PageRefused(Problem.from_error(request.operation, error), error.refusal.code, approval_id)
        try:
            return msgspec.json.decode(reply.envelope.data, type=result_type)
        except msgspec.ValidationError:
            raise PageRefused(INCOMPLETE_LEDGER_REPLY) from None

    async def text_pages(
        self, view_type: type[T], text_and_cursor: Callable[[T], tuple[str, str | None]], /, **arguments: object
    ) -> AsyncIterator[str]:
        """Yield the text of each page of a task's view, up to its end or the end of what has been written so far."""
        cursor = None
        while True:
            request = calls.Request(
                operation="task.get", arguments=arguments | {"cursor": cursor}, is_repeat=bool(cursor)
            )
            page = await self.send(request, view_type)
            text, cursor = text_and_cursor(page)
            yield text
            if not (text and cursor):
                return

    async def lookup_tasks(self, task_ids: Iterable[str | None]) -> dict[str, TaskItem]:
        """Return the tasks that exist, by id, so that a page can show their titles.

        An id may be any text, because any caller can put a `task` tag on a call.
        """
        wanted = sorted({task_id for task_id in task_ids if task_id and _TASK_ID.fullmatch(task_id)})
        if not wanted:
            return {}
        lookup = await self.call("task.lookup", TasksById, task_ids=wanted)
        return lookup.tasks

    async def read_form(self) -> dict[str, str]:
        """Return the fields that are not blank, without the spaces around them. A browser ends lines with CRLF."""
        body = await self._request.body()
        fields = parse_qsl(body.decode(errors="replace"))
        return {name: value.replace("\r\n", "\n").strip() for name, value in fields if value.strip()}

    async def render(self, template: str, **values: Any) -> Response:
        """Render a template inside the common layout, whose badge counts the approvals that wait."""
        waiting = await self.call("approval.list", PendingList, limit=_MAX_BADGE_COUNT)
        badge = str(len(waiting.pending)) if waiting.pending else ""
        if waiting.next_cursor:
            badge += "+"
        return rendering.render_page(template, self._layout_values() | {"badge": badge} | values)

    def render_problem(self, problem: Problem) -> Response:
        # The page links back to the task, unless the problem is that something was not found.
        task_id = None if problem.status is HTTPStatus.NOT_FOUND else self.path_params.get("task_id")
        is_of_review = self._request.scope["path"].endswith(_REVIEW_PATHS)
        draft = self._drafts.get(task_id or "")
        values = {"task_id": task_id, "is_of_review": is_of_review, "has_draft": bool(draft and draft.as_reply())}
        return rendering.problem_page(problem, **values, **self._layout_values())

    def redirect(self, path: str) -> Response:
        return RedirectResponse(self._access.root + path, HTTPStatus.SEE_OTHER)

    def _layout_values(self) -> dict[str, Any]:
        root = self._access.root
        return {
            "root": root,
            "part": self._request.scope["path"].removeprefix(root).split("/")[1],
            "can_act": self._access.can_act,
            "now": self.now,
            "query": self.query,
            "here": self._link_here,
        }

    def _link_here(self, **changes: object) -> str:
        """Return a link to this page with some query parameters changed. A value of None removes its parameter."""
        return "?" + urlencode(without_none(self.query | changes))
