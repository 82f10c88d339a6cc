"""Solar's requests to an ACP agent, and its answers to the agent's, on the protocol's official SDK.

The SDK takes half a second to import, so only a run of such an agent imports this module. Solar offers the agent no
files, terminal or MCP server: whatever the agent does, it does itself, inside its sandbox.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, cast

import anyio
from acp import PROTOCOL_VERSION, Client, RequestError, schema
from acp.client.connection import ClientSideConnection
from pydantic import ValidationError

import shared
from worker.base.failure import Failure
from worker.providers.acp.pipes import Pipes

_GREETING_SECONDS = 60
_AUTHENTICATION_REQUIRED = -32000


class _Answers:
    """The SDK answers any request that has no method here with an error, so none is left hanging."""

    def __init__(self, may_use: Callable[[dict[str, Any]], bool]) -> None:
        self._may_use = may_use

    async def request_permission(
        self, options: list[schema.PermissionOption], tool_call: schema.ToolCallUpdate, **_: Any
    ) -> schema.RequestPermissionResponse:
        is_allowed = self._may_use(tool_call.model_dump(by_alias=True, exclude_none=True))
        # An answer for "always" could outlive the run in the user's own settings, so none is given.
        wanted = "allow_once" if is_allowed else "reject_once"
        for option in options:
            if option.kind == wanted:
                chosen = schema.AllowedOutcome(outcome="selected", option_id=option.option_id)
                return schema.RequestPermissionResponse(outcome=chosen)
        return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))


class Dialogue:
    def __init__(self, connection: ClientSideConnection, greeting: schema.InitializeResponse) -> None:
        self.greeting = greeting
        self.session_id = ""
        self._connection = connection
        self._options: list[Any] = []

    async def start_session(self, folder: str) -> None:
        session = await self._connection.new_session(cwd=folder, mcp_servers=[])
        self.session_id = session.session_id
        self._options = session.config_options or []

    async def load_session(self, folder: str, session_id: str) -> bool:
        """Go on with an earlier session, and return whether the agent could."""
        capabilities = self.greeting.agent_capabilities
        if capabilities is None or not capabilities.load_session:
            return False
        try:
            session = await self._connection.load_session(cwd=folder, session_id=session_id, mcp_servers=[])
        except RequestError:
            return False
        self.session_id = session_id
        self._options = session.config_options or []
        return True

    async def choose_model(self, model: str) -> None:
        option = next((option for option in self._options if option.category == "model"), None)
        if option is None:
            raise Failure("provider_failed", "This agent offers no choice of model. Choose one in its `args` or `env`.")
        if option.current_value != model:
            await self._connection.set_config_option(config_id=option.id, session_id=self.session_id, value=model)

    async def prompt(self, prompt: str) -> str:
        """Give the agent its turn, and return why that ended."""
        block = schema.TextContentBlock(type="text", text=prompt)
        response = await self._connection.prompt(session_id=self.session_id, prompt=[block])
        return response.stop_reason

    async def cancel(self) -> None:
        await self._connection.cancel(session_id=self.session_id)


@asynccontextmanager
async def connect(pipes: Pipes, may_use: Callable[[dict[str, Any]], bool]) -> AsyncIterator[Dialogue]:
    """Greet the agent. Its errors are raised as `Failure`, and the end of its output as `ConnectionError`."""
    connection = ClientSideConnection(cast(Client, _Answers(may_use)), pipes)
    solar = schema.Implementation(name="solar", version=shared.__version__)
    try:
        with anyio.fail_after(_GREETING_SECONDS):
            greeting = await connection.initialize(PROTOCOL_VERSION, client_info=solar)
        if greeting.protocol_version != PROTOCOL_VERSION:
            raise Failure("provider_failed", f"It does not speak version {PROTOCOL_VERSION} of the protocol.")
        yield Dialogue(connection, greeting)
    except TimeoutError:
        message = f"It did not answer in the Agent Client Protocol within {_GREETING_SECONDS} s. Check its `acp`."
        raise Failure("provider_failed", message) from None
    except RequestError as error:
        cause = "Authentication required. " if error.code == _AUTHENTICATION_REQUIRED else ""
        raise Failure("provider_failed", f"{cause}{error} {error.data or ''}".rstrip()) from None
    except ValidationError as error:
        raise Failure("provider_failed", f"Its {error.title} does not keep to the Agent Client Protocol.") from None
    finally:
        with anyio.CancelScope(shield=True):
            await connection.close()


async def version(pipes: Pipes) -> str:
    """Return the name and version that an agent gives in its greeting."""
    async with connect(pipes, lambda tool_call: False) as dialogue:
        about = dialogue.greeting.agent_info
        return f"{about.name} {about.version}" if about else "An ACP agent"
