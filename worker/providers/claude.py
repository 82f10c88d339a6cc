"""Claude Code."""

from collections.abc import Sequence
from typing import Any

from shared.tasks.runs import Usage
from worker.providers.agent import Agent, count, tool_call


class Claude(Agent):
    def arguments(self, owners_arguments: Sequence[str]) -> list[str]:
        model = self.task.spec.model
        return [
            *owners_arguments,
            *("--print", "--output-format=stream-json", "--verbose"),
            # Unlike bypassing permissions, this keeps the user's deny rules, and works as root.
            *("--permission-mode=acceptEdits", "--allowedTools=Bash"),
            *([f"--model={model}"] if model else []),
        ]

    def on_event(self, event: Any) -> None:
        match event:
            case {"type": "system", "subtype": "init", "session_id": str(session_id)}:
                self.began(session_id)
            case {"type": "system", "subtype": "api_retry", "error": str(error)}:
                self.did(f"retrying after {error}")
            case {"type": "assistant", "message": {"content": list(blocks)}}:
                for block in blocks:
                    match block:
                        case {"type": "text", "text": str(message)}:
                            self.said(message)
                        case {"type": "tool_use", "name": name, "input": arguments}:
                            self.did(tool_call(name, arguments))
            case {"type": "result"}:
                self._on_result(event)

    def _on_result(self, event: dict[str, Any]) -> None:
        match event:
            # The subtype says "success" even for a refused key.
            case {"is_error": False, "result": str(answer)}:
                self.said(answer)
                self.finished()
            case {"result": str(message)} | {"errors": [str(message), *_]} | {"subtype": str(message)}:
                self.failed(message)
        match event:
            case {"total_cost_usd": int(dollars) | float(dollars)} if 0 <= dollars < 1e9:
                self.report.cost_nanodollars = round(dollars * 1e9)
        match event:
            # The plain `usage` leaves out subagents, and the call that crossed a budget.
            case {"modelUsage": dict(by_model)}:
                self.report.usage = [_usage(model, used) for model, used in by_model.items() if isinstance(used, dict)]
        match event:
            case {"permission_denials": list(denials)}:
                for denial in denials:
                    if isinstance(denial, dict):
                        self.was_denied(tool_call(denial.get("tool_name"), denial.get("tool_input")))


def _usage(model: str, used: dict[str, Any]) -> Usage:
    names = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens")
    return Usage(model, *(count(used, name) for name in names))
