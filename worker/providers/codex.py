"""Codex."""

import base64
import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from shared.base import text
from shared.spend.usage import Tokens
from shared.tasks.endings import ModelCall
from shared.tasks.model import Task
from worker.base.output import Output
from worker.logins.loans import Document, Login
from worker.providers.agent import Agent, tool_call
from worker.providers.base import RunSettings
from worker.providers.home_files import Allowance, File
from worker.providers.homes import codex as home
from worker.providers.transcripts import Transcripts
from worker.providers.usage import count, model_name, tokens

_LOGIN_FILE = ".codex/auth.json"
_NO_SANDBOX = "--sandbox=danger-full-access"
# Whatever would start another program.
_OFF_IN_A_PRIVATE_HOME = ("hooks", "plugins", "apps", "skill_mcp_dependency_install", "daemon_auto_start")
# Whatever would reach past the model.
_OFF_FOR_READERS = ("browser_use", "computer_use", "image_generation")


def _expires_at(login: Document) -> float | None:
    with suppress(LookupError, TypeError, AttributeError, ValueError):
        claims = login["tokens"]["access_token"].split(".")[1]
        return float(msgspec.json.decode(base64.urlsafe_b64decode(claims + "=="))["exp"])
    return None


def _tokens(used: object) -> Tokens:
    """Codex counts cached tokens inside its input."""
    read, written = count(used, "cached_input_tokens"), count(used, "cache_write_input_tokens")
    fresh, reasoning = count(used, "input_tokens") - read - written, count(used, "reasoning_output_tokens")
    return tokens(fresh, read, written, count(used, "output_tokens"), reasoning=reasoning)


def _call_in(entry: Any, conversation_id: str) -> tuple[ModelCall, bool] | None:
    """A subagent's transcript lies among those of every other conversation, and names the one that it belongs to."""
    match entry:
        case {"type": "token_usage_record", "payload": {"response_id": str(call_id), "usage": used} as call}:
            if call.get("session_id") == conversation_id:
                return ModelCall(text.storable(call_id), model_name(call.get("model")), _tokens(used)), True
    return None


def _tier_in(entry: Any) -> str | None:
    match entry:
        case {"payload": {"type": "thread_settings_applied", "thread_settings": dict(settings)}}:
            return next((tier for tier in ("priority", "flex") if settings.get("service_tier") == tier), "")
    return None


def _reader_permissions(login: str) -> list[str]:
    """Codex reads by running commands, and they must not find its login in a file or a variable."""
    return [
        'default_permissions="reader"',
        f'permissions.reader={{extends=":read-only", filesystem={{{json.dumps(login, ensure_ascii=False)}="deny"}}}}',
        "shell_environment_policy.ignore_default_excludes=false",
    ]


class Codex(Agent):
    login = Login(_LOGIN_FILE, ("tokens", "refresh_token"), _expires_at, folder_variable=home.FOLDER_VARIABLE)
    home_variables = (home.FOLDER_VARIABLE,)
    home_names = (".codex", ".agents")
    transcripts = Transcripts(
        ".codex/sessions",
        (home.FOLDER_VARIABLE, "sessions"),
        "*/*/*/rollout-*-{id}.jsonl",
        "{day:%Y/%m/%d}/rollout-*.jsonl",
        _call_in,
        tier_in=_tier_in,
    )
    login_status_arguments = ("login", "status")
    login_help = (
        "Run `codex login -c cli_auth_credentials_store=file`, or list CODEX_API_KEY in providers.codex.pass_env."
    )

    def __init__(self, task: Task, output: Output, heading: list[str]) -> None:
        super().__init__(task, output, heading)
        self._used_before: dict[str, Any] = {}

    def resumes(self, transcript: Path) -> None:
        """Codex counts from the beginning of a conversation, and not of a run."""
        with transcript.open("rb") as lines:
            for line in lines:
                if b'"token_count"' in line:
                    with suppress(LookupError, TypeError, ValueError):
                        self._used_before = dict(msgspec.json.decode(line)["payload"]["info"]["total_token_usage"])

    def arguments(self, setting: RunSettings) -> list[str]:
        # With no API to reach, it would otherwise retry for ever.
        settings = ["approval_policy=never", "features.unbounded_connection_retries=false"]
        if setting.has_private_home:
            # The project's instructions are in the private home. Codex would follow a link among them to its login.
            settings += ["project_doc_max_bytes=0", *(f"features.{name}=false" for name in _OFF_IN_A_PRIVATE_HOME)]
        if setting.reads_only:
            profile = ["--ignore-rules"]
            if setting.can_nest_sandbox:
                settings += _reader_permissions(f"{setting.home}/{_LOGIN_FILE}")
            else:
                profile.append(_NO_SANDBOX)
            settings += ['web_search="disabled"', *(f"features.{name}=false" for name in _OFF_FOR_READERS)]
        elif setting.sandboxed:
            profile = ["--ignore-rules", _NO_SANDBOX]  # Solar's sandbox knows the scopes, and is the one that binds.
        else:
            profile = ["--sandbox=workspace-write", *(f"--add-dir={folder}" for folder in setting.other_folders)]
        return [
            *("exec", *setting.owners_arguments, "--json", "--skip-git-repo-check", *profile),
            *(word for pair in settings for word in ("-c", pair)),
            *self.model_arguments(),
            *(("resume", setting.conversation_id) if setting.conversation_id else ()),
            "-",
        ]

    def variables(self, setting: RunSettings) -> dict[str, str]:
        """It would ask the Keychain for the root certificates, which Seatbelt denies."""
        return {"SSL_CERT_FILE": "/private/etc/ssl/cert.pem"} if setting.sandboxed and sys.platform == "darwin" else {}

    def start_folder(self, setting: RunSettings) -> str:
        return home.start_folder(setting)

    def home_files(
        self, setting: RunSettings, users_variables: dict[str, str], allowance: Allowance
    ) -> dict[str, File]:
        return home.files(setting, users_variables, allowance)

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
                self.retries(message)
            case {"type": "turn.failed", "error": {"message": str(message)}}:
                self.failed(message)
            case {"type": "turn.completed", "usage": dict(used)}:
                new = {name: count(used, name) - count(self._used_before, name) for name in used}
                self.used(self.task.spec.model, _tokens(new))
                self.finished()
