"""The consent form, in both protocol eras.

After `initialize`, the server sends `elicitation/create` and waits. Under 2026-07-28 it answers `input_required`, and
the client repeats the call with the person's response.
"""

from typing import Any

from mcp import MCPError, types
from mcp.server import ServerRequestContext
from mcp.shared.message import ServerMessageMetadata

from gateway.calls.call import Form, FormAnswer

_KEY = "consent"
_SCHEMA = {
    "type": "object",
    "properties": {"approve": {"type": "boolean", "title": "Approve", "default": False}},
    "required": ["approve"],
}


def are_supported(context: ServerRequestContext[Any]) -> bool:
    capabilities = context.session.client_capabilities
    modes = capabilities.elicitation if capabilities else None
    # A client that names no mode means forms.
    return modes is not None and (modes.form is not None or modes.url is None)


async def show(context: ServerRequestContext[Any], form: Form) -> bool | None:
    if not are_supported(context):
        return None
    request = _request(form)
    # Some clients show a form only if it carries the progress token of the call that it belongs to.
    if context.meta and "progress_token" in context.meta:
        request.params.meta = {"progress_token": context.meta["progress_token"]}
    related = ServerMessageMetadata(related_request_id=context.request_id)
    try:
        return _is_consent(await context.session.send_request(request, types.ElicitResult, metadata=related))
    except MCPError:
        return None
    except ValueError:
        return False  # It answered, though not with anything that the protocol allows.


def input_required(form: Form) -> dict[str, Any]:
    result = types.InputRequiredResult(input_requests={_KEY: _request(form)}, request_state=form.token)
    return result.model_dump(by_alias=True, mode="json", exclude_none=True)


def answer_in(params: types.CallToolRequestParams) -> FormAnswer | None:
    if params.request_state is None:
        return None
    return FormAnswer(params.request_state, _is_consent((params.input_responses or {}).get(_KEY)))


def _request(form: Form) -> types.ElicitRequest:
    return types.ElicitRequest(params=types.ElicitRequestFormParams(message=form.content, requested_schema=_SCHEMA))


def _is_consent(response: object) -> bool:
    return (
        isinstance(response, types.ElicitResult)
        and response.action == "accept"
        and (response.content or {}).get("approve") is True
    )
