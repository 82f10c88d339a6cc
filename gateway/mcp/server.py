"""`solar mcp`: the SDK speaks the protocol, and every call goes on to the pipeline."""

import signal
from functools import partial
from typing import Any, TypeAlias

import msgspec
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.caching import CacheHint
from mcp.server.context import CallNext, HandlerResult
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS

from gateway.calls.call import Caller, FormAnswer, Request
from gateway.calls.envelope import Reply
from gateway.mcp import forms, profiles, renamed, stdio
from gateway.mcp.profiles import ToolProfile
from gateway.operations import catalog
from gateway.operations.resources import RESOURCES
from gateway.pipeline.pipeline import Pipeline, open_pipeline
from shared import __version__
from shared.base.concurrency import background
from shared.base.errors import Code, Refusal
from shared.base.values import as_json
from shared.installation.home import Home
from shared.processes.signals import receiving

Context: TypeAlias = ServerRequestContext[Any]

_LISTS_CHANGE_RARELY = CacheHint(ttl_ms=60_000, scope="private")
_STAMP = {"_meta": {types.SERVER_INFO_META_KEY: {"name": "solar", "version": __version__}}}
_JSON = "application/json"
_RESOURCE_NOT_FOUND = -32002


class Handlers:
    def __init__(self, pipeline: Pipeline, profile: ToolProfile) -> None:
        self._pipeline = pipeline
        self._profile = profile

    async def list_tools(self, context: Context, params: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        if params and params.cursor:
            raise MCPError(types.INVALID_PARAMS, "The list has one page, and no cursor.")
        return types.ListToolsResult(tools=self._profile.definitions())

    async def call_tool(self, context: Context, params: types.CallToolRequestParams) -> Any:
        return await self._call(context, params.name, params.arguments or {}, forms.answer_in(params))

    async def shortcut(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        """Take a plain tool call straight to the pipeline, and leave everything else to the SDK.

        The SDK would check the call and our result against four models, which costs as much as answering it.
        """
        match ctx.params:
            case {"name": str(name), "arguments": dict(given), **rest} if (
                ctx.method == "tools/call" and rest.keys() <= {"_meta"} and ctx.session.client_capabilities is not None
            ):
                return await self._call(ctx, name, given, None)
        return await call_next(ctx)

    async def list_resources(self, context: Context, params: object) -> types.ListResourcesResult:
        return types.ListResourcesResult(
            resources=[types.Resource(**msgspec.structs.asdict(resource), mime_type=_JSON) for resource in RESOURCES]
        )

    async def list_resource_templates(self, context: Context, params: object) -> types.ListResourceTemplatesResult:
        return types.ListResourceTemplatesResult(resource_templates=[])

    async def read_resource(
        self, context: Context, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        envelope = (
            await self._pipeline.call(Request(operation="resource.read", arguments={"uri": params.uri}))
        ).envelope
        if error := envelope.error:
            is_callers_fault = error.code in (str(Code.UNKNOWN_RESOURCE), str(Code.INVALID_ARGUMENTS))
            not_found = _RESOURCE_NOT_FOUND if _has_handshake(context) else types.INVALID_PARAMS
            raise MCPError(
                not_found if is_callers_fault else types.INTERNAL_ERROR, error.message, msgspec.to_builtins(error)
            )
        text = as_json(msgspec.json.decode(envelope.data)["contents"])
        return types.ReadResourceResult(
            contents=[types.TextResourceContents(uri=params.uri, mime_type=_JSON, text=text)]
        )

    async def _call(
        self, context: Context, name: str, given: dict[str, Any], answer: FormAnswer | None
    ) -> dict[str, Any]:
        reply = await self._reply(context, name, given, answer)
        if reply.form is not None and forms.are_supported(context):
            return forms.input_required(reply.form) | _STAMP
        # Clients differ in which of the two they show the model, so both hold the whole envelope.
        text = msgspec.json.encode(reply.envelope)
        result = {
            "content": [{"type": "text", "text": text.decode()}],
            "structuredContent": msgspec.json.decode(text),
            "isError": not reply.envelope.ok,
        }
        return result if _has_handshake(context) else result | {"resultType": "complete"} | _STAMP

    async def _reply(self, context: Context, name: str, given: dict[str, Any], answer: FormAnswer | None) -> Reply:
        if replacement := self._profile.renamed.get(name):
            refusal = Refusal(Code.TOOL_RENAMED, renamed.hint(replacement))
            return self._pipeline.refuse(name, refusal, renamed.Renamed(name, replacement))
        if name not in self._profile.routes:
            self._pipeline.refuse("tools/call", Refusal(Code.UNKNOWN_TOOL))
            raise MCPError(types.INVALID_PARAMS, "Unknown tool", {"code": str(Code.UNKNOWN_TOOL)})
        given.pop("wait_for_previous", None)  # Gemini CLI adds this to every call.
        try:
            request = self._profile.routes[name](given)
        except Refusal as refusal:
            return self._pipeline.refuse(name, refusal)
        request.has_forms = forms.are_supported(context)
        if _has_handshake(context):
            request.show_form = partial(forms.show, context)
        else:
            request.answer = answer
        request.progress = lambda seconds, message: context.session.report_progress(seconds, message=message)
        return await self._pipeline.call(request)


def _has_handshake(context: Context) -> bool:
    return context.protocol_version in HANDSHAKE_PROTOCOL_VERSIONS


def _server(pipeline: Pipeline, profile: ToolProfile) -> Server[Any]:
    handlers = Handlers(pipeline, profile)
    resources: dict[str, Any] = {
        "on_list_resources": handlers.list_resources,
        "on_list_resource_templates": handlers.list_resource_templates,
        "on_read_resource": handlers.read_resource,
    }
    server: Server[Any] = Server(
        "solar",
        version=__version__,
        instructions=profile.instructions,
        cache_hints=dict.fromkeys(
            ("server/discover", "tools/list", "resources/list", "resources/templates/list"), _LISTS_CHANGE_RARELY
        ),
        on_list_tools=handlers.list_tools,
        on_call_tool=handlers.call_tool,
        **(resources if profile.has_resources else {}),
    )
    server.middleware = [handlers.shortcut]  # In place of OpenTelemetry: the audit is our trace.
    return server


async def serve(home: Home, caller: Caller, profile: str) -> None:
    """Serve one client until its input ends, or SIGINT or SIGTERM arrives."""
    with receiving(signal.SIGINT, signal.SIGTERM) as signals, stdio.claim_descriptors() as wire:
        async with open_pipeline(home, caller) as pipeline, background() as tasks:

            async def stop_on_signal() -> None:
                await anext(signals)
                tasks.cancel_scope.cancel()

            tasks.start_soon(stop_on_signal)
            if profile == "agent":
                tasks.start_soon(catalog.warm_up, home, caller.workspace)
            server = _server(pipeline, profiles.named(profile, caller))
            outgoing = stdio.Outgoing(wire[1])
            await server.run(stdio.Incoming(wire[0], outgoing), outgoing, server.create_initialization_options())
