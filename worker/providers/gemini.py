"""Gemini CLI."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from msgspec.structs import replace

from shared import paths, text
from shared.spend.usage import MOST_UNITS, Tokens
from shared.tasks.endings import ModelCall
from shared.tasks.model import Task
from shared.tasks.spec import Profile
from worker.logins import Login
from worker.output import Output
from worker.providers.agent import Agent, tool_call
from worker.providers.base import Setting
from worker.providers.usage import count, model_name, tokens
from worker.transcripts import Transcripts

# There it counts as the user's policy too. Gemini drops `--admin-policy` on a machine that has policies of its own.
_POLICY_FILE = ".gemini/policies/read-only.toml"
# Plan mode is no restriction when headless, since the model may leave it. This policy denies that too.
_DENY_ALL = '[[rule]]\ntoolName = "*"\ndecision = "deny"\npriority = 900\n'
_ALLOW_READING = """[[rule]]
toolName = ["read_file", "list_directory", "glob", "grep_search"]\ndecision = "allow"\npriority = 950\n"""
# In a plain prompt, Gemini takes each @word for a file to inline, and rewrites the text around it. What follows a
# command of one's own is passed on as it is.
_COMMAND = "solar-task"
_COMMAND_TEXT = 'prompt = "Your task follows."\n'
_LOGIN_LINE = re.compile(
    r"^(?:export )?(?:GEMINI_API_KEY|GOOGLE_API_KEY|GOOGLE_CLOUD_(?:PROJECT|LOCATION)) *=.*$", re.MULTILINE
)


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
    login = Login(".gemini/oauth_creds.json")
    home_variables = ("GEMINI_CLI_HOME", "GEMINI_CLI_TRUST_WORKSPACE")
    home_names = (".gemini", ".agents", ".env")
    transcripts = Transcripts(
        ".gemini/tmp",
        ("GEMINI_CLI_HOME", ".gemini/tmp"),
        "*/chats/session-*-{id:.8}.jsonl",
        "{beside}/{id}/*.jsonl",
        _call_in,
        must_be_put_back=False,
    )
    login_help = "Run `gemini` once and sign in, or list GEMINI_API_KEY in providers.gemini.pass_env."
    http_statuses: ClassVar = {41: 401, 401 % 256: 401, 429 % 256: 429}

    def __init__(self, task: Task, output: Output, heading: list[str]) -> None:
        super().__init__(task, output, heading)
        self._speech: list[str] = []
        self._calls: dict[str, str] = {}

    def input(self, context: list[str]) -> str:
        return (f"/{_COMMAND}\n\n" if self.task.has_private_home else "") + super().input(context)

    def arguments(self, setting: Setting) -> list[str]:
        if setting.reads_only:
            profile = [
                f"--admin-policy={setting.home}/{_POLICY_FILE}",
                "--allowed-mcp-server-names=none",
                "--extensions=none",
            ]
        else:
            profile = ["--approval-mode=yolo"]
        # `--resume` finds only the conversations of the same folder. A file is taken up under a new id.
        if setting.transcript:
            profile.append(f"--session-file={setting.transcript}")
        return [
            *setting.owners_arguments,
            *("--output-format=stream-json", "--skip-trust", *profile),
            *(f"--include-directories={folder}" for folder in _outside(setting) if "," not in folder),
            *self.model_arguments(),
        ]

    def home_files(self, setting: Setting, users_variables: dict[str, str]) -> dict[str, bytes]:
        users = Path.home() / ".gemini"
        login_lines = "\n".join(_LOGIN_LINE.findall(_read(users / ".env")))
        # The settings may hold comments, which no JSON parser takes.
        chosen = re.search(r'^[^/\n]*"selectedType"\s*:\s*"([\w-]+)"', _read(users / "settings.json"), re.MULTILINE)
        has_key = "GEMINI_API_KEY" in users_variables or "GEMINI_API_KEY" in login_lines
        method = chosen[1] if chosen else "gemini-api-key" if has_key else None
        settings = {
            "security": {"auth": {"selectedType": method} if method else {}},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            # The option splits its value at commas. Settings have their own flaw: they expand `$NAME`.
            "context": {"includeDirectories": [folder for folder in _outside(setting) if "," in folder]},
        }
        policy = _DENY_ALL if setting.profile is Profile.TEXT_REVIEW else _DENY_ALL + _ALLOW_READING
        return {
            ".gemini/settings.json": json.dumps(settings).encode(),
            ".env": login_lines.encode(),
            _POLICY_FILE: policy.encode() if setting.reads_only else b"",
            f".gemini/commands/{_COMMAND}.toml": _COMMAND_TEXT.encode(),
        }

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


def _outside(setting: Setting) -> list[str]:
    return [folder for folder in setting.other_folders if not paths.is_within(folder, setting.folder)]


def _read(path: Path) -> str:
    with suppress(FileNotFoundError):
        return path.read_text("utf-8-sig", "replace")
    return ""
