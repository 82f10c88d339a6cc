"""Antigravity's `agy`. This provider is built from its documentation, and tested only with a stand-in."""

import json
from pathlib import PurePath
from typing import Any

from worker.base.usage import count, tokens
from worker.logins.logins import Login
from worker.providers.agent import Agent, describe_tool_call
from worker.providers.base import RunSettings
from worker.providers.home_files import File, ReadAllowance
from worker.providers.homes import unverified
from worker.providers.homes.sources import UserSource

_OTHER_LOGIN = Login(".gemini/antigravity-cli/antigravity-oauth-token")
_DENIED_TO_READERS = ("write_file", "command", "unsandboxed", "mcp", "read_url", "execute_url")
# The files and folders with which a project could make `agy` start a program.
_PROGRAM_FILES = {
    f"{folder}/{name}": () for folder in (".agents", ".agent") for name in ("hooks.json", "mcp_config.json", "plugins")
}
_USERS_INSTRUCTIONS = ".gemini/GEMINI.md"
# At its own timeout, `agy` calls the run a success. That timeout is this much longer, so that Solar's comes first.
_SPARE_SECONDS = 60


class Antigravity(Agent):
    login = Login(".gemini/jetski-standalone-oauth-token")
    home_names = (".gemini", ".agents")
    login_help = "Run `agy` once and sign in. A confined run cannot use a login that is kept only in a keyring."

    _model: object = None

    def arguments(self, settings: RunSettings) -> list[str]:
        # `--print` would put the prompt in the process list. With no prompt flag, it is read from standard input.
        arguments = [*settings.owners_arguments, "--output-format", "stream-json", "--disable-slash-commands"]
        arguments.append(f"--print-timeout={self.task.spec.timeout_seconds + _SPARE_SECONDS}s")
        if settings.reads_only:
            arguments += ["--mode", "plan"]
            if settings.can_nest_sandbox:
                arguments.append("--sandbox")
        else:
            arguments.append("--dangerously-skip-permissions")
        arguments += [f"--add-dir={folder}" for folder in (settings.folder, *settings.other_folders)]
        arguments += self.model_arguments()
        if settings.conversation_id:
            arguments.append(f"--conversation={settings.conversation_id}")
        return arguments

    def home_files(
        self, settings: RunSettings, users_variables: dict[str, str], allowance: ReadAllowance
    ) -> dict[str, File]:
        unverified.refuse_programs(settings, "agy", _PROGRAM_FILES)
        denied = [f"{action}(*)" for action in _DENIED_TO_READERS] if settings.reads_only else []
        cli_settings = {"permissions": {"deny": denied}, "trustedWorkspaces": [settings.folder]}
        files = {".gemini/antigravity-cli/settings.json": File(json.dumps(cli_settings).encode())}
        instructions = UserSource(allowance).file(PurePath(_USERS_INSTRUCTIONS))
        if instructions:
            files[_USERS_INSTRUCTIONS] = instructions
        other_login = _OTHER_LOGIN.read(users_variables)
        if other_login is not None:
            files[_OTHER_LOGIN.path] = File(json.dumps(_OTHER_LOGIN.lendable(other_login)).encode())
        return files

    def on_event(self, event: Any) -> None:
        match event:
            case {"event": "init", "conversation_id": str(conversation_id)}:
                self.record_start(conversation_id)
                match event:
                    case {"init": {"model": model}}:
                        self._model = model
            case {"step_update": {"state": "ACTIVE", "tool_name": name, "tool_info": {"parameters": arguments}}}:
                self.record_step(describe_tool_call(name, arguments))
            case {"step_update": {"state": "DONE", "usage": dict(used)}}:
                self._add_usage(used)
            case {"event": "result", "result": dict(result)}:
                self._on_result(result)

    def _on_result(self, result: dict[str, Any]) -> None:
        match result:
            case {"error": str(message)} if message:
                self.record_failure(message)
            case {"status": "SUCCESS", "response": str(answer)}:
                self.record_message(answer)
                self.record_success()
        match result:
            # This usage includes a resumed conversation's earlier turns, so it counts only if the steps reported none.
            case {"usage": dict(used)} if self.totals is None:
                self._add_usage(used)
        match result:
            case {"denied_actions": list(denials)}:
                for denial in denials:
                    if isinstance(denial, dict):
                        self.record_denial(describe_tool_call(denial.get("action"), denial.get("display_name")))

    def _add_usage(self, used: dict[str, Any]) -> None:
        counted = tokens(
            fresh=count(used, "input_tokens"),
            read=count(used, "cache_read_tokens"),
            written=0,
            output=count(used, "output_tokens"),
        )
        self.record_usage(self.task.spec.model or self._model, counted)
