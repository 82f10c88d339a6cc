"""Claude Code."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from shared import text
from shared.clock import SECOND
from shared.tasks.endings import Usage
from shared.tasks.spec import Profile
from worker.logins import Document, Login
from worker.providers.agent import Agent, count, tool_call
from worker.providers.base import Setting
from worker.transcripts import Transcripts


def _expires_at(login: Document) -> float | None:
    match login:
        case {"claudeAiOauth": {"expiresAt": int(milliseconds)}}:
            return milliseconds / 1000
    return None


class _Account(msgspec.Struct, rename="camel"):
    """What a login to the Console, rather than a subscription, leaves in `~/.claude.json`."""

    primary_api_key: str


class Claude(Agent):
    login = Login(
        ".claude/.credentials.json",
        refresh_token=("claudeAiOauth", "refreshToken"),
        expires_at=_expires_at,
        folder_variable="CLAUDE_CONFIG_DIR",
        keychain_service="Claude Code-credentials" if sys.platform == "darwin" else None,
        not_lent=("mcpOAuth",),
    )
    home_variables = ("CLAUDE_CONFIG_DIR",)
    transcripts = Transcripts(".claude", "CLAUDE_CONFIG_DIR", "projects/*/{id}.jsonl")
    login_help = (
        "Run `claude auth login`. Or put the token from `claude setup-token` in the secrets file as "
        "CLAUDE_CODE_OAUTH_TOKEN, and list that in providers.claude.pass_env."
    )

    def arguments(self, setting: Setting) -> list[str]:
        if setting.reads_only:
            tools = "" if setting.profile is Profile.TEXT_REVIEW else "Read,Grep,Glob"
            profile = [
                "--restricted",
                "--strict-mcp-config",
                "--disable-slash-commands",
                "--permission-mode=dontAsk",
                f"--tools={tools}",
            ]
        else:
            # Unlike bypassing permissions, this keeps the user's deny rules, and works as root.
            profile = ["--permission-mode=acceptEdits", "--allowedTools=Bash"]
        return [
            *setting.owners_arguments,
            *("--print", "--output-format=stream-json", "--verbose", *profile),
            *(f"--add-dir={folder}" for folder in setting.other_folders),
            *self.model_arguments(),
            *([f"--resume={setting.conversation_id}"] if setting.conversation_id else []),
        ]

    def home_files(self, setting: Setting, users_variables: dict[str, str]) -> dict[str, bytes]:
        with suppress(OSError, ValueError):
            account = msgspec.json.decode((Path.home() / ".claude.json").read_bytes(), type=_Account)
            return {".claude.json": msgspec.json.encode(account)}
        return {}

    def on_event(self, event: Any) -> None:
        match event:
            case {"type": "system", "subtype": "init", "session_id": str(session_id)}:
                self.began(session_id)
            case {"type": "system", "subtype": "api_retry", "error": str(error)}:
                self.retries(f"Retrying after {error}.")
            case {"type": "rate_limit_event", "rate_limit_info": dict(limit)}:
                is_hit = limit.get("status") == "rejected" and not limit.get("isUsingOverage")
                self.report.resets_at = count(limit, "resetsAt") * SECOND or None if is_hit else None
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
            # After a resume the totals include earlier runs. A run may have several results, so these add up.
            case {"model_usage_since_last_result": dict(by_model)}:
                for model, used in by_model.items():
                    if isinstance(used, dict):
                        self.report.usage.append(_usage(model, used))
                        self.report.cost_nanodollars = (self.report.cost_nanodollars or 0) + _nanodollars(
                            used.get("costUSD")
                        )
            # The plain `usage` leaves out subagents, and the call that crossed a budget.
            case {"modelUsage": dict(by_model)}:
                self.report.usage = [_usage(model, used) for model, used in by_model.items() if isinstance(used, dict)]
        match event:
            case {"total_cost_usd": dollars} if "model_usage_since_last_result" not in event:
                self.report.cost_nanodollars = _nanodollars(dollars)
        match event:
            case {"permission_denials": list(denials)}:
                for denial in denials:
                    if isinstance(denial, dict):
                        self.was_denied(tool_call(denial.get("tool_name"), denial.get("tool_input")))


def _nanodollars(dollars: object) -> int:
    return round(dollars * 1e9) if isinstance(dollars, int | float) and 0 <= dollars < 1e9 else 0


def _usage(model: str, used: dict[str, Any]) -> Usage:
    names = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens")
    return Usage(text.storable(model), *(count(used, name) for name in names))
