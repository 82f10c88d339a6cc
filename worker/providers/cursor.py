"""Cursor's `agent`. Built from its documentation, and tested only with a stand-in."""

import json
import sys
from pathlib import PurePath
from typing import Any

from worker.logins.loans import Login
from worker.providers.agent import Agent, tool_call
from worker.providers.base import RunSettings
from worker.providers.home_files import Allowance, File
from worker.providers.homes import skills, unverified
from worker.providers.homes.sources import UserSource
from worker.providers.usage import count, model_name, tokens

_READ_ONLY = {"allow": ["Read(**)"], "deny": ["Write(**)", "Shell(*)", "Mcp(*:*)", "WebFetch(*)"]}
# Cursor runs Claude Code's hooks too.
_PROGRAMS = {
    **dict.fromkeys((".cursor/hooks.json", ".cursor/mcp.json", ".cursor/cli.json", ".cursor/sandbox.json"), ()),
    **dict.fromkeys((".claude/settings.json", ".claude/settings.local.json"), ('"hooks"', '"enabledPlugins"')),
}


class Cursor(Agent):
    login = Login(".cursor/auth.json" if sys.platform == "darwin" else ".config/cursor/auth.json")
    home_variables = ("CURSOR_CONFIG_DIR", "CURSOR_DATA_DIR", "XDG_CONFIG_HOME")
    home_names = (".cursor", ".config", ".claude", ".agents")
    login_help = (
        "Run `AGENT_CLI_CREDENTIAL_STORE=file agent login`, or list CURSOR_API_KEY in providers.agent.pass_env."
    )

    _model: object = None

    def arguments(self, setting: RunSettings) -> list[str]:
        profile = ["--mode", "ask"] if setting.reads_only else ["--force"]
        if setting.reads_only and setting.can_nest_sandbox:
            profile += ["--sandbox", "enabled"]
        return [
            *setting.owners_arguments,
            *("--print", "--output-format", "stream-json", "--trust", "--workspace", setting.folder),
            *profile,
            *self.model_arguments(),
            *([f"--resume={setting.conversation_id}"] if setting.conversation_id else []),
        ]

    def variables(self, setting: RunSettings) -> dict[str, str]:
        return {"AGENT_CLI_CREDENTIAL_STORE": "file"} if self.task.has_private_home else {}

    def home_files(
        self, setting: RunSettings, users_variables: dict[str, str], allowance: Allowance
    ) -> dict[str, File]:
        unverified.refuse_programs(setting, "agent", _PROGRAMS)
        user = UserSource(allowance)
        own = (skill for top in (".cursor/skills", ".agents/skills") for skill in skills.find(user, PurePath(top)))
        found = skills.copies(own, ".cursor/skills")
        if setting.reads_only:
            settings = {"version": 1, "editor": {"vimMode": False}, "permissions": _READ_ONLY}
            found[".cursor/cli-config.json"] = File(json.dumps(settings).encode())
        return found

    def on_event(self, event: Any) -> None:
        match event:
            case {"type": "system", "subtype": "init", "session_id": str(session_id)}:
                self.began(session_id)
                self._model = "-".join(model_name(event.get("model")).lower().split())  # Such as "Claude 4 Sonnet".
            case {"type": "assistant", "message": {"content": [{"text": str(message)}, *_]}}:
                self.said(message)
            case {"type": "tool_call", "subtype": "started", "tool_call": call}:
                self.did(tool_call("tool", call))
            case {"type": "result", "is_error": True, "result": str(message)}:
                self.failed(message)
            case {"type": "result", "result": str(answer)}:
                if not self._message:  # It is every message, run together.
                    self.said(answer)
                self.finished()
        match event:
            case {"type": "result", "usage": dict(used)}:
                names = ("inputTokens", "cacheReadTokens", "cacheWriteTokens", "outputTokens")
                self.used(self.task.spec.model or self._model, tokens(*(count(used, name) for name in names)))
