"""One request from the browser: its way into the pipeline, and out to a page."""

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
from gateway.console.problems import FOREIGN_ANSWER, PageRefused, Problem
from gateway.operations.approvals import PendingList
from gateway.operations.tasks.reads import Found, TaskItem
from gateway.pipeline.pipeline import Pipeline
from shared.base.values import present

T = TypeVar("T")

# The script sends it when it fetches the page that it is on again.
_REFRESH_HEADER = "solar-refresh"
_BADGE_COUNTS_TO = 9
_TASK_ID = re.compile(r"[0-9a-f-]{36}")


class PageRequest:
    def __init__(self, request: Request, pipeline: Pipeline, access: ConsoleAccess, now: datetime) -> None:
        self.now = now
        self.path: dict[str, str] = request.path_params
        self.query = {name: value.strip() for name, value in request.query_params.items() if value.strip()}
        self._request = request
        self._pipeline = pipeline
        self._access = access

    async def call(self, operation: str, result: type[T], /, **arguments: object) -> T:
        """Call an operation, leaving out the arguments that are None. A refusal becomes the page."""
        return await self._send(operation, result, arguments, is_repeat=False)

    async def _send(self, operation: str, result: type[T], arguments: dict[str, object], *, is_repeat: bool) -> T:
        given = present(arguments)
        is_repeat = is_repeat or (self._request.method == "GET" and _REFRESH_HEADER in self._request.headers)
        reply = await self._pipeline.call(call.Request(operation=operation, arguments=given, is_repeat=is_repeat))
        if reply.envelope.error is not None:
            raise PageRefused(Problem.of(operation, reply.envelope.error))
        try:
            return msgspec.json.decode(reply.envelope.data, type=result)
        except msgspec.ValidationError:
            raise PageRefused(FOREIGN_ANSWER) from None

    async def whole_text(
        self, view: type[T], page_of: Callable[[T], tuple[str, str | None]], /, **arguments: object
    ) -> AsyncIterator[str]:
        """Each page of one view of a task, up to its end or to the end of what has been written so far."""
        cursor = None
        while True:
            shown = await self._send("task.get", view, arguments | {"cursor": cursor}, is_repeat=cursor is not None)
            text, cursor = page_of(shown)
            yield text
            if not (text and cursor):
                return

    async def tasks(self, task_ids: Iterable[str | None]) -> dict[str, TaskItem]:
        """Those that exist, for their titles. Any caller can tag a call `task`, so an id may be any text."""
        wanted = sorted({task_id for task_id in task_ids if task_id and _TASK_ID.fullmatch(task_id)})
        return (await self.call("task.lookup", Found, task_ids=wanted)).tasks if wanted else {}

    async def form(self) -> dict[str, str]:
        return dict(parse_qsl((await self._request.body()).decode(errors="replace")))

    async def page(self, template: str, **values: Any) -> Response:
        waiting = await self.call("approval.list", PendingList, limit=_BADGE_COUNTS_TO)
        badge = f"{len(waiting.pending) or ''}{'+' if waiting.next_cursor else ''}"
        return rendering.page(template, self._frame() | {"badge": badge} | values)

    def problem(self, problem: Problem) -> Response:
        task_id = problem.status is not HTTPStatus.NOT_FOUND and self.path.get("task_id")
        return rendering.problem_page(problem, task_id=task_id, **self._frame())

    def redirect(self, path: str) -> Response:
        return RedirectResponse(self._access.root + path, HTTPStatus.SEE_OTHER)

    def _frame(self) -> dict[str, Any]:
        root = self._access.root
        return {
            "root": root,
            "part": self._request.scope["path"].removeprefix(root).split("/")[1],
            "can_act": self._access.can_act,
            "now": self.now,
            "query": self.query,
            "here": self._here,
        }

    def _here(self, **changes: object) -> str:
        """A link to this page with other parameters. None removes one."""
        return "?" + urlencode(present(self.query | changes))
