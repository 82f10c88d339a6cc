"""Codex."""

import json
import re
import sys
from contextlib import suppress
from typing import Any

import msgspec

from shared.base import files, text
from shared.installation.config import ProviderConfig
from shared.spend.usage import Tokens
from shared.tasks.endings import ModelCall
from shared.tasks.model import Task
from worker.base.output import Output
from worker.base.usage import count, model_name, tokens
from worker.logins.access import ModelAccess, ProxyRoute
from worker.providers.access import codex as access
from worker.providers.agent import Agent, describe_tool_call
from worker.providers.base import RunSettings
from worker.providers.home_files import File, ReadAllowance
from worker.providers.homes import codex as home
from worker.providers.transcripts import Transcripts

_PLACEHOLDER_VARIABLE = "SOLAR_MODEL_KEY"
_PROXY_PROVIDER = "solar"
_RECORDED_PROVIDER = re.compile(rb'("model_provider(?:_id)?":)"[^"]*"')
_NO_SANDBOX = "--sandbox=danger-full-access"
# These features would start another program.
_OFF_IN_A_PRIVATE_HOME = ("hooks", "plugins", "apps", "skill_mcp_dependency_install", "daemon_auto_start")
# These features would reach something other than the model.
_OFF_FOR_READERS = ("browser_use", "computer_use", "image_generation")


def _parse_tokens(used: object) -> Tokens:
    """Convert Codex's usage, which counts cached tokens as part of the input tokens."""
    read = count(used, "cached_input_tokens")
    written = count(used, "cache_write_input_tokens")
    fresh = count(used, "input_tokens") - read - written
    reasoning = count(used, "reasoning_output_tokens")
    return tokens(fresh, read, written, count(used, "output_tokens"), reasoning=reasoning)


def _parse_call(entry: Any, conversation_id: str) -> tuple[ModelCall, bool] | None:
    """Return the call that a transcript entry records, if the entry names this conversation.

    The check is needed because a subagent's transcript lies among those of every other conversation.
    """
    match entry:
        case {"type": "token_usage_record", "payload": {"response_id": str(call_id), "usage": used} as call}:
            if call.get("session_id") == conversation_id:
                return ModelCall(text.storable(call_id), model_name(call.get("model")), _parse_tokens(used)), True
    return None


def _parse_tier(entry: Any) -> str | None:
    match entry:
        case {"payload": {"type": "thread_settings_applied", "thread_settings": dict(settings)}}:
            tier = settings.get("service_tier")
            return tier if tier in ("priority", "flex") else ""
    return None


def _reader_permissions(login: str) -> list[str]:
    """Return a reader's config. Codex reads by running commands, and no file or variable may show them its login."""
    return [
        'default_permissions="reader"',
        f'permissions.reader={{extends=":read-only", filesystem={{{json.dumps(login, ensure_ascii=False)}="deny"}}}}',
        "shell_environment_policy.ignore_default_excludes=false",
    ]


def _proxy_overrides(route: ProxyRoute) -> list[str]:
    """Codex's built-in provider would try a websocket, compress its requests and leave for other hosts."""
    login = f'env_key="{_PLACEHOLDER_VARIABLE}"' if route.placeholder else "requires_openai_auth=true"
    provider = (
        f'name="solar", base_url="{route.url}", wire_api="responses", supports_standalone_web_search=true, {login}'
    )
    return [
        f"model_provider={_PROXY_PROVIDER}",
        f"model_providers.{_PROXY_PROVIDER}={{{provider}}}",
        "analytics.enabled=false",
        "check_for_update_on_startup=false",
        "features.image_generation=false",
    ]


class Codex(Agent):
    login = access.LOGIN
    optional_hosts = ("chatgpt.com", "*.chatgpt.com", "auth.openai.com")
    home_variables = (home.FOLDER_VARIABLE,)
    home_names = (".codex", ".agents")
    transcripts = Transcripts(
        folder=".codex/sessions",
        moved_by=(home.FOLDER_VARIABLE, "sessions"),
        pattern="*/*/*/rollout-*-{id}.jsonl",
        subagents_pattern="{day:%Y/%m/%d}/rollout-*.jsonl",
        call_in=_parse_call,
        tier_in=_parse_tier,
    )
    reads_in_own_sandbox = True
    login_help = (
        "Run `codex login -c cli_auth_credentials_store=file`, or list CODEX_API_KEY in providers.codex.pass_env."
    )

    def __init__(self, task: Task, output: Output, heading: list[str]) -> None:
        super().__init__(task, output, heading)
        self._used_before: dict[str, Any] = {}

    @staticmethod
    def find_access(users_variables: dict[str, str], config: ProviderConfig) -> ModelAccess:
        return access.find(users_variables, config.args)

    def on_resume(self, settings: RunSettings, users_variables: dict[str, str]) -> None:
        assert settings.transcript is not None
        recorded = settings.transcript.read_bytes()
        # Codex counts usage from the start of a conversation, and not of a run.
        for line in recorded.splitlines():
            if b'"token_count"' in line:
                with suppress(LookupError, TypeError, ValueError):
                    self._used_before = dict(msgspec.json.decode(line)["payload"]["info"]["total_token_usage"])
        # It resumes with the model provider that the transcript names. That differs in and out of the sandbox.
        name = _PROXY_PROVIDER if settings.route else access.provider_name(users_variables, settings.owners_arguments)
        renamed = _RECORDED_PROVIDER.sub(lambda match: match[1] + msgspec.json.encode(name), recorded)
        if renamed != recorded:
            files.replace(settings.transcript, renamed)

    def arguments(self, settings: RunSettings) -> list[str]:
        # By default, Codex retries for ever when it cannot reach its API.
        overrides = ["approval_policy=never", "features.unbounded_connection_retries=false"]
        if settings.has_private_home:
            # The project's instructions are in the private home. Reading them itself, Codex would follow a link among
            # them, even to its login.
            overrides.append("project_doc_max_bytes=0")
            overrides += [f"features.{name}=false" for name in _OFF_IN_A_PRIVATE_HOME]
            overrides.append('web_search="live"' if settings.web_search else 'web_search="disabled"')
        owners_arguments = [*settings.owners_arguments]
        if settings.route is not None:
            owners_arguments = access.without_endpoint(settings.owners_arguments)
            overrides += _proxy_overrides(settings.route)
        arguments = ["exec", *owners_arguments, "--json", "--skip-git-repo-check"]
        if settings.reads_only:
            arguments.append("--ignore-rules")
            if settings.can_nest_sandbox:
                overrides += _reader_permissions(f"{settings.home}/{access.LOGIN.path}")
            else:
                arguments.append(_NO_SANDBOX)
            overrides += [f"features.{name}=false" for name in _OFF_FOR_READERS]
        elif settings.sandboxed:
            # Solar's sandbox knows the scopes and enforces them, so Codex needs none of its own.
            arguments += ["--ignore-rules", _NO_SANDBOX]
        else:
            arguments.append("--sandbox=workspace-write")
            arguments += [f"--add-dir={folder}" for folder in settings.other_folders]
        for override in overrides:
            arguments += ["-c", override]
        arguments += self.model_arguments()
        if settings.conversation_id:
            arguments += ["resume", settings.conversation_id]
        return [*arguments, "-"]

    def variables(self, settings: RunSettings) -> dict[str, str]:
        variables = {}
        if settings.sandboxed and sys.platform == "darwin":
            # Codex would otherwise ask the Keychain for the root certificates, which Seatbelt denies.
            variables["SSL_CERT_FILE"] = "/private/etc/ssl/cert.pem"
        if settings.route is not None and settings.route.placeholder is not None:
            variables[_PLACEHOLDER_VARIABLE] = settings.route.placeholder
        return variables

    def start_folder(self, settings: RunSettings) -> str:
        return home.start_folder(settings)

    def home_files(
        self, settings: RunSettings, users_variables: dict[str, str], allowance: ReadAllowance
    ) -> dict[str, File]:
        return home.files(settings, users_variables, allowance)

    def on_event(self, event: Any) -> None:
        match event:
            case {"type": "thread.started", "thread_id": str(thread_id)}:
                self.record_start(thread_id)
            case {"type": "item.completed", "item": {"type": "agent_message", "text": str(message)}}:
                self.record_message(message)
            case {"type": "item.started", "item": {"type": "command_execution", "command": str(command)}}:
                self.record_step(command)
            case {"type": "item.completed", "item": {"status": "declined", "command": str(command)}}:
                self.record_denial(command)
            case {"type": "item.completed", "item": {"aggregated_output": str(printed), "exit_code": status}}:
                self.record_output(printed, f"status {status}")
            case {"type": "item.started", "item": {"type": "mcp_tool_call", "tool": tool, "arguments": arguments}}:
                self.record_step(describe_tool_call(tool, arguments))
            case {"type": "item.completed", "item": {"type": "file_change", "changes": changes}}:
                self.record_step(describe_tool_call("edit", changes))
            # An `error` event is not always the end, so only `turn.failed` fails the run.
            case {"type": "error", "message": str(message)}:
                self.record_retry(message)
            case {"type": "turn.failed", "error": {"message": str(message)}}:
                self.record_failure(message)
            case {"type": "turn.completed", "usage": dict(used)}:
                used_in_this_run = {name: count(used, name) - count(self._used_before, name) for name in used}
                self.record_usage(self.task.spec.model, _parse_tokens(used_in_this_run))
                self.record_success()
