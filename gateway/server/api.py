"""The Starlette application, which has an endpoint for each route in the route table."""

from collections.abc import Awaitable, Callable
from functools import partial

import msgspec
from msgspec import Raw
from msgspec.structs import replace
from starlette.applications import Starlette
from starlette.requests import Request as HttpRequest
from starlette.responses import Response
from starlette.routing import Route as HttpRoute

from gateway.calls import arguments
from gateway.calls.call import Request
from gateway.pipeline.pipeline import Pipeline
from gateway.server import access, messages, solwyn
from gateway.server.sign_in import SignIn
from shared.base import limits
from shared.base.errors import Code, Refusal
from shared.installation.config import ProjectName
from shared.spend import projects
from shared.spend.remote.route import PREFIX, RequestParts, Route
from shared.spend.remote.routes import JOIN, ROUTES, SIGN_IN, SIGN_OUT
from shared.spend.remote.shapes import join_pages
from shared.store import Store


class _PathArguments(arguments.Arguments, frozen=True):
    project_id: ProjectName | None


class Api:
    def __init__(self, store: Store, pipeline: Pipeline) -> None:
        self._store = store
        self._pipeline = pipeline

    def application(self) -> Starlette:
        accounts = SignIn(self._store)
        endpoints: list[tuple[Route, Callable[[HttpRequest], Awaitable[Response]]]]
        endpoints = [(route, partial(self._serve, route)) for route in ROUTES.values()]
        endpoints += [(SIGN_IN, accounts.sign_in), (JOIN, accounts.join), (SIGN_OUT, accounts.sign_out)]
        routes = [
            # A run's name may have a slash in it.
            HttpRoute(PREFIX + route.path.replace("{run}", "{run:path}"), endpoint, methods=[route.method])
            for route, endpoint in endpoints
        ]
        handlers = {Refusal: _refuse, 404: _no_such_route, 405: _no_such_route}
        return Starlette(routes=[*routes, HttpRoute("/health", self._health)], exception_handlers=handlers)

    async def _health(self, request: HttpRequest) -> Response:
        await self._store.read_inline(projects.get, None)
        return messages.respond(request, 200, {"status": "ok", "service": "solar"})

    async def _serve(self, route: Route, request: HttpRequest) -> Response:
        path = dict(request.path_params)
        token = access.bearer_token(request.headers.get("authorization"))
        project = arguments.decode({"project_id": path.pop("project_id", None)}, _PathArguments, root="").project_id
        caller = await self._store.read_inline(access.authenticate, token, route.needs, project, self._store.now())
        body = await messages.read_body(request, limits.REQUEST_BYTES) if route.method == "POST" else None
        query = request.query_params.multi_items()
        message = RequestParts(path=path, query=query, body=body, additions=messages.read_additions(request))
        is_solar_client = message.additions is not None
        try:
            fields = route.unpack(message)
        except ValueError:
            raise arguments.invalid("body", "expected an object.") from None
        operation_id = fields.pop("operation_id", None)
        # Clients fetch further pages themselves. Only Solar's client needs a short page, when it reads just one.
        takes_large_pages = bool(fields.pop("all_pages", not is_solar_client))
        # Only the path may select a project, and only the route may select the whole account.
        if "project_id" in fields or fields.get("account") != route.implied.get("account"):
            raise arguments.invalid("body", "project_id and account are not among its fields.")
        call = Request(
            operation=route.operation,
            arguments=solwyn.adapt_arguments(route, fields),
            operation_id=operation_id,
            recover_only=route.recovers,
            caller=replace(caller, takes_large_pages=takes_large_pages),
            embedded=True,
        )
        data = await self._call(call)
        uncounted = solwyn.uncounted_usage(route, fields)
        if uncounted:
            # The check has been made, so its answer is sent even if this second call fails.
            await self._pipeline.call(
                replace(call, operation="ledger.note_uncounted", arguments=uncounted, operation_id=None)
            )
        if is_solar_client:
            return messages.respond(request, 200, data)
        result = msgspec.json.decode(data)
        # Where the cursor is Solar's own addition, Solwyn's clients cannot ask for more, so they get every page.
        while "cursor" in route.additions and result["next_cursor"]:
            page = await self._call(replace(call, arguments=call.arguments | {"cursor": result["next_cursor"]}))
            result = join_pages(result, msgspec.json.decode(page))
        return messages.respond(request, route.status, solwyn.adapt_reply(route, result, fields))

    async def _call(self, call: Request) -> Raw:
        envelope = (await self._pipeline.call(call)).envelope
        if envelope.error:
            raise envelope.error.refusal
        return envelope.data


async def _refuse(request: HttpRequest, refusal: Exception) -> Response:
    assert isinstance(refusal, Refusal)
    return messages.refuse(request, refusal)


async def _no_such_route(request: HttpRequest, error: Exception) -> Response:
    return messages.refuse(request, Refusal(Code.NOT_FOUND))
