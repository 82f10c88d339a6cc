"""Turning an ACP agent's session updates into its messages, its steps and their output."""

from dataclasses import dataclass
from typing import Any

from worker.providers.agent import Agent, describe_tool_call

_MOST_OPEN_CALLS = 1000
_MOST_MESSAGE_CHARS = 16_000_000
_DESCRIPTION_CHARS = 400


@dataclass
class ToolCall:
    """What is known of a call so far. An update carries only the fields that have changed."""

    kind: str = "other"
    description: str = "tool"
    is_logged: bool = False


class Updates:
    def __init__(self, agent: Agent, own_denial: str | None) -> None:
        self._agent = agent
        self._own_denial = own_denial
        self._pieces: list[str] = []
        self._message_chars = 0
        self._calls: dict[str, ToolCall] = {}

    def read(self, update: dict[str, Any]) -> None:
        match update:
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(piece)}}:
                self._agent.has_worked = True
                if piece and self._message_chars < _MOST_MESSAGE_CHARS:
                    self._message_chars += len(piece)
                    self._pieces.append(piece)
            case {"sessionUpdate": "tool_call" | "tool_call_update", "toolCallId": str(call_id)}:
                call = self._merge(call_id, update)
                status = update.get("status")
                # A pending call may not have its arguments yet.
                if status in ("in_progress", "completed", "failed"):
                    self._log(call)
                if status in ("completed", "failed"):
                    del self._calls[call_id]
                    self._end(call, update)

    def asked_about(self, tool_call: dict[str, Any]) -> ToolCall:
        """Log a call for which the agent asks permission, and return all that is known of it."""
        call = self._merge(tool_call["toolCallId"], tool_call)
        self._log(call)
        return call

    def end_message(self) -> None:
        message = "".join(self._pieces)
        self._pieces.clear()
        self._message_chars = 0
        if message.strip():
            self._agent.record_message(message)

    def _merge(self, call_id: str, update: dict[str, Any]) -> ToolCall:
        if call_id not in self._calls:
            self.end_message()
            self._agent.has_worked = True
            if len(self._calls) >= _MOST_OPEN_CALLS:
                del self._calls[next(iter(self._calls))]
        call = self._calls.setdefault(call_id, ToolCall())
        if isinstance(update.get("kind"), str):
            call.kind = update["kind"]
        if update.get("rawInput"):
            call.description = describe_tool_call(call.kind, update["rawInput"])[:_DESCRIPTION_CHARS]
        elif update.get("title"):
            call.description = f"{call.kind} {update['title']}"[:_DESCRIPTION_CHARS]
        return call

    def _end(self, call: ToolCall, update: dict[str, Any]) -> None:
        has_failed = update["status"] == "failed"
        printed = _printed(update)
        if has_failed and self._own_denial and self._own_denial in printed:
            self._agent.record_denial(call.description)
            self._agent.record_output("", "denied")
        elif has_failed or call.kind == "execute":
            self._agent.record_output(printed, _ending(update))

    def _log(self, call: ToolCall) -> None:
        if not call.is_logged:
            call.is_logged = True
            self._agent.record_step(call.description)


def _printed(update: dict[str, Any]) -> str:
    blocks = update.get("content")
    texts = []
    for block in blocks if isinstance(blocks, list) else ():
        match block:
            case {"content": {"text": str(text)}}:
                texts.append(text)
    return "\n".join(texts)


def _ending(update: dict[str, Any]) -> str:
    """The protocol has no exit status, but some agents add one to a tool's raw output."""
    match update.get("rawOutput"):
        case {"metadata": {"exit": int(status)}} | {"exit_code": int(status)}:
            return f"status {status}"
    return "ended" if update["status"] == "completed" else "failed"
