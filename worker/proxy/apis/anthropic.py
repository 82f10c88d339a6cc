"""Anthropic's Messages API."""

import re
from typing import Any, ClassVar

import msgspec

from worker.base.usage import count, model_name, tokens
from worker.proxy.apis import base
from worker.proxy.apis.base import CallRefused, JsonObject, ModelApi, ModelReply, ModelRequest, RefusalKind

# The client carries these out, or they search only the request's own tools.
_LOCAL_TOOLS = re.compile(r"custom|(bash|text_editor|memory|computer|tool_search_tool)_\w+")
_SEARCH_TOOLS = re.compile(r"web_search_\d+")
_INLINE_SOURCES = ("base64", "text", "content")
# Claude Code retries after a 400, and takes a 404 for a model that is missing. This 402 stops it at once.
_ERRORS = {
    RefusalKind.POLICY: (402, "billing_error"),
    RefusalKind.STOP: (402, "billing_error"),
    RefusalKind.PATH: (404, "not_found_error"),
    RefusalKind.UNAVAILABLE: (502, "api_error"),
}


def _check_message(document: JsonObject, path: str, size: int) -> ModelRequest:
    fields = base.top_fields_of(document)
    model = base.model_in(fields)
    uses_search = base.searches_by_itself(model) or "websearchoptions" in fields
    for tool in base.objects_in(fields.get("tools")):
        kind = base.fields_of(tool).get("type", "custom")
        if _SEARCH_TOOLS.fullmatch(str(kind)):
            uses_search = True
        elif not _LOCAL_TOOLS.fullmatch(str(kind)):
            raise base.refuse_tool(kind)
    media_bytes = _check_blocks([fields.get("system"), fields.get("messages")])
    return ModelRequest(
        model=model,
        input_bytes=size - media_bytes,
        max_output_tokens=base.limit_in(fields, "maxtokens"),
        service_tier=base.tier_in(fields.get("speed")),
        uses_search=uses_search,
    )


def _check_count(document: JsonObject, path: str, size: int) -> ModelRequest:
    """Counting is free, but the vendor fetches media by URL to count it."""
    return ModelRequest(uses_search=_check_message(document, path, size).uses_search)


def _check_blocks(pending: list[object]) -> int:
    """Refuse any block, at any depth, whose source is not in the request. Return the size of the inline media."""
    media_bytes = 0
    while pending:
        for block in base.objects_in(pending.pop()):
            if "image_url" in block:
                raise base.refuse_url()
            pending.append(block.get("content"))
            for source in base.objects_in(block.get("source")):
                if source.get("type") not in _INLINE_SOURCES:
                    raise base.refuse_url()
                if source["type"] == "base64":
                    media_bytes += len(str(source.get("data")))
                pending.append(source.get("content"))
    return media_bytes


class MessagesReply(ModelReply):
    marker = re.compile(rb'"usage"')
    event_overhead_bytes = 85

    def __init__(self) -> None:
        super().__init__()
        self._usage: JsonObject = {}

    def read(self, event: Any) -> None:
        match event:
            case {"type": "message_start", "message": {"usage": dict(usage)} as message}:
                self.model = model_name(message.get("model"))
                self._update(usage)
            case {"type": "message_delta", "usage": dict(usage)}:
                self._update(usage)
                self.is_usage_final = True
            case {"type": "message", "usage": dict(usage)}:
                self.model = model_name(event.get("model"))
                self._update(usage)
                self.is_usage_final = True

    def _update(self, usage: JsonObject) -> None:
        """The counts are cumulative. A later event may leave out those that have not changed, or give them as 0."""
        self._usage |= {name: value for name, value in usage.items() if value}
        known = self._usage
        self.tokens = tokens(
            count(known, "input_tokens"),
            count(known, "cache_read_input_tokens"),
            count(known, "cache_creation_input_tokens"),
            count(known, "output_tokens"),
            written_1h=count(known.get("cache_creation"), "ephemeral_1h_input_tokens"),
            reasoning=count(known.get("output_tokens_details"), "thinking_tokens"),
        )
        self.service_tier = base.tier_in(known.get("speed")) or base.tier_in(known.get("service_tier"))
        self.searches = count(known.get("server_tool_use"), "web_search_requests")


class AnthropicApi(ModelApi):
    header_prefixes = (b"anthropic-", b"x-app", b"x-claude-", b"x-client-request-id")
    routes: ClassVar[dict[str, base.RequestCheck]] = {
        "POST /v1/messages": _check_message,
        "POST /v1/messages/count_tokens": _check_count,
        "GET /v1/models": base.free_request,
    }

    def new_reply(self, path: str) -> ModelReply:
        return MessagesReply()

    def error_reply(self, refusal: CallRefused) -> tuple[int, bytes]:
        status, kind = _ERRORS[refusal.kind]
        return status, msgspec.json.encode({"type": "error", "error": {"type": kind, "message": refusal.message}})
