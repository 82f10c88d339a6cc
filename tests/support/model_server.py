"""A scripted model behind the Anthropic, OpenAI and Gemini wire formats. Run as: model_server.py FOLDER

FOLDER/script.json maps a marker to the steps of any conversation that contains it; the last step repeats.
A step is {"text": ...}, {"tool": ..., "arguments": ...}, {"code": ...} for Codex's code mode, or {"status": ...}.
A text step may add "searches", a count of web searches that it reports.
Every request is appended to FOLDER/requests.jsonl.
"""

import itertools
import json
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PORT = 8099
FRESH, CACHED, OUTPUT = 1000, 200, 50

serial = itertools.count()


def anthropic(step, request):
    if "tool" in step:
        block = {"type": "tool_use", "id": f"toolu_{next(serial)}", "name": step["tool"], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(step["arguments"])}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": step["text"]}
    usage = {"input_tokens": FRESH, "cache_read_input_tokens": CACHED, "output_tokens": 1}
    message = {"id": f"msg_{next(serial)}", "type": "message", "role": "assistant", "model": request["model"]}
    searches = {"web_search_requests": step.get("searches", 0)}
    stop = {"stop_reason": "tool_use" if "tool" in step else "end_turn"}
    yield {"type": "message_start", "message": message | {"content": [], "usage": usage}}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": OUTPUT, "server_tool_use": searches}}
    yield {"type": "message_stop"}


def openai(step, request):
    number = next(serial)
    if "code" in step:
        item = {"type": "custom_tool_call", "namespace": "functions", "name": "exec", "input": step["code"]}
        item["call_id"] = f"call_{number}"
    else:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": step["text"]}]}
    usage = {"input_tokens": FRESH + CACHED, "output_tokens": OUTPUT, "total_tokens": FRESH + CACHED + OUTPUT}
    usage["input_tokens_details"] = {"cached_tokens": CACHED}
    yield {"type": "response.created", "response": {"id": f"resp_{number}"}}
    yield {"type": "response.output_item.done", "output_index": 0, "item": item | {"id": f"item_{number}"}}
    yield {"type": "response.completed", "response": {"id": f"resp_{number}", "usage": usage}}


def gemini(step, request):
    part = (
        {"functionCall": {"name": step["tool"], "args": step["arguments"]}}
        if "tool" in step
        else {"text": step["text"]}
    )
    usage = {"promptTokenCount": FRESH + CACHED, "cachedContentTokenCount": CACHED, "candidatesTokenCount": OUTPUT}
    candidate = {"index": 0, "finishReason": "STOP", "content": {"role": "model", "parts": [part]}}
    if "searches" in step:
        candidate["groundingMetadata"] = {"webSearchQueries": ["query"] * step["searches"]}
    yield {
        "candidates": [candidate],
        "usageMetadata": usage | {"totalTokenCount": FRESH + CACHED + OUTPUT},
    }


# A part of the path, the API's replies, and what marks one answered tool call in a request.
APIS = (
    ("/v1/messages?", anthropic, '"type": "tool_result"'),
    ("/responses", openai, '"type": "custom_tool_call_output"'),
    ("enerateContent", gemini, '"functionResponse"'),
)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        self.answer(404, "{}")

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        api = next((api for api in APIS if api[0] in f"{self.path}?"), None)
        if api is None:
            return self.answer(404, "{}")
        _, events, answered = api
        text = json.dumps(request)
        with (self.server.folder / "requests.jsonl").open("a") as log:
            log.write(json.dumps({"path": self.path, "headers": dict(self.headers), "body": request}) + "\n")
        script = json.loads((self.server.folder / "script.json").read_text())
        steps = next(steps for marker, steps in script.items() if marker in text)
        step = steps[min(text.count(answered), len(steps) - 1)]
        time.sleep(step.get("seconds", 0))
        if "status" in step:
            return self.answer(
                step["status"], json.dumps({"type": "error", "error": step["error"]}), headers=step.get("headers")
            )
        if ":generateContent" in self.path:
            return self.answer(200, json.dumps(next(gemini(step if "searches" in step else {"text": "{}"}, request))))
        stream = "".join(
            f"{'event: ' + event['type'] + chr(10) if 'type' in event else ''}data: {json.dumps(event)}\n\n"
            for event in events(step, request)
        )
        return self.answer(200, stream, "text/event-stream")

    def answer(self, status, body, content_type="application/json", headers=None):
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(body.encode())))
        self.end_headers()
        self.wfile.write(body.encode())


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", PORT), Handler)
    server.folder = Path(sys.argv[1])
    print("listening", flush=True)
    server.serve_forever()
