"""Claude Code."""

import re
from typing import Any

from shared.base import money, text
from shared.base.clock import SECOND
from shared.installation.config import ProviderConfig
from shared.tasks.endings import BUDGET_EXCEEDED, ModelCall
from shared.tasks.model import Task
from shared.tasks.runs import metering
from shared.tasks.spec import RunProfile
from worker.base.failure import Failure
from worker.base.output import Output
from worker.base.usage import count, model_name, tokens
from worker.logins.access import ModelAccess
from worker.providers.access import claude as access
from worker.providers.agent import Agent, describe_tool_call
from worker.providers.base import READ_ONLY_GIT, RunSettings
from worker.providers.home_files import File, ReadAllowance
from worker.providers.homes import claude as home
from worker.providers.transcripts import Transcripts

_DENIED_TO_READERS = (
    # Claude's settings keep a reader inside its folders. These rules guard the login even if Claude ignores them.
    "Read(~/.claude/.credentials.json)",
    "Read(~/.claude.json*)",
    "Read(~/.claude/backups/**)",
    "Read(//proc/**)",
    "Agent(isolation:*)",
)
_EXIT_CODE = re.compile(r"Exit code (\d+)\n?")
_DENIED_TO_WRITERS = ("WebFetch", "EnterWorktree", "Agent(isolation:remote)")


def _parse_call(entry: Any, conversation_id: str) -> tuple[ModelCall, bool] | None:
    """Return the call that a transcript entry records, and whether the call has ended.

    Claude counts cached tokens separately from its input tokens. It writes an entry for each part of an answer.
    """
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


def _permission_arguments(settings: RunSettings) -> list[str]:
    if not settings.has_private_home:
        # Unlike bypassing permissions, this mode works as root, and keeps Claude from files that it deems sensitive.
        return ["--permission-mode=acceptEdits", "--allowedTools=Bash"]
    private = ["--setting-sources=user", "--strict-mcp-config"]
    if not settings.reads_only:
        # Only in this mode may Claude edit a `.claude` folder. The allowed tools apply if a company forbids the mode.
        allowed = ["Bash", "Edit", "Write", "Skill"]
        denied = [*_DENIED_TO_WRITERS]
        (allowed if settings.web_search else denied).append("WebSearch")
        mode = ["--permission-mode=bypassPermissions", f"--allowedTools={','.join(allowed)}"]
        return [*private, *mode, f"--disallowedTools={','.join(denied)}"]
    reader = [*private, "--permission-mode=dontAsk", f"--disallowedTools={','.join(_DENIED_TO_READERS)}"]
    tools = []
    allowed = []
    if settings.profile is RunProfile.TEXT_REVIEW:
        reader.append("--disable-slash-commands")
    else:
        tools += ["Read", "Grep", "Glob", "Skill", "Agent"]
        allowed.append("Skill")
    if settings.may_read_history:
        tools.append("Bash")
        allowed += [f"Bash({command}:*)" for command in READ_ONLY_GIT]
    if settings.web_search:
        tools.append("WebSearch")
        allowed.append("WebSearch")
    if allowed:
        reader.append(f"--allowedTools={','.join(allowed)}")
    return [*reader, f"--tools={','.join(tools)}"]


class Claude(Agent):
    login = access.LOGIN
    optional_hosts = ("*.anthropic.com", "*.claude.com", "*.claude.ai", "claude.ai", "*.datadoghq.com")
    home_variables = (home.FOLDER_VARIABLE, "CLAUDE_CODE_TMPDIR")
    home_names = (".claude", ".claude.json")
    transcripts = Transcripts(
        folder=".claude/projects",
        moved_by=(home.FOLDER_VARIABLE, "projects"),
        pattern="*/{id}.jsonl",
        subagents_pattern="{beside}/{id}/subagents/**/*.jsonl",
        call_in=_parse_call,
    )
    caps_itself = True
    login_help = (
        "Run `claude auth login`. Or put ANTHROPIC_API_KEY in the secrets file, or the token from `claude setup-token` "
        "as CLAUDE_CODE_OAUTH_TOKEN, and list that name in providers.claude.pass_env."
    )

    def __init__(self, task: Task, output: Output, heading: list[str]) -> None:
        super().__init__(task, output, heading)
        self._cap: int | None = None
        self._is_at_cap = False
        # The ids of the calls to Bash whose results have yet to come.
        self._commands_under_way: set[str] = set()

    @staticmethod
    def find_access(users_variables: dict[str, str], config: ProviderConfig) -> ModelAccess:
        return access.find(users_variables)

    def arguments(self, settings: RunSettings) -> list[str]:
        self._cap = settings.cap_nanodollars
        arguments = [*settings.owners_arguments, "--print", "--output-format=stream-json", "--verbose"]
        arguments += _permission_arguments(settings)
        arguments += [f"--add-dir={folder}" for folder in settings.other_folders]
        arguments += self.model_arguments()
        if self._cap:
            arguments.append(f"--max-budget-usd={money.usd(self._cap):.9f}")
        if settings.conversation_id:
            arguments.append(f"--resume={settings.conversation_id}")
        return arguments

    def variables(self, settings: RunSettings) -> dict[str, str]:
        # Claude would make a folder in /tmp whatever TMPDIR says.
        variables = {"CLAUDE_CODE_TMPDIR": settings.tmp} if settings.has_private_home else {}
        if settings.sandboxed:
            variables["IS_SANDBOX"] = "1"  # Without it, Claude will not bypass permissions as root.
            variables["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
        if settings.route is not None:
            variables[access.URL_VARIABLE] = settings.route.url
            if settings.route.placeholder is not None:
                variables[access.KEY_VARIABLE] = settings.route.placeholder
        return variables

    def home_files(
        self, settings: RunSettings, users_variables: dict[str, str], allowance: ReadAllowance
    ) -> dict[str, File]:
        return home.files(settings, users_variables, allowance)

    def on_event(self, event: Any) -> None:
        match event:
            case {"type": "system", "subtype": "init", "session_id": str(session_id)}:
                self.record_start(session_id)
            case {"type": "system", "subtype": "api_retry", "error": str(error)}:
                self.record_retry(f"Retrying after {error}.")
            case {"type": "rate_limit_event", "rate_limit_info": dict(limit)}:
                is_hit = limit.get("status") == "rejected" and not limit.get("isUsingOverage")
                resets_at = count(limit, "resetsAt") * SECOND
                self.report.resets_at = resets_at if is_hit and resets_at else None
            case {"type": "assistant", "message": {"content": list(blocks)}}:
                for block in blocks:
                    match block:
                        case {"type": "text", "text": str(message)}:
                            self.record_message(message)
                        case {"type": "tool_use", "name": name, "input": arguments}:
                            self.record_step(describe_tool_call(name, arguments))
                            if name == "Bash":
                                self._commands_under_way.add(str(block.get("id")))
            case {"type": "user", "message": {"content": list(blocks)}}:
                for block in blocks:
                    self._on_tool_result(block)
            case {"type": "result"}:
                self._on_result(event)

    def conclude(self, exit_code: int) -> Failure | None:
        failure = super().conclude(exit_code)
        # When the cap stops a subagent in the background, Claude still calls the run a success.
        if b"Budget limit reached" in self._last_stderr:
            self._is_at_cap = True
        if self._cap and self._is_at_cap:
            return Failure(BUDGET_EXCEEDED, metering.stop_at_cap(self._cap).message)
        return failure

    def _on_tool_result(self, block: Any) -> None:
        """Log the output of a command. Claude gives a status only for one that failed, as the first line."""
        match block:
            case {"tool_use_id": str(call_id), "content": str(printed)} if call_id in self._commands_under_way:
                self._commands_under_way.remove(call_id)
                status = "failed" if block.get("is_error") else "status 0"
                exit_code = _EXIT_CODE.match(printed) if block.get("is_error") else None
                if exit_code:
                    printed = printed[exit_code.end() :]
                    status = f"status {exit_code[1]}"
                self.record_output(printed, status)

    def _on_result(self, event: dict[str, Any]) -> None:
        if event.get("subtype") == "error_max_budget_usd":
            self._is_at_cap = True
        match event:
            # The subtype says "success" even for a refused key.
            case {"is_error": False, "result": str(answer)}:
                self.record_message(answer)
                self.record_success()
            case {"result": str(message)} | {"errors": [str(message), *_]} | {"subtype": str(message)}:
                self.record_failure(message)
        match event:
            # This field is preferred, because after a resume `modelUsage` includes earlier runs. A run may have several
            # results, so their usage is added up.
            case {"model_usage_since_last_result": dict(by_model)}:
                self._add_totals(by_model, self.totals or [])
            # The plain `usage` leaves out subagents, and the call that crossed a budget.
            case {"modelUsage": dict(by_model)}:
                self._add_totals(by_model, [])
        match event:
            case {"permission_denials": list(denials)}:
                for denial in denials:
                    if isinstance(denial, dict):
                        self.record_denial(describe_tool_call(denial.get("tool_name"), denial.get("tool_input")))

    def _add_totals(self, by_model: dict[str, Any], earlier: list[ModelCall]) -> None:
        self.totals = earlier
        names = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens")
        for model, used in by_model.items():
            written_1h = count(used, "cacheCreationEphemeral1hInputTokens")
            # A suffix such as [1m] chooses a context window, and is no part of the model's name.
            self.record_usage(
                model.partition("[")[0], tokens(*(count(used, name) for name in names), written_1h=written_1h)
            )
