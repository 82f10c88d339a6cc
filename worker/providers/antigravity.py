"""Antigravity's `agy`. Built from its documentation, and tested only with a stand-in."""

import json
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

from worker.logins.loans import Login
from worker.providers.agent import Agent, tool_call
from worker.providers.base import RunSettings
from worker.providers.home_files import Allowance, File
from worker.providers.homes import unverified
from worker.providers.homes.sources import UserSource
from worker.providers.usage import count, tokens

_OTHER_LOGIN = ".gemini/antigravity-cli/antigravity-oauth-token"
_DENIED_TO_READERS = ("write_file", "command", "unsandboxed", "mcp", "read_url", "execute_url")
_PROGRAMS = {
    f"{folder}/{name}": () for folder in (".agents", ".agent") for name in ("hooks.json", "mcp_config.json", "plugins")
}
_USERS_INSTRUCTIONS = ".gemini/GEMINI.md"
# When its own time is up it calls the run a success, so Solar's must be up first.
_SPARE_SECONDS = 60


class Antigravity(Agent):
    login = Login(".gemini/jetski-standalone-oauth-token")
    home_names = (".gemini", ".agents")
    login_help = "Run `agy` once and sign in. A confined run cannot use a login that is kept only in a keyring."

    _model: object = None

    def arguments(self, setting: RunSettings) -> list[str]:
        profile = ["--mode", "plan"] if setting.reads_only else ["--dangerously-skip-permissions"]
        if setting.reads_only and setting.can_nest_sandbox:
            profile.append("--sandbox")
        # `--print` would put the prompt in the process list. With no prompt flag, it is read from standard input.
        return [
            *setting.owners_arguments,
            *("--output-format", "stream-json", "--disable-slash-commands"),
            f"--print-timeout={self.task.spec.timeout_seconds + _SPARE_SECONDS}s",
            *profile,
            *(f"--add-dir={folder}" for folder in (setting.folder, *setting.other_folders)),
            *self.model_arguments(),
            *([f"--conversation={setting.conversation_id}"] if setting.conversation_id else []),
        ]

    def home_files(
        self, setting: RunSettings, users_variables: dict[str, str], allowance: Allowance
    ) -> dict[str, File]:
        unverified.refuse_programs(setting, "agy", _PROGRAMS)
        denied = [f"{action}(*)" for action in _DENIED_TO_READERS if setting.reads_only]
        settings = {"permissions": {"deny": denied}, "trustedWorkspaces": [setting.folder]}
        found = {".gemini/antigravity-cli/settings.json": File(json.dumps(settings).encode())}
        if instructions := UserSource(allowance).file(PurePath(_USERS_INSTRUCTIONS)):
            found[_USERS_INSTRUCTIONS] = instructions
        with suppress(FileNotFoundError):
            found[_OTHER_LOGIN] = File((Path.home() / _OTHER_LOGIN).read_bytes())
        return found

    def on_event(self, event: Any) -> None:
        match event:
            case {"event": "init", "conversation_id": str(conversation_id)}:
                self.began(conversation_id)
                match event:
                    case {"init": {"model": model}}:
                        self._model = model
            case {"step_update": {"state": "ACTIVE", "tool_name": name, "tool_info": {"parameters": arguments}}}:
                self.did(tool_call(name, arguments))
            case {"step_update": {"state": "DONE", "usage": dict(used)}}:
                self._add(used)
            case {"event": "result", "result": dict(result)}:
                self._on_result(result)

    def _on_result(self, result: dict[str, Any]) -> None:
        match result:
            case {"error": str(message)} if message:
                self.failed(message)
            case {"status": "SUCCESS", "response": str(answer)}:
                self.said(answer)
                self.finished()
        match result:
            # This includes a resumed conversation's earlier turns, so the steps' own counts come first.
            case {"usage": dict(used)} if self.totals is None:
                self._add(used)
        match result:
            case {"denied_actions": list(denials)}:
                for denial in denials:
                    if isinstance(denial, dict):
                        self.was_denied(tool_call(denial.get("action"), denial.get("display_name")))

    def _add(self, used: dict[str, Any]) -> None:
        given, cached, output = (count(used, f"{name}_tokens") for name in ("input", "cache_read", "output"))
        self.used(self.task.spec.model or self._model, tokens(given, cached, 0, output))
