"""One reply of a scripted model, as the events of each vendor's streaming API. The tests' mock uses these too."""

import json
from collections.abc import Iterable
from typing import Any, TypeAlias

from msgspec import Struct

from shared.base import ids

StreamEvent: TypeAlias = dict[str, Any]

# Every reply reports this made-up usage.
FRESH_TOKENS = 1000
CACHED_TOKENS = 200
OUTPUT_TOKENS = 50


class ScriptedReply(Struct, frozen=True, kw_only=True):
    """What the model says: a text, a call to a tool, or JavaScript for Codex's code mode to run."""

    text: str = ""
    tool: str | None = None
    arguments: dict[str, Any] = {}
    code: str | None = None


def anthropic(reply: ScriptedReply, model: str) -> list[StreamEvent]:
    block: StreamEvent = {"type": "text", "text": ""}
    delta = {"type": "text_delta", "text": reply.text}
    if reply.tool:
        block = {"type": "tool_use", "id": _new_id("toolu"), "name": reply.tool, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(reply.arguments)}
    usage = {"input_tokens": FRESH_TOKENS, "cache_read_input_tokens": CACHED_TOKENS, "output_tokens": 1}
    message = {"id": _new_id("msg"), "type": "message", "role": "assistant", "model": model}
    stop = {"stop_reason": "tool_use" if reply.tool else "end_turn"}
    return [
        {"type": "message_start", "message": {**message, "content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": OUTPUT_TOKENS}},
        {"type": "message_stop"},
    ]


def openai(reply: ScriptedReply) -> list[StreamEvent]:
    item: StreamEvent
    if reply.code:
        item = {"type": "custom_tool_call", "namespace": "functions", "name": "exec", "input": reply.code}
        item["call_id"] = _new_id("call")
    elif reply.tool:
        item = {"type": "function_call", "name": reply.tool, "arguments": json.dumps(reply.arguments)}
        item["call_id"] = _new_id("call")
    else:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": reply.text}]}
    usage = {
        "input_tokens": FRESH_TOKENS + CACHED_TOKENS,
        "input_tokens_details": {"cached_tokens": CACHED_TOKENS},
        "output_tokens": OUTPUT_TOKENS,
        "total_tokens": FRESH_TOKENS + CACHED_TOKENS + OUTPUT_TOKENS,
    }
    response_id = _new_id("resp")
    return [
        {"type": "response.created", "response": {"id": response_id}},
        {"type": "response.output_item.done", "output_index": 0, "item": item | {"id": _new_id("item")}},
        {"type": "response.completed", "response": {"id": response_id, "usage": usage}},
    ]


def gemini(reply: ScriptedReply) -> list[StreamEvent]:
    """There is only one event, which is also the whole of a reply that does not stream."""
    part = {"functionCall": {"name": reply.tool, "args": reply.arguments}} if reply.tool else {"text": reply.text}
    usage = {
        "promptTokenCount": FRESH_TOKENS + CACHED_TOKENS,
        "cachedContentTokenCount": CACHED_TOKENS,
        "candidatesTokenCount": OUTPUT_TOKENS,
        "totalTokenCount": FRESH_TOKENS + CACHED_TOKENS + OUTPUT_TOKENS,
    }
    candidate = {"index": 0, "finishReason": "STOP", "content": {"role": "model", "parts": [part]}}
    return [{"candidates": [candidate], "usageMetadata": usage}]


def as_stream(events: Iterable[StreamEvent]) -> str:
    """Return the body of a `text/event-stream` reply."""
    lines = []
    for event in events:
        if "type" in event:
            lines.append(f"event: {event['type']}\n")
        lines.append(f"data: {json.dumps(event)}\n\n")
    return "".join(lines)


def code_that_runs(command: str) -> str:
    """Return the JavaScript with which Codex, in its code mode, runs a shell command and reports the output."""
    return f"text(await tools.exec_command({json.dumps({'cmd': command})}))"


def _new_id(prefix: str) -> str:
    return f"{prefix}_{ids.random_id().replace('-', '')}"
