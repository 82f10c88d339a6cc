"""Cursor's `agent`. This provider is built from its documentation, and tested only with a stand-in."""

import json
import sys
from pathlib import PurePath
from typing import Any

from worker.base.usage import count, model_name, tokens
from worker.logins.logins import Login
from worker.providers.agent import Agent, describe_tool_call
from worker.providers.base import RunSettings
from worker.providers.home_files import File, ReadAllowance
from worker.providers.homes import skills, unverified
from worker.providers.homes.sources import UserSource

_READ_ONLY = {"allow": ["Read(**)"], "deny": ["Write(**)", "Shell(*)", "Mcp(*:*)", "WebFetch(*)"]}
# The files with which a project could make Cursor start a program. Cursor runs Claude Code's hooks too, so Claude's
# settings count if they have one of the keys listed.
_PROGRAM_FILES = {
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

    def arguments(self, settings: RunSettings) -> list[str]:
        arguments = [*settings.owners_arguments, "--print", "--output-format", "stream-json"]
        arguments += ["--trust", "--workspace", settings.folder]
        if settings.reads_only:
            arguments += ["--mode", "ask"]
            if settings.can_nest_sandbox:
                arguments += ["--sandbox", "enabled"]
        else:
            arguments.append("--force")
        arguments += self.model_arguments()
        if settings.conversation_id:
            arguments.append(f"--resume={settings.conversation_id}")
        return arguments

    def variables(self, settings: RunSettings) -> dict[str, str]:
        return {"AGENT_CLI_CREDENTIAL_STORE": "file"} if self.task.has_private_home else {}

    def home_files(
        self, settings: RunSettings, users_variables: dict[str, str], allowance: ReadAllowance
    ) -> dict[str, File]:
        unverified.refuse_programs(settings, "agent", _PROGRAM_FILES)
        user = UserSource(allowance)
        skill_folders = (".cursor/skills", ".agents/skills")
        user_skills = (skill for folder in skill_folders for skill in skills.find(user, PurePath(folder)))
        files = skills.copy_all(user_skills, ".cursor/skills")
        if settings.reads_only:
            cli_settings = {"version": 1, "editor": {"vimMode": False}, "permissions": _READ_ONLY}
            files[".cursor/cli-config.json"] = File(json.dumps(cli_settings).encode())
        return files

    def on_event(self, event: Any) -> None:
        match event:
            case {"type": "system", "subtype": "init", "session_id": str(session_id)}:
                self.record_start(session_id)
                # Cursor gives a display name, such as "Claude 4 Sonnet".
                self._model = "-".join(model_name(event.get("model")).lower().split())
            case {"type": "assistant", "message": {"content": [{"text": str(message)}, *_]}}:
                self.record_message(message)
            case {"type": "tool_call", "subtype": "started", "tool_call": call}:
                self.record_step(describe_tool_call("tool", call))
            case {"type": "result", "is_error": True, "result": str(message)}:
                self.record_failure(message)
            case {"type": "result", "result": str(answer)}:
                # The result is all the messages run together, so it is used only if none came by itself.
                if not self._message:
                    self.record_message(answer)
                self.record_success()
        match event:
            case {"type": "result", "usage": dict(used)}:
                names = ("inputTokens", "cacheReadTokens", "cacheWriteTokens", "outputTokens")
                self.record_usage(self.task.spec.model or self._model, tokens(*(count(used, name) for name in names)))
