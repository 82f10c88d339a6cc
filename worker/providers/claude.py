"""Claude Code."""

import sys
from typing import Any

from shared.base import money, text
from shared.base.clock import SECOND
from shared.tasks.endings import BUDGET_EXCEEDED, ModelCall
from shared.tasks.runs import metering
from shared.tasks.spec import RunProfile
from worker.base.failure import Failure
from worker.logins.loans import Document, Login
from worker.providers.agent import Agent, tool_call
from worker.providers.base import RunSettings
from worker.providers.home_files import Allowance, File
from worker.providers.homes import claude as home
from worker.providers.transcripts import Transcripts
from worker.providers.usage import count, model_name, tokens

_DENIED_TO_READERS = (
    # Its settings keep a reader inside its folders. These guard the login even if Claude ignores the settings.
    *("Read(~/.claude/.credentials.json)", "Read(~/.claude.json*)", "Read(~/.claude/backups/**)", "Read(//proc/**)"),
    "Agent(isolation:*)",
)
_DENIED_TO_WRITERS = ("WebFetch", "WebSearch", "EnterWorktree", "Agent(isolation:remote)")


def _expires_at(login: Document) -> float | None:
    match login:
        case {"claudeAiOauth": {"expiresAt": int(milliseconds)}}:
            return milliseconds / 1000
    return None


def _call_in(entry: Any, conversation_id: str) -> tuple[ModelCall, bool] | None:
    """Claude counts cached tokens beside its input. It writes an entry for each part of an answer."""
    match entry:
        case {"type": "assistant", "message": {"id": str(call_id), "usage": dict(used)} as message}:
            names = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")
            counted = tokens(
                *(count(used, name) for name in names),
                written_1h=count(used.get("cache_creation"), "ephemeral_1h_input_tokens"),
                reasoning=count(used.get("output_tokens_details"), "thinking_tokens"),
            )
            tier = "fast" if used.get("speed") == "fast" else None
            call = ModelCall(text.storable(call_id), model_name(message.get("model")), counted, tier)
            return call, message.get("stop_reason") is not None
    return None


def _profile(setting: RunSettings) -> list[str]:
    if not setting.has_private_home:
        # Unlike bypassing permissions, this works as root, and keeps Claude from the files that it holds sensitive.
        return ["--permission-mode=acceptEdits", "--allowedTools=Bash"]
    private = ["--setting-sources=user", "--strict-mcp-config"]
    if not setting.reads_only:
        # Only in this mode may Claude edit a `.claude` folder. The allowed tools count where a company forbids it.
        mode = ["--permission-mode=bypassPermissions", "--allowedTools=Bash,Edit,Write,Skill"]
        return [*private, *mode, f"--disallowedTools={','.join(_DENIED_TO_WRITERS)}"]
    reader = [*private, "--permission-mode=dontAsk", f"--disallowedTools={','.join(_DENIED_TO_READERS)}"]
    if setting.profile is RunProfile.TEXT_REVIEW:
        return [*reader, "--tools=", "--disable-slash-commands"]
    return [*reader, "--tools=Read,Grep,Glob,Skill,Agent", "--allowedTools=Skill"]


class Claude(Agent):
    login = Login(
        ".claude/.credentials.json",
        refresh_token=("claudeAiOauth", "refreshToken"),
        expires_at=_expires_at,
        folder_variable=home.FOLDER_VARIABLE,
        keychain_service="Claude Code-credentials" if sys.platform == "darwin" else None,
        not_lent=("mcpOAuth",),
    )
    home_variables = (home.FOLDER_VARIABLE, "CLAUDE_CODE_TMPDIR")
    home_names = (".claude", ".claude.json")
    transcripts = Transcripts(
        ".claude/projects",
        (home.FOLDER_VARIABLE, "projects"),
        "*/{id}.jsonl",
        "{beside}/{id}/subagents/**/*.jsonl",
        _call_in,
    )
    caps_itself = True
    login_status_arguments = ("auth", "status")
    login_help = (
        "Run `claude auth login`. Or put the token from `claude setup-token` in the secrets file as "
        "CLAUDE_CODE_OAUTH_TOKEN, and list that in providers.claude.pass_env."
    )

    _cap: int | None = None
    _is_at_cap = False

    def arguments(self, setting: RunSettings) -> list[str]:
        self._cap = setting.cap_nanodollars
        return [
            *setting.owners_arguments,
            *("--print", "--output-format=stream-json", "--verbose", *_profile(setting)),
            *(f"--add-dir={folder}" for folder in setting.other_folders),
            *self.model_arguments(),
            *([f"--max-budget-usd={money.usd(self._cap):.9f}"] if self._cap else []),
            *([f"--resume={setting.conversation_id}"] if setting.conversation_id else []),
        ]

    def variables(self, setting: RunSettings) -> dict[str, str]:
        # Claude would make a folder in /tmp whatever TMPDIR says.
        variables = {"CLAUDE_CODE_TMPDIR": setting.tmp} if setting.has_private_home else {}
        if setting.sandboxed:
            variables["IS_SANDBOX"] = "1"  # Without it, Claude will not bypass permissions as root.
        return variables

    def home_files(
        self, setting: RunSettings, users_variables: dict[str, str], allowance: Allowance
    ) -> dict[str, File]:
        return home.files(setting, users_variables, allowance)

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

    def conclude(self, exit_code: int) -> Failure | None:
        failure = super().conclude(exit_code)
        # Having stopped a subagent in the background, it still calls the run a success.
        self._is_at_cap |= b"Budget limit reached" in self._last_stderr
        return (
            Failure(BUDGET_EXCEEDED, metering.at_cap(self._cap).message) if self._cap and self._is_at_cap else failure
        )

    def _on_result(self, event: dict[str, Any]) -> None:
        self._is_at_cap |= event.get("subtype") == "error_max_budget_usd"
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
                self._add_totals(by_model, self.totals or [])
            # The plain `usage` leaves out subagents, and the call that crossed a budget.
            case {"modelUsage": dict(by_model)}:
                self._add_totals(by_model, [])
        match event:
            case {"permission_denials": list(denials)}:
                for denial in denials:
                    if isinstance(denial, dict):
                        self.was_denied(tool_call(denial.get("tool_name"), denial.get("tool_input")))

    def _add_totals(self, by_model: dict[str, Any], earlier: list[ModelCall]) -> None:
        self.totals = earlier
        names = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens")
        for model, used in by_model.items():
            written_1h = count(used, "cacheCreationEphemeral1hInputTokens")
            # A suffix such as [1m] chooses a context window, and is no part of the model's name.
            self.used(model.partition("[")[0], tokens(*(count(used, name) for name in names), written_1h=written_1h))
