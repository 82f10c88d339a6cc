"""OpenAI's Responses and Chat Completions APIs. The endpoint's URL ends in the version, so the paths do not."""

import json
import re
from typing import Any, ClassVar

import msgspec
from msgspec.structs import replace

from shared.spend.usage import Tokens
from worker.base.usage import count, model_name, tokens
from worker.proxy.apis import base
from worker.proxy.apis.base import CallRefused, JsonObject, ModelApi, ModelReply, ModelRequest, RefusalKind

# The client carries these out, or they only group or search the request's own tools.
_LOCAL_TOOLS = ("function", "custom", "namespace", "local_shell", "apply_patch", "tool_search")
_SEARCH_TOOLS = re.compile(r"web_search(_\w+)?")
_URL_FIELDS = ("image_url", "file_url", "video_url", "audio_url", "url", "file_id", "file_data")
# These hold further parts of the input.
_NESTING_FIELDS = ("content", "output", "file")
# Codex retries after any other 4xx, or loses the message.
_STATUSES = {RefusalKind.POLICY: 400, RefusalKind.STOP: 400, RefusalKind.PATH: 404, RefusalKind.UNAVAILABLE: 502}

_CHAT_PATH = "/chat/completions"
_SEARCH_PATH = "/alpha/search"


def _check_call(document: JsonObject, path: str, size: int) -> ModelRequest:
    fields = base.top_fields_of(document)
    model = base.model_in(fields)
    items = [*base.objects_in(fields.get("input")), *base.objects_in(fields.get("messages"))]
    # Codex declares some of its tools among the items of the input.
    has_search_tool = _check_tools([fields.get("tools"), *(item.get("tools") for item in items)])
    return ModelRequest(
        model=model,
        input_bytes=size - _check_parts([items]),
        max_output_tokens=base.limit_in(fields, "maxoutputtokens", "maxcompletiontokens", "maxtokens"),
        service_tier=base.tier_in(fields.get("servicetier")),
        uses_search=has_search_tool or "websearchoptions" in fields or base.searches_by_itself(model),
    )


def _check_chat(document: JsonObject, path: str, size: int) -> ModelRequest:
    """A chat's stream has no usage unless the request asks for it."""
    request = _check_call(document, path, size)
    if not document.get("stream"):
        return request
    options = next(base.objects_in(document.get("stream_options")), {})
    if options.get("include_usage") is True:
        return request
    rewritten = document | {"stream_options": options | {"include_usage": True}}
    return replace(request, rewritten_body=json.dumps(rewritten).encode())


def _check_search(document: JsonObject, path: str, size: int) -> ModelRequest:
    return ModelRequest(model=base.model_in(base.fields_of(document)), max_output_tokens=0, uses_search=True)


def _check_tools(pending: list[object]) -> bool:
    """Refuse any tool that the vendor would run, except for web search. Return whether that is among them."""
    has_search = False
    while pending:
        for tool in base.objects_in(pending.pop()):
            fields = base.fields_of(tool)
            kind = fields.get("type")
            if _SEARCH_TOOLS.fullmatch(str(kind)):
                has_search = True
            elif kind not in _LOCAL_TOOLS:
                raise base.refuse_tool(kind)
            pending.append(fields.get("tools"))
    return has_search


def _check_parts(pending: list[object]) -> int:
    """Refuse any media that is not in the request itself. Return the size of the media that is."""
    media_bytes = 0
    while pending:
        for part in base.objects_in(pending.pop()):
            pending += [part[name] for name in _NESTING_FIELDS if name in part]
            for value in (part[name] for name in _URL_FIELDS if part.get(name)):
                if isinstance(value, dict):
                    pending.append(value)
                elif str(value).startswith("data:"):
                    media_bytes += len(value)
                else:
                    raise base.refuse_url()
    return media_bytes


def _tokens(usage: JsonObject, input_name: str, output_name: str) -> Tokens:
    """OpenAI counts cached tokens inside the input, and reasoning inside the output."""
    details = usage.get(f"{input_name}_details")
    read = count(details, "cached_tokens")
    written = count(details, "cache_write_tokens")
    reasoning = count(usage.get(f"{output_name}_details"), "reasoning_tokens")
    fresh = count(usage, input_name) - read - written
    return tokens(fresh, read, written, count(usage, output_name), reasoning=reasoning)


class ResponsesReply(ModelReply):
    marker = re.compile(rb'"usage"|"web_search_call"')
    event_overhead_bytes = 200

    def read(self, event: Any) -> None:
        match event:
            case {"type": "response.output_item.done", "item": {"type": "web_search_call"}}:
                self.searches += 1
            case {"response": {"usage": dict()} as response} | ({"usage": dict()} as response):
                self.tokens = _tokens(response["usage"], "input_tokens", "output_tokens")
                self.is_usage_final = True
                self.model = model_name(response.get("model"))
                self.service_tier = base.tier_in(response.get("service_tier"))
                items = base.objects_in(response.get("output"))
                self.searches = max(self.searches, sum(item.get("type") == "web_search_call" for item in items))


class ChatReply(ModelReply):
    marker = re.compile(rb'"usage"\s*:\s*\{')
    event_overhead_bytes = 280

    def read(self, event: Any) -> None:
        match event:
            case {"usage": dict(usage)}:
                self.tokens = _tokens(usage, "prompt_tokens", "completion_tokens")
                self.is_usage_final = True
                self.model = model_name(event.get("model"))
                self.service_tier = base.tier_in(event.get("service_tier"))


class SearchReply(ResponsesReply):
    """Codex's own search is a call by itself, which costs one fee whatever it answers."""

    def __init__(self) -> None:
        super().__init__()
        self.tokens = Tokens()
        self.is_usage_final = True
        self.searches = 1


class OpenAiApi(ModelApi):
    header_prefixes = (
        *(b"openai-beta", b"x-openai-", b"x-codex-", b"x-client-request-id", b"chatgpt-account-id"),
        *(b"originator", b"version", b"session", b"thread", b"conversation"),
    )
    routes: ClassVar[dict[str, base.RequestCheck]] = {
        "POST /responses(/compact)?": _check_call,
        f"POST {_CHAT_PATH}": _check_chat,
        f"POST {_SEARCH_PATH}": _check_search,
        "GET /models": base.free_request,
    }

    def new_reply(self, path: str) -> ModelReply:
        if path == _SEARCH_PATH:
            return SearchReply()
        return ChatReply() if path == _CHAT_PATH else ResponsesReply()

    def error_reply(self, refusal: CallRefused) -> tuple[int, bytes]:
        return _STATUSES[refusal.kind], msgspec.json.encode({"error": {"message": refusal.message}})
