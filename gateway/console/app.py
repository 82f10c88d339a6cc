"""The console's routes, and the function that answers each."""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from pathlib import Path

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from gateway.console.access import STATIC, ConsoleAccess, guard
from gateway.console.drafts import Draft
from gateway.console.page_request import PageRequest
from gateway.console.pages import (
    approvals,
    audit,
    inbox,
    landing,
    new_task,
    overview,
    replies,
    review,
    rivals,
    spend,
    task,
    tasks,
    trust,
)
from gateway.console.problems import NO_SUCH_PAGE, PageRefused
from gateway.pipeline.pipeline import Pipeline
from shared.base import clock
from shared.base.clock import Instant, to_datetime
from shared.base.limits import MIB

Page = Callable[[PageRequest], Awaitable[Response]]

# The longest instructions fit, even if a form spends twelve bytes on each character.
_FORM_BYTES = 1 * MIB


async def _no_such_page(page_request: PageRequest) -> Response:
    return page_request.render_problem(NO_SUCH_PAGE)


_PAGES: list[tuple[str, str, Page]] = [
    ("GET", "/", inbox.show),
    ("GET", "/overview", overview.show),
    ("GET", "/new", new_task.show),
    ("POST", "/new", new_task.create),
    ("GET", "/approvals", approvals.list_waiting),
    ("GET", "/approvals/{id}", approvals.review),
    ("POST", "/approvals/{id}/approve", approvals.approve),
    ("POST", "/approvals/{id}/deny", approvals.deny),
    ("GET", "/tasks", tasks.list_tasks),
    ("GET", "/tasks/{task_id}", task.show),
    ("POST", "/tasks/{task_id}/cancel", task.cancel),
    ("POST", "/tasks/{task_id}/requeue", task.requeue),
    ("POST", "/tasks/{task_id}/archive", task.archive),
    ("POST", "/tasks/{task_id}/reply", replies.reply),
    ("GET", "/tasks/{task_id}/review", review.show),
    ("GET", "/tasks/{task_id}/rivals", rivals.show),
    ("GET", "/tasks/{task_id}/file", review.show_file),
    ("POST", "/tasks/{task_id}/add-comment", replies.add_comment),
    ("POST", "/tasks/{task_id}/remove-comment", replies.remove_comment),
    ("POST", "/tasks/{task_id}/send-comments", replies.send_comments),
    ("POST", "/tasks/{task_id}/land", landing.land),
    ("POST", "/tasks/{task_id}/pull-request", landing.open_pull_request),
    ("POST", "/tasks/{task_id}/push", landing.answer_push),
    ("POST", "/tasks/{task_id}/discard", landing.discard),
    ("GET", "/tasks/{task_id}/runs/{attempt}/output", task.whole_output),
    ("GET", "/tasks/{task_id}/runs/{attempt}/result", task.whole_result),
    ("GET", "/spend", spend.show),
    ("GET", "/trust", trust.show),
    ("POST", "/trust/{id}/revoke", trust.revoke),
    ("GET", "/audit", audit.show),
    ("GET", "/{anything:path}", _no_such_page),
]


def build(pipeline: Pipeline, access: ConsoleAccess, now: Callable[[], Instant] = clock.now) -> ASGIApp:
    drafts: defaultdict[str, Draft] = defaultdict(Draft)

    def route(method: str, path: str, page: Page) -> Route:
        async def endpoint(request: Request) -> Response:
            page_request = PageRequest(request, pipeline, access, drafts, to_datetime(now()))
            try:
                return await page(page_request)
            except PageRefused as refused:
                return page_request.render_problem(refused.problem)

        return Route(access.root + path, endpoint, methods=[method])

    static = Mount(STATIC, StaticFiles(directory=Path(__file__).with_name("static")))
    page_routes = [route(method, path, page) for method, path, page in _PAGES]
    app = Starlette(routes=[static, *page_routes], max_body_size=_FORM_BYTES)
    return guard(app, access)
