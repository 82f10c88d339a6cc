"""Google's Gemini API. It takes every field's name in two spellings, so all of them are read through `fields_of`."""

import re
from typing import Any, ClassVar

import msgspec
from msgspec.structs import replace

from shared.spend.usage import MOST_UNITS
from worker.base.usage import count, model_name, tokens
from worker.proxy.apis import base
from worker.proxy.apis.base import CallRefused, JsonObject, ModelApi, ModelReply, ModelRequest, RefusalKind

_MODEL_PATH = r"/v1(?:beta|alpha)?/models/([\w][\w.-]{0,199})"
_SEARCH_TOOLS = ("googlesearch", "googlesearchretrieval")
# Gemini CLI retries after a 429 or a 5xx.
_STATUSES = {RefusalKind.POLICY: 400, RefusalKind.STOP: 400, RefusalKind.PATH: 404, RefusalKind.UNAVAILABLE: 502}


def _check_generation(document: JsonObject, path: str, size: int) -> ModelRequest:
    fields = base.top_fields_of(document)
    uses_search = False
    for tool in base.objects_in(fields.get("tools")):
        for kind in base.fields_of(tool):
            if kind in _SEARCH_TOOLS:
                uses_search = True
            elif kind != "functiondeclarations":
                raise base.refuse_tool(kind)
    media_bytes = _check_parts([fields.get("systeminstruction"), fields.get("contents")])
    return ModelRequest(
        model=path.rpartition("/")[2].partition(":")[0],
        input_bytes=size - media_bytes,
        max_output_tokens=base.limit_in(base.fields_of(fields.get("generationconfig")), "maxoutputtokens"),
        service_tier=base.tier_in(fields.get("servicetier")),
        uses_search=uses_search,
    )


def _check_count(document: JsonObject, path: str, size: int) -> ModelRequest:
    """Counting is free, but the vendor fetches media by URL to count it."""
    wrapped = base.objects_in(base.fields_of(document).get("generatecontentrequest"))
    requests = [_check_generation(each, path, size) for each in (document, *wrapped)]
    return ModelRequest(uses_search=any(request.uses_search for request in requests))


def _check_parts(pending: list[object]) -> int:
    """Refuse any part, at any depth, that names a file. Return the size of the inline media."""
    media_bytes = 0
    while pending:
        for part in base.objects_in(pending.pop()):
            fields = base.fields_of(part)
            if "filedata" in fields:
                raise base.refuse_url()
            for inline in base.objects_in(fields.get("inlinedata")):
                media_bytes += len(str(inline.get("data")))
            pending += [fields.get("parts"), fields.get("functionresponse")]
    return media_bytes


class GenerationReply(ModelReply):
    marker = re.compile(rb'"usageMetadata"|"webSearchQueries"|"finishReason"')
    event_overhead_bytes = 350

    def __init__(self) -> None:
        super().__init__()
        self._has_finished = False

    def read(self, event: Any) -> None:
        if not isinstance(event, dict):
            return
        for candidate in base.objects_in(event.get("candidates")):
            self._has_finished |= bool(candidate.get("finishReason"))
            match candidate:
                case {"groundingMetadata": {"webSearchQueries": list(queries)}}:
                    self.searches = max(self.searches, len(queries))
        match event:
            case {"promptFeedback": {"blockReason": str()}}:
                self._has_finished = True
        match event:
            case {"usageMetadata": {"promptTokenCount": int()} as usage}:
                self._update(usage)
                self.model = model_name(event.get("modelVersion"))
        self.is_usage_final = self._has_finished and self.tokens is not None

    def _update(self, usage: JsonObject) -> None:
        """Cached tokens are counted inside the prompt. Thinking, and what Google's tools found, are counted apart."""
        cached = count(usage, "cachedContentTokenCount")
        from_tools = min(count(usage, "toolUsePromptTokenCount"), MOST_UNITS)
        thoughts = count(usage, "thoughtsTokenCount")
        fresh = count(usage, "promptTokenCount") + from_tools - cached
        counted = tokens(fresh, cached, 0, count(usage, "candidatesTokenCount") + thoughts, reasoning=thoughts)
        self.tokens = replace(counted, tool_use_input_tokens=from_tools)


class GeminiApi(ModelApi):
    header_prefixes = (b"x-goog-api-client",)
    routes: ClassVar[dict[str, base.RequestCheck]] = {
        f"POST {_MODEL_PATH}:(generateContent|streamGenerateContent)": _check_generation,
        f"POST {_MODEL_PATH}:countTokens": _check_count,
    }

    def new_reply(self, path: str) -> ModelReply:
        return GenerationReply()

    def error_reply(self, refusal: CallRefused) -> tuple[int, bytes]:
        status = _STATUSES[refusal.kind]
        return status, msgspec.json.encode({"error": {"code": status, "message": refusal.message}})
