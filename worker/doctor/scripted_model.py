"""The model of a rehearsal: a server on loopback that has the agent run one shell command, and then says it is done."""

import json
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import h11
from anyio.abc import SocketAttribute, SocketStream

from shared.base.concurrency import background
from shared.base.limits import MIB
from worker.doctor import model_events
from worker.doctor.model_events import ScriptedReply
from worker.proxy import request_body
from worker.proxy.apis.base import CallRefused, objects_in
from worker.proxy.wire import CONNECTION_ERRORS, BodyTooLarge, HttpConnection

_MAX_REQUEST_BYTES = 32 * MIB
# The tool with which each CLI runs a shell command, and the argument that takes the command.
_SHELL_TOOLS = {
    "Bash": "command",
    "bash": "command",
    "run_shell_command": "command",
    "exec_command": "cmd",
    "shell_command": "command",
}
# Codex's newer models have only this tool, which takes JavaScript.
_CODE_TOOL = "exec"
_JSON = b"application/json"


class ScriptedModel:
    def __init__(self, command: str, expected_output: str) -> None:
        self.url = ""
        # The proxy must add this made-up key to each call. No other process on the machine gets an answer.
        self.key = f"solar-rehearsal-{secrets.token_hex(16)}"
        self.has_sent_command = False
        self.has_heard_output = False
        self._command = command
        self._expected_output = expected_output.encode()

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        async with await anyio.create_tcp_listener(local_host="127.0.0.1") as listener, background() as tasks:
            self.url = f"http://127.0.0.1:{listener.extra(SocketAttribute.local_port)}"
            tasks.start_soon(listener.serve, self._serve)
            yield

    async def _serve(self, stream: SocketStream) -> None:
        client = HttpConnection(stream, h11.SERVER)
        async with stream:
            with suppress(*CONNECTION_ERRORS, BodyTooLarge, CallRefused):
                head = await client.receive_request()
                if any(self.key.encode() in value for _, value in head.headers):
                    body = await client.receive_body(_MAX_REQUEST_BYTES)
                    status, content_type, content = self._answer(head.target.decode().partition("?")[0], body)
                else:
                    status, content_type, content = 401, _JSON, "{}"
                headers = [(b"content-type", content_type), (b"connection", b"close")]
                await client.respond(status, content.encode(), headers)

    def _answer(self, path: str, body: bytes) -> tuple[int, bytes, str]:
        """Return the status, content type and body of the reply to one request."""
        self.has_heard_output |= self._expected_output in body
        request = request_body.parse(body)
        if path.endswith(":generateContent"):
            # Gemini asks which model suits the task. With no answer to that, it takes its default.
            return 200, _JSON, json.dumps(model_events.gemini(ScriptedReply(text="{}"))[0])
        if path.endswith(":streamGenerateContent"):
            events = model_events.gemini(self._next_reply(request))
        elif path.endswith("/messages"):
            events = model_events.anthropic(self._next_reply(request), str(request.get("model")))
        elif path.endswith("/responses"):
            events = model_events.openai(self._next_reply(request))
        else:
            return 404, _JSON, "{}"
        return 200, b"text/event-stream", model_events.as_stream(events)

    def _next_reply(self, request: dict[str, Any]) -> ScriptedReply:
        """Give the command to the first request that has a tool for it. A side call, as for a title, has none."""
        offered = set() if self.has_sent_command else _tool_names(request)
        tool = next((name for name in (*_SHELL_TOOLS, _CODE_TOOL) if name in offered), None)
        if tool is None:
            return ScriptedReply(text="Done.")
        self.has_sent_command = True
        if tool == _CODE_TOOL:
            return ScriptedReply(code=model_events.code_that_runs(self._command))
        return ScriptedReply(tool=tool, arguments={_SHELL_TOOLS[tool]: self._command})


def _tool_names(request: dict[str, Any]) -> set[str]:
    """Return the names of a request's tools. Codex lists some among its input, and both it and Gemini group them."""
    names = set()
    pending = [request.get("tools"), *(item.get("tools") for item in objects_in(request.get("input")))]
    while pending:
        for tool in objects_in(pending.pop()):
            names.add(str(tool.get("name")))
            pending += [tool.get("tools"), tool.get("functionDeclarations")]
    return names
