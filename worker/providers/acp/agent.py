"""Any agent that speaks the Agent Client Protocol.

One turn is one process: Solar greets it, starts or loads a session, sends one prompt, and closes its input. The agent's
updates are read here, in the order of its output, like any CLI's events. Its requests and responses go to `dialogue`.
"""

import importlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, ClassVar

import anyio

from shared.base import clock
from shared.base.concurrency import background
from shared.installation.config import AcpConfig, ProviderConfig
from shared.processes.child import Child
from shared.tasks.endings import USAGE_LIMIT
from shared.tasks.model import Task
from worker.base.failure import Failure
from worker.base.output import Output
from worker.logins.access import UNREADABLE_API, ModelAccess
from worker.providers.access import acp as access
from worker.providers.acp import permissions, session_files
from worker.providers.acp.pipes import Pipes
from worker.providers.acp.session_files import SessionFiles
from worker.providers.acp.updates import Updates
from worker.providers.agent import Agent
from worker.providers.base import RunSettings
from worker.providers.home_files import File, ReadAllowance

if TYPE_CHECKING:
    from worker.providers.acp.dialogue import Dialogue

# How long an agent has to end its turn when it is cancelled, and to exit when its input is closed.
_CANCEL_SECONDS = 2
_EXIT_SECONDS = 2
# A longer wait for the model is a usage limit, which the queue sits out better than a run does.
_LONGEST_WAIT_SECONDS = 60
_NOT_METERED = (
    "It reached a model without Solar's proxy, so its calls cannot be counted. "
    "Set `api_url_env` to the variable from which it takes its endpoint."
)
_NO_SESSION = "The agent could not load the earlier task's conversation. Start a new task."


class AcpAgent(Agent):
    is_interactive = True
    home_variables: ClassVar[tuple[str, ...]] = ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME")
    login_help = "Set `api` in its table of config.toml, and put that API's key in the secrets file."
    # The files of a session. Most agents name them, or their folder, after its id.
    session_pattern: ClassVar[str] = ".*/*{id}*"
    # These words in a failed call's output show that the agent's own rules denied it, without asking Solar.
    own_denial: ClassVar[str | None] = None

    def __init__(self, task: Task, output: Output, heading: list[str]) -> None:
        super().__init__(task, output, heading)
        # In the user's own home the agent keeps its sessions itself.
        self.transcripts = SessionFiles.matching(self.session_pattern) if task.has_private_home else None
        # The protocol need not report usage, so the proxy is the only meter.
        self.always_uses_proxy = bool(task.spec.acp_agent and task.spec.acp_agent.api)
        self._updates = Updates(self, self.own_denial)
        self._context: list[str] = []
        self._settings: RunSettings | None = None
        self._pipes: Pipes | None = None
        # This is set only while the agent has its turn. Before that, its updates repeat an earlier conversation.
        self._turn: Dialogue | None = None
        self._is_cancelled = False
        self._has_ended = anyio.Event()
        self._failure: Failure | None = None
        self._has_outcome = False
        self._is_rate_limited = False

    @staticmethod
    def find_access(users_variables: dict[str, str], config: ProviderConfig) -> ModelAccess:
        return access.find(users_variables, config) if isinstance(config, AcpConfig) else UNREADABLE_API

    def input(self, context: list[str]) -> str:
        self._context = context
        return super().input(context)

    def arguments(self, settings: RunSettings) -> list[str]:
        if self.lacks_login:
            raise Failure("provider_authentication", f"It has no key for its model.\n{self.login_advice}")
        self._settings = settings
        return [*acp_config(settings).acp[1:], *settings.owners_arguments]

    def variables(self, settings: RunSettings) -> dict[str, str]:
        config = acp_config(settings)
        return access.variables(config, config.api, settings.route)

    def home_files(
        self, settings: RunSettings, users_variables: dict[str, str], allowance: ReadAllowance
    ) -> dict[str, File]:
        return session_files.unpack(settings.transcript) if settings.transcript else {}

    def model(self, settings: RunSettings) -> str | None:
        return self.task.spec.model or acp_config(settings).model

    def model_option(self, settings: RunSettings) -> str | None:
        """Return the model to choose among the session's options, or None if there is nothing to choose there."""
        return self.model(settings)

    def on_event(self, event: Any) -> None:
        match event:
            case {"method": "session/update", "params": {"update": dict(update), "sessionId": session_id}}:
                if self._turn is not None and session_id == self._turn.session_id:
                    self._updates.read(update)
                    self._require_metering()
            case _ if self._pipes is not None:
                self._pipes.deliver(event)

    def on_model_status(self, status: int, retry_after_seconds: int | None) -> Failure | None:
        """The protocol has no word for a usage limit, and an agent may wait for hours without saying why."""
        self._is_rate_limited = status == HTTPStatus.TOO_MANY_REQUESTS
        if not self._is_rate_limited or retry_after_seconds is None or retry_after_seconds <= _LONGEST_WAIT_SECONDS:
            return None
        self.report.resets_at = clock.now() + retry_after_seconds * clock.SECOND
        return Failure(USAGE_LIMIT, f"Its model is at a usage limit for the next {retry_after_seconds:,} s.")

    @asynccontextmanager
    async def talking_to(self, process: Child) -> AsyncIterator[None]:
        self._pipes = pipes = Pipes(process)
        async with background() as tasks:
            tasks.start_soon(self._talk, process, pipes)
            yield
            await pipes.close()
            await self._has_ended.wait()

    async def ask_to_stop(self) -> None:
        self._is_cancelled = True
        if self._turn is not None:
            with anyio.move_on_after(_CANCEL_SECONDS), suppress(ConnectionError):
                await self._turn.cancel()
                await self._has_ended.wait()

    def conclude(self, exit_code: int) -> Failure | None:
        self._updates.end_message()
        # Once the agent has said how its turn ended, its exit adds nothing, and may be Solar's own doing.
        failure = super().conclude(0 if self._has_outcome else exit_code)
        if failure is not None and failure.code == "provider_failed" and self._is_rate_limited:
            failure = Failure(USAGE_LIMIT, failure.message)
        return self._failure or failure

    async def _talk(self, process: Child, pipes: Pipes) -> None:
        # The import is slow, so it is done on a thread while the agent starts.
        await anyio.to_thread.run_sync(importlib.import_module, "worker.providers.acp.dialogue")
        from worker.providers.acp.dialogue import connect

        try:
            async with connect(pipes, self._may_use) as dialogue:
                await self._take_turn(dialogue)
            self._has_outcome = True
        except Failure as failure:
            self.record_failure(failure.message)
            self._has_outcome = True
        except ConnectionError:
            pass  # The agent has gone, and its exit status and standard error say why.
        self._turn = None
        process.close_input()
        self._has_ended.set()
        await anyio.sleep(_EXIT_SECONDS)
        if process.is_running:
            process.kill()

    async def _take_turn(self, dialogue: "Dialogue") -> None:
        settings = self._settings
        assert settings is not None
        earlier = settings.conversation_id
        if not (earlier and await dialogue.load_session(settings.start_folder, earlier)):
            if earlier and self.task.spec.continues:
                self._failure = Failure("conversation_unavailable", _NO_SESSION)
                return
            if earlier:
                self.output.remark("The agent could not load its conversation, so it is given its whole task again.\n")
            self.knows_task = False
            await dialogue.start_session(settings.start_folder)
        self.record_start(dialogue.session_id)
        model = self.model_option(settings)
        if model is not None:
            await dialogue.choose_model(model)
        if self._is_cancelled:
            return
        self._turn = dialogue
        stop_reason = await dialogue.prompt(self.input(self._context))
        if stop_reason == "end_turn":
            self.record_success()
        else:
            self.record_failure(f"The agent ended its turn early: {stop_reason}.")

    def _require_metering(self) -> None:
        """Outside the seal, an agent could reach its model by a login of its own, where no cap would hold it."""
        settings = self._settings
        if settings and settings.route and not settings.is_sealed and self.has_worked and not self.has_called_proxy:
            self.fatal_failure = Failure("provider_settings_invalid", _NOT_METERED)

    def _may_use(self, tool_call: dict[str, Any]) -> bool:
        assert self._settings is not None
        call = self._updates.asked_about(tool_call)
        is_allowed = not self._is_cancelled and permissions.may_use(
            tool_call | {"kind": call.kind}, self.task.spec, self._settings
        )
        if not is_allowed:
            self.record_denial(call.description)
        return is_allowed


def acp_config(settings: RunSettings) -> AcpConfig:
    assert isinstance(settings.config, AcpConfig)
    return settings.config
