"""The console's routes, and the function that answers each."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from gateway.console.access import STATIC, ConsoleAccess, guard
from gateway.console.page_request import PageRequest
from gateway.console.pages import approvals, audit, overview, spend, task, tasks
from gateway.console.problems import NO_SUCH_PAGE, PageRefused
from gateway.pipeline.pipeline import Pipeline
from shared.base import clock
from shared.base.clock import Instant, to_datetime
from shared.base.limits import KIB

Page = Callable[[PageRequest], Awaitable[Response]]

_FORM_BYTES = 16 * KIB


async def _no_such_page(page_request: PageRequest) -> Response:
    return page_request.render_problem(NO_SUCH_PAGE)


_PAGES: list[tuple[str, str, Page]] = [
    ("GET", "/", overview.show),
    ("GET", "/approvals", approvals.list_waiting),
    ("GET", "/approvals/{id}", approvals.review),
    ("POST", "/approvals/{id}/approve", approvals.approve),
    ("POST", "/approvals/{id}/deny", approvals.deny),
    ("GET", "/tasks", tasks.list_tasks),
    ("GET", "/tasks/{task_id}", task.show),
    ("POST", "/tasks/{task_id}/cancel", task.cancel),
    ("POST", "/tasks/{task_id}/requeue", task.requeue),
    ("POST", "/tasks/{task_id}/archive", task.archive),
    ("GET", "/tasks/{task_id}/diff", task.diff),
    ("GET", "/tasks/{task_id}/runs/{attempt}/output", task.whole_output),
    ("GET", "/tasks/{task_id}/runs/{attempt}/result", task.whole_result),
    ("GET", "/spend", spend.show),
    ("GET", "/audit", audit.show),
    ("GET", "/{anything:path}", _no_such_page),
]


def build(pipeline: Pipeline, access: ConsoleAccess, now: Callable[[], Instant] = clock.now) -> ASGIApp:
    def route(method: str, path: str, page: Page) -> Route:
        async def endpoint(request: Request) -> Response:
            page_request = PageRequest(request, pipeline, access, to_datetime(now()))
            try:
                return await page(page_request)
            except PageRefused as refused:
                return page_request.render_problem(refused.problem)

        return Route(access.root + path, endpoint, methods=[method])

    static = Mount(STATIC, StaticFiles(directory=Path(__file__).with_name("static")))
    page_routes = [route(method, path, page) for method, path, page in _PAGES]
    app = Starlette(routes=[static, *page_routes], max_body_size=_FORM_BYTES)
    return guard(app, access)
