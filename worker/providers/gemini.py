"""Gemini CLI."""

import secrets
from typing import Any, ClassVar

from msgspec.structs import replace

from shared.base import text
from shared.installation.config import ProviderConfig
from shared.spend.usage import MOST_UNITS, Tokens
from shared.tasks.endings import ModelCall
from shared.tasks.model import Task
from worker.base.output import Output
from worker.base.usage import count, model_name, tokens
from worker.logins.access import ModelAccess
from worker.providers.access import gemini as access
from worker.providers.agent import Agent, describe_tool_call
from worker.providers.base import RunSettings
from worker.providers.home_files import File, ReadAllowance
from worker.providers.homes import gemini as home
from worker.providers.transcripts import Transcripts


def _parse_tokens(used: object, suffix: str) -> Tokens:
    """Convert Gemini's usage. `suffix` ends the keys of the input, output and total counts.

    Cached tokens are part of the input count. Thinking, and the input from Gemini's own tools, are only in the total.
    """
    prompt = count(used, f"input{suffix}")
    cached = count(used, "cached")
    tool_input = min(count(used, "tool"), MOST_UNITS)
    output = max(count(used, f"output{suffix}"), count(used, f"total{suffix}") - prompt - tool_input)
    counted = tokens(
        fresh=prompt + tool_input - cached, read=cached, written=0, output=output, reasoning=count(used, "thoughts")
    )
    return replace(counted, tool_use_input_tokens=tool_input)


def _parse_call(entry: Any, conversation_id: str) -> tuple[ModelCall, bool] | None:
    match entry:
        case {"type": "gemini", "id": str(call_id), "tokens": dict(used)}:
            return ModelCall(text.storable(call_id), model_name(entry.get("model")), _parse_tokens(used, "")), True
    return None


TRANSCRIPTS = Transcripts(
    folder=".gemini/tmp",
    moved_by=(home.HOME_VARIABLE, ".gemini/tmp"),
    pattern="*/chats/session-*-{id:.8}.jsonl",
    subagents_pattern="{beside}/{id}/*.jsonl",
    call_in=_parse_call,
    must_be_put_back=False,
)


class Gemini(Agent):
    login = access.LOGIN
    optional_hosts = ("play.googleapis.com",)
    home_variables = (home.HOME_VARIABLE, *home.UNTRUSTED)
    home_names = (".gemini", ".agents", ".env")
    transcripts = TRANSCRIPTS
    login_help = "Run `gemini` once and sign in, or list GEMINI_API_KEY in providers.gemini.pass_env."
    http_statuses: ClassVar = {41: 401, 401 % 256: 401, 429 % 256: 429}

    def __init__(self, task: Task, output: Output, heading: list[str]) -> None:
        super().__init__(task, output, heading)
        self._message_pieces: list[str] = []
        self._tool_calls: dict[str, str] = {}
        # In a plain prompt, Gemini takes each @word for a file to inline, and rewrites the text around it. What follows
        # a custom command is passed on as it is. The name is random, since a project's command of that name would win.
        self._command = f"solar-task-{secrets.token_hex(8)}"

    @staticmethod
    def find_access(users_variables: dict[str, str], config: ProviderConfig) -> ModelAccess:
        return access.find(users_variables)

    def input(self, context: list[str]) -> str:
        prompt = super().input(context)
        return f"/{self._command}\n\n{prompt}" if self.task.has_private_home else prompt

    def arguments(self, settings: RunSettings) -> list[str]:
        arguments = [*settings.owners_arguments, "--output-format=stream-json"]
        if not settings.reads_only:
            arguments += ["--skip-trust", "--approval-mode=yolo"]
        # `--resume` finds only the conversations of the same folder, so the file is named. It resumes under a new id.
        if settings.transcript:
            arguments.append(f"--session-file={settings.transcript}")
        return arguments + home.arguments(settings) + self.model_arguments()

    def variables(self, settings: RunSettings) -> dict[str, str]:
        variables = dict(home.UNTRUSTED) if settings.reads_only else {}
        if settings.route is not None and settings.route.placeholder is not None:
            variables[access.URL_VARIABLE] = settings.route.url
            variables[access.KEY_VARIABLE] = settings.route.placeholder
        return variables

    def start_folder(self, settings: RunSettings) -> str:
        return home.start_folder(settings)

    def home_files(
        self, settings: RunSettings, users_variables: dict[str, str], allowance: ReadAllowance
    ) -> dict[str, File]:
        files = home.files(settings, users_variables, allowance, self.login_advice, is_trusted=not settings.reads_only)
        return files | {f".gemini/commands/{self._command}.toml": File(b'prompt = "Your task follows."\n')}

    def on_event(self, event: Any) -> None:
        match event:
            case {"type": "init", "session_id": str(session_id)}:
                self.record_start(session_id)
            case {"type": "message", "role": "assistant", "content": str(piece)}:
                self._message_pieces.append(piece)
            case {"type": "tool_use", "tool_name": name, "parameters": arguments, "tool_id": str(call_id)}:
                self._end_message()
                self._tool_calls[call_id] = describe_tool_call(name, arguments)[:200]
                self.record_step(self._tool_calls[call_id])
            case {"type": "tool_result", "tool_id": str(call_id)}:
                call = self._tool_calls.pop(call_id, call_id)
                match event:
                    case {"error": {"type": "policy_violation" | "tool_not_registered"}}:
                        self.record_denial(call)
                    case {"output": str(printed), "status": status} if call.startswith("run_shell_command"):
                        # Gemini's events have no exit status. It calls any command that it could start a success.
                        self.record_output(printed, "ended" if status == "success" else "failed")
            case {"type": "error", "message": str(message)}:
                self.record_retry(message)
            case {"type": "result"}:
                self._on_result(event)

    def _on_result(self, event: dict[str, Any]) -> None:
        self._end_message()
        match event:
            case {"status": "success"}:
                self.record_success()
            case {"error": {"message": str(message)}}:
                self.record_failure(message)
        match event:
            case {"stats": {"models": dict(by_model)}}:
                self.totals = []
                for model, used in by_model.items():
                    self.record_usage(model, _parse_tokens(used, "_tokens"))

    def _end_message(self) -> None:
        if self._message_pieces:
            self.record_message("".join(self._message_pieces))
            self._message_pieces.clear()
