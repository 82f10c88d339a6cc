"""The server behind `solar mcp`. It serves one client, over standard input and output.

The SDK's low-level `Server` speaks the protocol, over the streams in `stdio`. This module supplies its handlers. A tool
call is looked up in the `ToolProfile`, whose route turns the tool's arguments into a `Request`. The pipeline answers
with an envelope, which becomes the tool's result. A refusal is a result too, with `isError` set, so that the model can
read its hint. A tool name that the profile does not know is a protocol error.

Two eras of the protocol are served. An older client begins with an `initialize` handshake. When one of its calls needs
consent, the server sends it a form and waits inside the call. A client of protocol 2026-07-28 makes no handshake. Its
call returns `input_required` with the form, and it repeats the call with the person's answer. The results of its calls
also carry a `resultType` and the server's name and version. `_has_handshake` tells the eras apart.

Most tool calls never reach the SDK's dispatch. `McpHandlers.fast_path` is a middleware that recognises a call with only
a name and arguments, and answers it directly. Other calls, such as one that carries a form's answer, are validated by
the SDK and arrive at `call_tool`. Both ways lead to `_tool_result`, which builds the result as the client receives it.
"""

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

_LIST_CACHE_HINT = CacheHint(ttl_ms=60_000, scope="private")
_SERVER_INFO = {"_meta": {types.SERVER_INFO_META_KEY: {"name": "solar", "version": __version__}}}
_PLAIN_CALL_KEYS = {"name", "arguments", "_meta"}
_JSON = "application/json"
_RESOURCE_NOT_FOUND = -32002


class McpHandlers:
    """The functions that the SDK calls for each method of the protocol."""

    def __init__(self, pipeline: Pipeline, profile: ToolProfile) -> None:
        self._pipeline = pipeline
        self._profile = profile

    async def list_tools(self, context: Context, params: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        if params and params.cursor:
            raise MCPError(types.INVALID_PARAMS, "The list has one page, and no cursor.")
        return types.ListToolsResult(tools=self._profile.definitions())

    async def call_tool(self, context: Context, params: types.CallToolRequestParams) -> Any:
        result = await self._tool_result(context, params.name, params.arguments or {}, forms.read_answer(params))
        # The SDK validates this result, so the envelope in it cannot stay encoded.
        return msgspec.json.decode(msgspec.json.encode(result))

    async def fast_path(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        """Take a plain tool call straight to the pipeline, and leave everything else to the SDK.

        The SDK would check the call and our result against four models, which costs as much as answering it.
        """
        params = ctx.params or {}
        is_plain = ctx.method == "tools/call" and params.keys() <= _PLAIN_CALL_KEYS
        if is_plain and ctx.session.client_capabilities is not None:
            name = params.get("name")
            arguments = params.get("arguments")
            if isinstance(name, str) and isinstance(arguments, dict):
                return await self._tool_result(ctx, name, arguments, None)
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
        reply = await self._pipeline.call(Request(operation="resource.read", arguments={"uri": params.uri}))
        envelope = reply.envelope
        error = envelope.error
        if error:
            if error.code not in (str(Code.UNKNOWN_RESOURCE), str(Code.INVALID_ARGUMENTS)):
                rpc_code = types.INTERNAL_ERROR
            elif _has_handshake(context):
                rpc_code = _RESOURCE_NOT_FOUND
            else:
                rpc_code = types.INVALID_PARAMS
            raise MCPError(rpc_code, error.message, msgspec.to_builtins(error))
        text = as_json(msgspec.json.decode(envelope.data)["contents"])
        return types.ReadResourceResult(
            contents=[types.TextResourceContents(uri=params.uri, mime_type=_JSON, text=text)]
        )

    async def _tool_result(
        self, context: Context, name: str, arguments: dict[str, Any], answer: FormAnswer | None
    ) -> dict[str, Any]:
        reply = await self._call_pipeline(context, name, arguments, answer)
        if reply.form is not None and forms.are_supported(context):
            return forms.input_required(reply.form) | _SERVER_INFO
        # Some clients show the model `content` and others `structuredContent`, so both hold the whole envelope.
        text = msgspec.json.encode(reply.envelope)
        result = {
            "content": [{"type": "text", "text": text.decode()}],
            "structuredContent": msgspec.Raw(text),
            "isError": not reply.envelope.ok,
        }
        if _has_handshake(context):
            return result
        return result | {"resultType": "complete"} | _SERVER_INFO

    async def _call_pipeline(
        self, context: Context, name: str, arguments: dict[str, Any], answer: FormAnswer | None
    ) -> Reply:
        replacement = self._profile.renamed.get(name)
        if replacement:
            refusal = Refusal(Code.TOOL_RENAMED, renamed.hint(replacement))
            return self._pipeline.refuse(name, refusal, renamed.RenamedTool(name, replacement))
        if name not in self._profile.routes:
            # The refusal is only for the audit. The client gets a protocol error.
            self._pipeline.refuse("tools/call", Refusal(Code.UNKNOWN_TOOL))
            raise MCPError(types.INVALID_PARAMS, "Unknown tool", {"code": str(Code.UNKNOWN_TOOL)})
        arguments.pop("wait_for_previous", None)  # Gemini CLI adds this to every call.
        try:
            request = self._profile.routes[name](arguments)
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


def _build_server(pipeline: Pipeline, profile: ToolProfile) -> Server[Any]:
    handlers = McpHandlers(pipeline, profile)
    resource_handlers: dict[str, Any] = {}
    if profile.has_resources:
        resource_handlers = {
            "on_list_resources": handlers.list_resources,
            "on_list_resource_templates": handlers.list_resource_templates,
            "on_read_resource": handlers.read_resource,
        }
    server: Server[Any] = Server(
        "solar",
        version=__version__,
        instructions=profile.instructions,
        cache_hints=dict.fromkeys(
            ("server/discover", "tools/list", "resources/list", "resources/templates/list"), _LIST_CACHE_HINT
        ),
        on_list_tools=handlers.list_tools,
        on_call_tool=handlers.call_tool,
        **resource_handlers,
    )
    # This also drops the SDK's OpenTelemetry middleware, because the audit already traces every call.
    server.middleware = [handlers.fast_path]
    return server


async def serve(home: Home, caller: Caller, profile: str) -> None:
    """Serve one client until its input ends, or SIGINT or SIGTERM arrives."""
    with (
        receiving(signal.SIGINT, signal.SIGTERM) as signals,
        stdio.claim_descriptors() as (input_descriptor, output_descriptor),
    ):
        async with open_pipeline(home, caller) as pipeline, background() as tasks:

            async def stop_on_signal() -> None:
                await anext(signals)
                tasks.cancel_scope.cancel()

            tasks.start_soon(stop_on_signal)
            if profile == "agent":
                tasks.start_soon(catalog.warm_up, home, caller.workspace)
            server = _build_server(pipeline, profiles.build_profile(profile, caller))
            outgoing = stdio.OutgoingStream(output_descriptor)
            incoming = stdio.IncomingStream(input_descriptor, outgoing)
            await server.run(incoming, outgoing, server.create_initialization_options())
