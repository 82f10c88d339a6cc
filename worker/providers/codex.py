"""Codex."""

from collections.abc import Sequence
from typing import Any

from shared.tasks.runs import Usage
from worker.providers.agent import Agent, count, tool_call


class Codex(Agent):
    def arguments(self, owners_arguments: Sequence[str]) -> list[str]:
        model = self.task.spec.model
        return [
            "exec",
            *owners_arguments,
            *("--json", "--skip-git-repo-check", "--sandbox=workspace-write", "-c", "approval_policy=never"),
            *([f"--model={model}"] if model else []),
            "-",
        ]

    def on_event(self, event: Any) -> None:
        match event:
            case {"type": "thread.started", "thread_id": str(thread_id)}:
                self.began(thread_id)
            case {"type": "item.completed", "item": {"type": "agent_message", "text": str(message)}}:
                self.said(message)
            case {"type": "item.started", "item": {"type": "command_execution", "command": str(command)}}:
                self.did(command)
            case {"type": "item.completed", "item": {"status": "declined", "command": str(command)}}:
                self.was_denied(command)
            case {"type": "item.started", "item": {"type": "mcp_tool_call", "tool": tool, "arguments": arguments}}:
                self.did(tool_call(tool, arguments))
            case {"type": "item.completed", "item": {"type": "file_change", "changes": changes}}:
                self.did(tool_call("edit", changes))
            # An `error` event is not always the end, so only `turn.failed` fails the run.
            case {"type": "error", "message": str(message)}:
                self.output.remark(f"{message}\n")
            case {"type": "turn.failed", "error": {"message": str(message)}}:
                self.failed(message)
            case {"type": "turn.completed", "usage": dict(used)}:
                self.report.usage = [self._usage(used)]
                self.finished()

    def _usage(self, used: dict[str, Any]) -> Usage:
        # Codex counts cached tokens inside its input.
        read, written = count(used, "cached_input_tokens"), count(used, "cache_write_input_tokens")
        fresh = max(0, count(used, "input_tokens") - read - written)
        return Usage(self.task.spec.model, fresh, read, written, count(used, "output_tokens"))
