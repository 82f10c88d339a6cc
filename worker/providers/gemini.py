"""Gemini CLI."""

import secrets
from typing import Any, ClassVar

from msgspec.structs import replace

from shared.base import text
from shared.spend.usage import MOST_UNITS, Tokens
from shared.tasks.endings import ModelCall
from shared.tasks.model import Task
from worker.base.output import Output
from worker.logins.loans import Login
from worker.providers.agent import Agent, tool_call
from worker.providers.base import RunSettings
from worker.providers.home_files import Allowance, File
from worker.providers.homes import gemini as home
from worker.providers.transcripts import Transcripts
from worker.providers.usage import count, model_name, tokens

# Either keeps Gemini from trusting a project. Only the first also overrules `--skip-trust`.
_UNTRUSTED = {"GEMINI_RESTRICTED_MODE": "true", "GEMINI_CLI_TRUST_WORKSPACE": "false"}


def _tokens(used: object, suffix: str) -> Tokens:
    """Cached tokens are counted inside the input. Thinking, and what its own tools fed it, are only in the total."""
    given, output, total = (count(used, f"{name}{suffix}") for name in ("input", "output", "total"))
    cached, fed = count(used, "cached"), min(count(used, "tool"), MOST_UNITS)
    counted = tokens(
        given + fed - cached, cached, 0, max(output, total - given - fed), reasoning=count(used, "thoughts")
    )
    return replace(counted, tool_use_input_tokens=fed)


def _call_in(entry: Any, conversation_id: str) -> tuple[ModelCall, bool] | None:
    match entry:
        case {"type": "gemini", "id": str(call_id), "tokens": dict(used)}:
            return ModelCall(text.storable(call_id), model_name(entry.get("model")), _tokens(used, "")), True
    return None


class Gemini(Agent):
    # Google's refresh tokens are not used up, so every run is lent this one.
    login = Login(".gemini/oauth_creds.json", home_variable=home.HOME_VARIABLE)
    home_variables = (home.HOME_VARIABLE, *_UNTRUSTED)
    home_names = (".gemini", ".agents", ".env")
    transcripts = Transcripts(
        ".gemini/tmp",
        (home.HOME_VARIABLE, ".gemini/tmp"),
        "*/chats/session-*-{id:.8}.jsonl",
        "{beside}/{id}/*.jsonl",
        _call_in,
        must_be_put_back=False,
    )
    login_help = home.LOGIN_HELP
    http_statuses: ClassVar = {41: 401, 401 % 256: 401, 429 % 256: 429}

    def __init__(self, task: Task, output: Output, heading: list[str]) -> None:
        super().__init__(task, output, heading)
        self._speech: list[str] = []
        self._calls: dict[str, str] = {}
        # In a plain prompt, Gemini takes each @word for a file to inline, and rewrites the text around it. What follows
        # a command of one's own is passed on as it is. A project's command would win over one whose name it knew.
        self._command = f"solar-task-{secrets.token_hex(8)}"

    def input(self, context: list[str]) -> str:
        return (f"/{self._command}\n\n" if self.task.has_private_home else "") + super().input(context)

    def arguments(self, setting: RunSettings) -> list[str]:
        if setting.reads_only:
            profile = [f"--admin-policy={setting.home}/{home.POLICY_FILE}"]
        else:
            profile = ["--skip-trust", "--approval-mode=yolo"]
        if setting.has_private_home:
            profile += ["--allowed-mcp-server-names=none", "--extensions=none"]
        # `--resume` finds only the conversations of the same folder. A file is taken up under a new id.
        if setting.transcript:
            profile.append(f"--session-file={setting.transcript}")
        return [
            *setting.owners_arguments,
            *("--output-format=stream-json", *profile),
            *(f"--include-directories={folder}" for folder in home.other_folders(setting) if "," not in folder),
            *self.model_arguments(),
        ]

    def variables(self, setting: RunSettings) -> dict[str, str]:
        return dict(_UNTRUSTED) if setting.reads_only else {}

    def start_folder(self, setting: RunSettings) -> str:
        return home.start_folder(setting)

    def home_files(
        self, setting: RunSettings, users_variables: dict[str, str], allowance: Allowance
    ) -> dict[str, File]:
        return home.files(setting, users_variables, allowance, self._command)

    def on_event(self, event: Any) -> None:
        match event:
            case {"type": "init", "session_id": str(session_id)}:
                self.began(session_id)
            case {"type": "message", "role": "assistant", "content": str(piece)}:
                self._speech.append(piece)
            case {"type": "tool_use", "tool_name": name, "parameters": arguments, "tool_id": str(call_id)}:
                self._end_speech()
                self._calls[call_id] = tool_call(name, arguments)[:200]
                self.did(self._calls[call_id])
            case {"type": "tool_result", "tool_id": str(call_id)}:
                call = self._calls.pop(call_id, call_id)
                match event:
                    case {"error": {"type": "policy_violation" | "tool_not_registered"}}:
                        self.was_denied(call)
            case {"type": "error", "message": str(message)}:
                self.retries(message)
            case {"type": "result"}:
                self._on_result(event)

    def _on_result(self, event: dict[str, Any]) -> None:
        self._end_speech()
        match event:
            case {"status": "success"}:
                self.finished()
            case {"error": {"message": str(message)}}:
                self.failed(message)
        match event:
            case {"stats": {"models": dict(by_model)}}:
                self.totals = []
                for model, used in by_model.items():
                    self.used(model, _tokens(used, "_tokens"))

    def _end_speech(self) -> None:
        if self._speech:
            self.said("".join(self._speech))
            self._speech.clear()
