"""An MCP client that can also say what no real one would."""

import itertools
import json
import os
import select

MODERN = "2026-07-28"
ERAS = ("2025-06-18", "2025-11-25", MODERN)
YES = {"action": "accept", "content": {"approve": True}}


def ref(task):
    return {"task_id": task["task_id"], "expected_row_version": task["row_version"]}


class RawClient:
    def __init__(self, process, era, forms):
        self.process = process
        self.era = era
        self.capabilities = {"elicitation": {}} if forms else {}
        # How forms are answered, and the ones that were shown.
        self.form_answer = YES
        self.forms = []
        self.unclaimed = []
        self._ids = itertools.count(1)
        self._buffer = b""

    def handshake(self, name="test"):
        if self.era == MODERN:
            return self.request("server/discover")
        info = {"name": name, "version": "1"}
        hello = {"protocolVersion": self.era, "capabilities": self.capabilities, "clientInfo": info}
        reply = self.request("initialize", hello)
        self.write({"method": "notifications/initialized"})
        return reply

    def write_bytes(self, data):
        view = memoryview(data)
        while view:
            view = view[self.process.stdin.write(view) :]

    def write(self, message):
        self.write_bytes(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def read(self, seconds=40):
        while b"\n" not in self._buffer:
            assert select.select([self.process.stdout], [], [], seconds)[0], "the server did not answer"
            if not (data := os.read(self.process.stdout.fileno(), 1 << 20)):
                raise EOFError
            self._buffer += data
        line, _, self._buffer = self._buffer.partition(b"\n")
        return json.loads(line)

    def send(self, method, params=None):
        params = dict(params or {})
        if self.era == MODERN:
            params["_meta"] = params.get("_meta", {}) | {
                "io.modelcontextprotocol/protocolVersion": MODERN,
                "io.modelcontextprotocol/clientCapabilities": self.capabilities,
            }
        request_id = next(self._ids)
        self.write({"id": request_id, "method": method, "params": params})
        return request_id

    def reply_to(self, request_id):
        while True:
            for message in self.unclaimed:
                if message.get("id") == request_id and "method" not in message:
                    self.unclaimed.remove(message)
                    return message
            message = self.read()
            if message.get("method") == "elicitation/create" and self.form_answer is not None:
                self.forms.append(message["params"])
                self.write({"id": message["id"], "result": self.form_answer})
            else:
                self.unclaimed.append(message)

    def request(self, method, params=None):
        return self.reply_to(self.send(method, params))

    def tool(self, name, arguments, **params):
        """The envelope of a tool call, after answering any form."""
        call = {"name": name, "arguments": arguments, **params}
        result = self.request("tools/call", call)["result"]
        if result.get("resultType") == "input_required":
            ((key, form),) = result["inputRequests"].items()
            self.forms.append(form["params"])
            again = call | {"requestState": result["requestState"], "inputResponses": {key: self.form_answer}}
            result = self.request("tools/call", again)["result"]
        envelope = result["structuredContent"]
        assert json.loads(result["content"][0]["text"]) == envelope
        assert result["isError"] is not envelope["ok"]
        return envelope

    def execute(self, operation, arguments=None, **beside):
        return self.tool("solar_execute", {"operation": operation, "arguments": arguments or {}, **beside})

    def start(self, operation, arguments=None, **beside):
        call = {"operation": operation, "arguments": arguments or {}, **beside}
        return self.send("tools/call", {"name": "solar_execute", "arguments": call})

    def ok(self, operation, arguments=None, **beside):
        envelope = self.execute(operation, arguments, **beside)
        assert envelope["ok"], envelope
        return envelope["data"]

    def search(self, **arguments):
        envelope = self.tool("solar_search", arguments)
        assert envelope["ok"], envelope
        return envelope["data"]

    def queue(self, script="true", **fields):
        return self.ok(
            "task.create", {"title": "t", "instructions": script, "provider": "shell", "queue": True} | fields
        )

    def authorized(self, script="true", **fields):
        return self.ok("task.authorize_run", ref(self.queue(script, **fields)))

    def view(self, task, view="detail", **arguments):
        return self.search(scope="tasks", task_id=task["task_id"], view=view, **arguments)

    def wait(self, task, seconds=30):
        return self.ok("task.wait", {"task_id": task["task_id"], "timeout_seconds": seconds})
