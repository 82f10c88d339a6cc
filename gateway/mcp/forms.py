"""The consent form, in both protocol eras.

With a client that began with `initialize`, the server sends `elicitation/create` during the call and waits. Under
protocol 2026-07-28, the server answers the call with `input_required`, and the client repeats the call with the
person's response.
"""

from typing import Any

import anyio
from mcp import MCPError, types
from mcp.server import ServerRequestContext
from mcp.shared.message import ServerMessageMetadata

from gateway.calls.call import Form, FormAnswer

_INPUT_KEY = "consent"
_SCHEMA = {
    "type": "object",
    "properties": {"approve": {"type": "boolean", "title": "Approve", "default": False}},
    "required": ["approve"],
}
# Cursor and Claude's desktop app give up on a call after 60 s, and their model would never learn of the approval.
_IMPATIENT_CLIENTS = ("cursor", "claude-ai")
_IMPATIENT_SECONDS = 50


def are_supported(context: ServerRequestContext[Any]) -> bool:
    capabilities = context.session.client_capabilities
    modes = capabilities.elicitation if capabilities else None
    # A client that declares elicitation without naming a mode supports forms.
    return modes is not None and (modes.form is not None or modes.url is None)


async def show(context: ServerRequestContext[Any], form: Form) -> bool | None:
    """Show a form and return whether the person consented, or None if the client could not ask them."""
    if not are_supported(context):
        return None
    request = _elicit_request(form)
    # Some clients show a form only if it carries the progress token of the call that it belongs to.
    if context.meta and "progress_token" in context.meta:
        request.params.meta = {"progress_token": context.meta["progress_token"]}
    related = ServerMessageMetadata(related_request_id=context.request_id)
    try:
        with anyio.fail_after(_IMPATIENT_SECONDS if _is_impatient(context) else None):
            return _is_consent(await context.session.send_request(request, types.ElicitResult, metadata=related))
    except (MCPError, TimeoutError):
        return None
    except ValueError:
        return False  # The client answered, but not with anything that the protocol allows.


def input_required(form: Form) -> dict[str, Any]:
    """Return the result that asks the client to show a form and then repeat its call."""
    result = types.InputRequiredResult(input_requests={_INPUT_KEY: _elicit_request(form)}, request_state=form.token)
    return result.model_dump(by_alias=True, mode="json", exclude_none=True)


def read_answer(params: types.CallToolRequestParams) -> FormAnswer | None:
    """Return the person's answer if this call repeats one that returned `input_required`."""
    if params.request_state is None:
        return None
    responses = params.input_responses or {}
    return FormAnswer(params.request_state, _is_consent(responses.get(_INPUT_KEY)))


def _is_impatient(context: ServerRequestContext[Any]) -> bool:
    hello = context.session.client_params
    return hello is not None and hello.client_info.name.lower().startswith(_IMPATIENT_CLIENTS)


def _elicit_request(form: Form) -> types.ElicitRequest:
    return types.ElicitRequest(params=types.ElicitRequestFormParams(message=form.content, requested_schema=_SCHEMA))


def _is_consent(response: object) -> bool:
    return (
        isinstance(response, types.ElicitResult)
        and response.action == "accept"
        and (response.content or {}).get("approve") is True
    )
