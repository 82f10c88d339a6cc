"""Reading a request within its limits, and writing a reply."""

from typing import Any

import anyio
import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from gateway.calls.arguments import invalid
from shared.base import limits
from shared.base.errors import Code, Refusal
from shared.spend.remote import refusals
from shared.spend.remote.route import ADDITIONS

_RETRY_SECONDS = {429: 60, 503: 1}


async def read_body(request: Request, max_bytes: int) -> Any:
    """Return the request's JSON body, or None if it has no body."""
    content = bytearray()
    try:
        with anyio.fail_after(limits.CALL_SECONDS):
            async for chunk in request.stream():
                content += chunk
                if len(content) > max_bytes:
                    raise Refusal(Code.REQUEST_SIZE_LIMIT)
    except (TimeoutError, ClientDisconnect):
        raise Refusal(Code.OPERATION_DEADLINE) from None
    return _decode(content, Any, "body") if content else None


def read_additions(request: Request) -> dict[str, Any] | None:
    """Return the arguments in the header that only Solar's client sends, or None if the header is absent."""
    header = request.headers.get(ADDITIONS)
    return None if header is None else _decode(header, dict, ADDITIONS)


def _decode(content: bytearray | str, kind: Any, name: str) -> Any:
    try:
        return msgspec.json.decode(content, type=kind)
    except (ValueError, RecursionError):
        raise invalid(name, "expected JSON.") from None


def respond(request: Request, status: int, data: object) -> Response:
    headers = {"cache-control": "no-store"}
    if ADDITIONS in request.headers:
        headers[ADDITIONS] = "1"
    if status in _RETRY_SECONDS:
        headers["retry-after"] = str(_RETRY_SECONDS[status])
    if status == 401:
        headers["www-authenticate"] = "Bearer"
    if status == 204:
        return Response(None, status, headers)
    return Response(msgspec.json.encode(data), status, headers, "application/json")


def refuse(request: Request, refusal: Refusal) -> Response:
    status = refusals.status_of(refusal.code)
    # Only invalid input gets its hint, because the hint for a fault in the server may name the server's files.
    message = f"{refusal.code.message} {refusal.hint}" if status == 422 else refusal.code.message
    detail: object = {"code": str(refusal.code), "message": message}
    if refusal.code is Code.RESERVATION_NOT_FOUND and ADDITIONS not in request.headers:
        detail = "Reservation not found or expired"  # Solwyn's SDK recognizes this error by its wording.
    return respond(request, status, {"detail": detail})
