"""A scripted model behind the Anthropic, OpenAI and Gemini wire formats. Run as: model_server.py FOLDER

FOLDER/script.json maps a marker to the steps of any conversation that contains it; the last step repeats.
A step is {"text": ...}, {"tool": ..., "arguments": ...}, {"code": ...} for Codex's code mode, or {"status": ...}.
A text step may add "searches", a count of web searches that it reports.
Every request is appended to FOLDER/requests.jsonl.
"""

import json
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import msgspec

from worker.doctor import model_events
from worker.doctor.model_events import ScriptedReply

PORT = 8099
OUTPUT = model_events.OUTPUT_TOKENS


def anthropic(step, request):
    for event in model_events.anthropic(msgspec.convert(step, ScriptedReply), request["model"]):
        if event["type"] == "message_delta":
            event["usage"]["server_tool_use"] = {"web_search_requests": step.get("searches", 0)}
        yield event


def openai(step, request):
    yield from model_events.openai(msgspec.convert(step, ScriptedReply))


def gemini(step, request):
    (event,) = model_events.gemini(msgspec.convert(step, ScriptedReply))
    if "searches" in step:
        event["candidates"][0]["groundingMetadata"] = {"webSearchQueries": ["query"] * step["searches"]}
    yield event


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
        return self.answer(200, model_events.as_stream(events(step, request)), "text/event-stream")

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
