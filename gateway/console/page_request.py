"""One request from the browser, with the methods that a page uses to call operations and to render its response."""

import re
from collections.abc import AsyncIterator, Callable, Iterable
from datetime import datetime
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urlencode

import msgspec
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from gateway.calls import call
from gateway.console import rendering
from gateway.console.access import ConsoleAccess
from gateway.console.problems import INCOMPLETE_LEDGER_REPLY, PageRefused, Problem
from gateway.operations.approvals import PendingList
from gateway.operations.tasks.reads import TaskItem, TasksById
from gateway.pipeline.pipeline import Pipeline
from shared.base.values import without_none

T = TypeVar("T")

# live.js sends this header when it fetches the current page again.
_REFRESH_HEADER = "solar-refresh"
_MAX_BADGE_COUNT = 9
_TASK_ID = re.compile(r"[0-9a-f-]{36}")


class PageRequest:
    def __init__(self, request: Request, pipeline: Pipeline, access: ConsoleAccess, now: datetime) -> None:
        self.now = now
        self.path_params: dict[str, str] = request.path_params
        self.query = {name: value.strip() for name, value in request.query_params.items() if value.strip()}
        self._request = request
        self._pipeline = pipeline
        self._access = access

    async def call(self, operation: str, result_type: type[T], /, **arguments: object) -> T:
        """Call an operation, leaving out the arguments that are None. A refusal raises `PageRefused`."""
        return await self._send(operation, result_type, arguments, is_repeat=False)

    async def _send(self, operation: str, result_type: type[T], arguments: dict[str, object], *, is_repeat: bool) -> T:
        is_refresh = self._request.method == "GET" and _REFRESH_HEADER in self._request.headers
        request = call.Request(
            operation=operation, arguments=without_none(arguments), is_repeat=is_repeat or is_refresh
        )
        reply = await self._pipeline.call(request)
        if reply.envelope.error is not None:
            raise PageRefused(Problem.from_error(operation, reply.envelope.error))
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
            page = await self._send("task.get", view_type, arguments | {"cursor": cursor}, is_repeat=cursor is not None)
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
        body = await self._request.body()
        return dict(parse_qsl(body.decode(errors="replace")))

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
        return rendering.problem_page(problem, task_id=task_id, **self._layout_values())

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
